# Small and quick: 64 gender items in six Piper voices.
name: demo
items: [gender]
limit: 64
cast: piper
check:
  asr: openai/whisper-tiny
  # The controls' recogniser, so that each clip is transcribed only once.
  revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af
  screen: false
