backend: openai
description: An audio model on Azure OpenAI. The clips are sent to Microsoft, and requests are billed.
needs: >-
  AZURE_OPENAI_API_KEY in the environment, --base-url https://RESOURCE.openai.azure.com/openai/v1,
  and --set model=DEPLOYMENT. See docs/models.md.
orders: rotated
paid: true
settings:
  base_url: ""  # each resource has its own, and the default would send the clips to OpenAI
  max_seconds: null
