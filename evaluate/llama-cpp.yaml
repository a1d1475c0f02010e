backend: openai
description: An audio model served by llama.cpp's llama-server.
needs: >-
  A server started with --mmproj, --set model=NAME, and --base-url if it is not at localhost:8080.
  See docs/models.md.
settings:
  base_url: http://localhost:8080/v1
  concurrency: 4
  length_field: max_tokens
  omit: []
  thinking: auto  # llama.cpp would turn it on, even where the model's default is off
  # With its prompt cache, the logits depend on the request before.
  extra_body: {repeat_penalty: 1.0, min_p: 0.0, cache_prompt: false}
