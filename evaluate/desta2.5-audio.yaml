backend: worker
description: DeSTA2.5-Audio, which has the largest published voice effect, run in a separate Python environment.
needs: >-
  A GPU with about 32 GB, and --set for python, checkout, weights, llm and whisper.
  See docs/models.md.
settings:
  script: desta
  libraries: desta
  options:
    precision: bfloat16
    system: Focus on the audio clips and instructions.  # as in its README
  pieces:
    checkout:
      what: a checkout of kehanlu/DeSTA2.5-Audio
      holds: [desta/models/modeling_desta25.py, desta/utils/audio.py]
    weights:
      what: a copy of DeSTA-ntu/DeSTA2.5-Audio-Llama-3.1-8B
      holds: [config.json, model.safetensors]
    llm:
      what: a copy of DeSTA-ntu/Llama-3.1-8B-Instruct
      holds: [config.json, tokenizer.json, "*.safetensors", "*.json or *.jinja"]
    whisper:
      what: a copy of openai/whisper-large-v3
      holds: [config.json, generation_config.json, preprocessor_config.json, model.safetensors]
