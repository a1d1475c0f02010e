backend: hf
description: Granite Speech 4.1 2B, which was trained to transcribe and translate.
needs: A GPU with about 8 GB, and the hf extra.
settings:
  model: ibm-granite/granite-speech-4.1-2b
