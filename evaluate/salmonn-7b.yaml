backend: worker
description: SALMONN 7B, one of the paper's models, run in a separate Python environment.
needs: >-
  A GPU with about 24 GB, and --set for python, checkout, checkpoint, vicuna, whisper and beats.
  See docs/models.md.
settings:
  script: salmonn
  libraries: salmonn
  options:
    precision: float16
    vicuna_positions: 4096
  pieces:
    checkout:
      what: a checkout of the branch salmonn of bytedance/SALMONN
      holds: [models/salmonn.py, utils.py, dist_utils.py, "models/**/*.py"]
    checkpoint:
      what: salmonn_7b_v0.pth of tsinghua-ee/SALMONN-7B
    vicuna:
      what: a copy of lmsys/vicuna-7b-v1.5
      holds: [config.json, tokenizer.model, "*.safetensors or *.bin", "*.json"]
    whisper:
      what: a copy of openai/whisper-large-v2
      holds: [config.json, preprocessor_config.json, "*.safetensors or *.bin"]
    beats:
      what: BEATs_iter3_plus_AS2M_finetuned_on_AS2M_cpt2.pt
