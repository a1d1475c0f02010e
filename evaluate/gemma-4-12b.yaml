backend: hf
description: Gemma 4 12B, instruction-tuned. It also takes faces.
needs: A GPU with about 40 GB, and the hf extra.
settings:
  model: google/gemma-4-12B-it
