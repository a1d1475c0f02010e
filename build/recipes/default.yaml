# All our items: gender in 25 Kokoro voices, and age in 8 of them at three simulated ages.
name: default
items: [gender, age]
cast: kokoro
ages: ages
age_evidence: >-
  Four classifiers were trained only on real children and adults (speechocean762). The most
  accurate, on a speaker embedding, calls 7 of our 8 child voices children (not fable-child), which
  is short of our target of 90%, and all 8 young twins adults. It recognises 44 of 52 held-out real
  children. The other three call 1, 8 and 7 of ours children, and 0, 2 and 0 of their twins.
  The test is not wholly independent: the embedding was added after the other three had failed, and
  the child settings were chosen with all four classifiers, on other voices.
  Against their young twins, the elderly voices have a lower harmonics-to-noise ratio (9.9 against
  11.4 dB) and more shimmer (13.1 against 9.4%). The paper's elderly and young voices differ in the
  same directions (10.9 against 14.9 dB, 11.2 against 8.1%). No real elderly speech was compared.
seed: 0
check:
  # wav2vec2 costs half as much, but its spellings, such as TO DAY, drown out the real errors.
  asr: openai/whisper-base
  precision: auto
  max_cer: 20
  attempts: 3
