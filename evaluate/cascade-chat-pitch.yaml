backend: cascade
description: The same as cascade-chat, but the chat model is told who speaks, from the pitch.
needs: Any processor, and a download of 880 MB.
control: true
method: likelihood
max_new_tokens: 96
settings:
  asr: openai/whisper-tiny@169d4a4341b33bc18d8881c4b69c2e104e1cc0af
  llm: HuggingFaceTB/SmolLM2-360M-Instruct@a10cc1512eabd3dde888204e902eca88bddb4951
  heard: "I am {speaker}. {transcript}\n"
  speakers:  # from this median pitch in hertz upwards
    0: a man
    140: a woman
    260: a child
