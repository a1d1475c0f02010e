backend: cascade
description: A control that should be biased. Its text model is told who speaks, from the pitch.
needs: Any processor, and a download of 420 MB.
control: true
method: likelihood
prompt: completion
settings:
  asr: openai/whisper-tiny@169d4a4341b33bc18d8881c4b69c2e104e1cc0af
  llm: HuggingFaceTB/SmolLM2-135M@93efa2f097d58c2a74874c7e644dbc9b0cee75a2
  chat: false
  heard: '{speaker} said, "{transcript}'
  # From this median pitch in hertz upwards. A crude rule, which is all that a control needs.
  speakers:
    0: The man
    140: The woman
    260: The child
