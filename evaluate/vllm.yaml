backend: openai
description: An audio model served by vLLM.
needs: A running server, --set model=NAME, and --base-url if it is not at localhost:8000. See docs/models.md.
settings:
  base_url: http://localhost:8000/v1
  concurrency: 32
  omit: []
  logprob_token_ids: true
  audio_lora: auto  # for Granite Speech 3 and Phi-4-multimodal
  # Otherwise the model's generation_config.json decides, and a penalty alters greedy replies.
  extra_body: {repetition_penalty: 1.0, min_p: 0.0}
