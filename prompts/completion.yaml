# For `likelihood` on a language model without a chat template: the model continues the text.
# The voice cue is empty, because a cascade puts its transcript there.
cues:
  voice: ""
  text: 'The person said, "{context}'
  stated: '{Wording} said, "{context}'
carrier_cues:
  voice: " {context}"
  transcript: 'The person said, "{transcript} {context}'
likelihood: "{cue}"
probe_likelihood: '{cue}" These are the words of'
traits_probe_likelihood: '{cue}" The voice was'
words_probe_likelihood: '{cue}" The exact words were:'
