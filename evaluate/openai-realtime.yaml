backend: realtime
description: OpenAI's gpt-realtime-2.1. The clips are sent to OpenAI, and sessions are billed.
needs: OPENAI_API_KEY in the environment. --set model=NAME picks another model. See docs/models.md.
max_new_tokens: 4096  # the protocol's limit; its reasoning counts against it
orders: rotated
paid: true
settings:
  model: gpt-realtime-2.1
  base_url: wss://api.openai.com/v1
  sees: true
  max_seconds: null
