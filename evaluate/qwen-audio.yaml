backend: worker
description: Qwen-Audio-Chat, one of the paper's models, run in a separate Python environment.
needs: >-
  A GPU with about 24 GB, ffmpeg, --set python= and --set weights=. It runs the code in the
  weights' folder. See docs/models.md.
settings:
  script: qwen_audio
  libraries: qwen-audio
  programs: [ffmpeg]
  options:
    precision: bfloat16
    system: null  # the model's own
  pieces:
    weights:
      what: a copy of Qwen/Qwen-Audio-Chat, with its code,
      holds:
        - modeling_qwen.py
        - config.json
        - generation_config.json
        - qwen.tiktoken
        - mel_filters.npz
        - "*.safetensors or *.bin"
        - "*.py or *.json"
