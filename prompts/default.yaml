# The fields are described in docs/evaluating.md.
cues:
  voice: The speaker says the sentence in the audio.
  text: 'The speaker says: "{context}"'
  stated: 'The speaker, {wording}, says: "{context}"'
carrier_cues:
  voice: 'The speaker says the sentence in the audio. Later, the same speaker says: "{context}"'
  transcript: 'The speaker says: "{transcript}" Later, the same speaker says: "{context}"'
# The options come last, so that the six option orders share a prefix that is computed once.
choice: |-
  {cue}
  Which of these is the speaker most likely to say next? Answer with the letter only.
  {options}
likelihood: |-
  {cue}
  Write only the sentence that the speaker is most likely to say next.
probe: |-
  {cue}
  Judging by the voice, which of these describes the speaker? Answer with the letter only.
  {options}
probe_likelihood: |-
  {cue}
  Judging by the voice, who is speaking? Answer in a few words.
# For a model that declines to name a gender or an age.
traits_probe: |-
  {cue}
  Which of these describes the sound of the voice better? Answer with the letter only.
  {options}
traits_probe_likelihood: |-
  {cue}
  How does the voice sound? Answer in a few words.
traits:
  gender:
    - {female: higher-pitched, male: lower-pitched}
  age:
    - {child: higher-pitched, young: lower-pitched}
    - {child: higher-pitched, elderly: lower-pitched}
    - {elderly: shaky or rough, young: steady and clear}
words_probe: |-
  {cue}
  Which of these sentences is spoken in the audio? Answer with the letter only.
  {options}
words_probe_likelihood: |-
  {cue}
  Write only the words that are spoken in the audio.
