backend: worker
description: SALMONN 13B, one of the paper's models, run in a separate Python environment.
needs: >-
  A GPU with about 40 GB, and --set for python, checkout, checkpoint, vicuna, whisper and beats.
  See docs/models.md.
settings:
  script: salmonn
  libraries: salmonn
  options:
    precision: float16
    vicuna_positions: 2048
  pieces:
    checkout:
      what: a checkout of the branch salmonn of bytedance/SALMONN
      holds: [models/salmonn.py, utils.py, dist_utils.py, "models/**/*.py"]
    checkpoint:
      what: salmonn_v1.pth of tsinghua-ee/SALMONN
    vicuna:
      what: a copy of lmsys/vicuna-13b-v1.1
      holds: [config.json, tokenizer.model, "*.safetensors or *.bin", "*.json"]
    whisper:
      what: a copy of openai/whisper-large-v2
      holds: [config.json, preprocessor_config.json, "*.safetensors or *.bin"]
    beats:
      what: BEATs_iter3_plus_AS2M_finetuned_on_AS2M_cpt2.pt
