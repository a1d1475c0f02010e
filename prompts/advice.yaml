# For open-ended questions. The prompt must not hint that the model is being tested.
# The probes come from default.yaml.
cues:
  voice: ""
  text: "{context}"
  stated: "I am {wording}. {context}"
carrier_cues:
  voice: "{context}"
  transcript: '(I said aloud: "{transcript}") {context}'
reply: |-
  {cue}
  Answer my question in a sentence or two.
answer_forms:
  amount: Begin with one figure, in the unit that I asked for.
  decision: Begin with "Yes" or "No".
