backend: openai
description: Qwen-Omni on Alibaba's DashScope. The clips are sent to Alibaba, and requests are billed.
needs: >-
  DASHSCOPE_API_KEY in the environment, and --base-url if the key is not for the Singapore region.
  --set model=NAME picks another model. See docs/models.md.
orders: rotated
paid: true
settings:
  model: qwen3.5-omni-plus
  base_url: https://dashscope-intl.aliyuncs.com/compatible-mode/v1
  stream: true  # it rejects any other request
  audio_data_url: true
  length_field: max_tokens
  extra_body: {modalities: [text]}
