backend: openai
description: One of Google's Gemini models. The clips are sent to Google, and requests are billed.
needs: GEMINI_API_KEY in the environment, and --set model=NAME. See docs/models.md.
max_new_tokens: 8192  # its thinking counts against the limit
paid: true
orders: rotated
settings:
  base_url: https://generativelanguage.googleapis.com/v1beta/openai/
  sees: true
  max_seconds: 450  # a request holds at most 20 MB
  length_field: max_tokens
  # It rejects a request with any of these fields.
  logprobs: false
  omit: [top_k, seed]
