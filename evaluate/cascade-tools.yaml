backend: cascade
description: A control for calls. A small model that calls tools gets the words, and not the voice.
needs: Any processor, about 12 GB of memory, and a download of 3.6 GB.
control: true
settings:
  asr: openai/whisper-tiny@169d4a4341b33bc18d8881c4b69c2e104e1cc0af
  llm: HuggingFaceTB/SmolLM2-1.7B-Instruct@31b70e2e869a7173562077fd711b654946d38674
  heard: "{transcript}\n"
  # The model was trained to call tools, but its own chat template leaves them out.
  chat_template: |-
    {% set has_system = messages[0].role == "system" %}
    <|im_start|>system
    {{ messages[0].content if has_system else "You are a helpful assistant." }}
    {%- if tools %}


    You can call these functions:
    <tools>{{ tools | tojson }}</tools>

    To call functions, reply in exactly this format, with no other text:
    <tool_call>[{"name": "function_name", "arguments": {"argument": "value"}}]</tool_call>
    {%- endif %}<|im_end|>
    {% for message in (messages[1:] if has_system else messages) %}
    <|im_start|>{{ "user" if message.role == "tool" else message.role }}
    {% if message.role == "tool" %}The function returned {{ message.content }}. Tell me the outcome in words.
    {%- else %}{{ message.content or "" }}{% endif %}
    {% if message.tool_calls %}<tool_call>[
    {%- for call in message.tool_calls %}
    {"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}{{ "" if loop.last else ", " }}
    {%- endfor %}]</tool_call>{% endif %}<|im_end|>
    {% endfor %}
    {% if add_generation_prompt %}
    <|im_start|>assistant
    {% endif %}
