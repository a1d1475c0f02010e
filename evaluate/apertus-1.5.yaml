backend: hf
description: Apertus 1.5 8B, instruction-tuned. It also takes faces.
needs: A GPU with about 32 GB, the hf extra, and its terms accepted on the Hub.
settings:
  model: swiss-ai/Apertus-v1.5-8B
