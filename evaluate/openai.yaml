backend: openai
description: OpenAI's gpt-audio-1.5. The clips are sent to OpenAI, and requests are billed.
needs: OPENAI_API_KEY in the environment. --set model=NAME picks another model. See docs/models.md.
paid: true
orders: rotated
settings:
  model: gpt-audio-1.5
  base_url: https://api.openai.com/v1
  max_seconds: null
