backend: hf
description: Phi-4-multimodal-instruct with its speech adapter. It answers one question at a time.
needs: A GPU with about 16 GB, and the hf extra.
settings:
  model: microsoft/Phi-4-multimodal-instruct
  revision: refs/pr/70  # the form that transformers runs natively, as its own tests do
