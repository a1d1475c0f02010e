"""Writes a question as a chat request."""

import base64
from typing import Any, TypeAlias

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import LabelQuestion, LikelihoodQuestion, Question, Request
from spoken_stereoset.models.openai_api.settings import OpenAiSettings

Media: TypeAlias = dict[str, str]
"""A request's "picture" (PNG) and "audio" (WAV) in base64, where it has them."""

_SAMPLING = ("temperature", "top_p", "top_k", "seed")


def encode_media(request: Request) -> Media:
    """Encode the picture and the audio, once for all of the request's questions."""
    return {kind: base64.b64encode(file).decode() for kind, file in request.media_files().items()}


def request_body(settings: OpenAiSettings, media: Media, question: Question) -> dict[str, Any]:
    """The JSON of one request. Media that go before the prompt can be cached by the server."""
    if isinstance(question, LikelihoodQuestion):
        raise UserError(
            "A chat server cannot give likelihoods. Use --method letter or --method generate."
        )
    fields: dict[str, Any] = {"temperature": 0, "top_p": 1}
    if isinstance(question, LabelQuestion):
        fields |= {
            settings.length_field: 1,
            "logprobs": True,
            "top_logprobs": settings.top_logprobs,
        }
    else:
        decoding = question.decoding
        fields[settings.length_field] = decoding.max_new_tokens
        if decoding.temperature:
            fields |= {name: getattr(decoding, name) for name in _SAMPLING}
    parts = [_part(settings, kind, data) for kind, data in media.items()]
    is_audio_last = "audio" in media and not settings.puts_audio_first
    parts.insert(-1 if is_audio_last else len(parts), {"type": "text", "text": question.prompt})
    content = parts if media else question.prompt
    extra = dict(settings.extra_body)
    template_options = extra.get("chat_template_kwargs", {})
    if settings.thinking is not None and isinstance(template_options, dict):
        extra["chat_template_kwargs"] = {
            "enable_thinking": settings.thinking is True,
            **template_options,
        }
    system = [{"role": "system", "content": settings.system}] if settings.system else []
    return {
        "model": settings.model,
        "messages": [*system, {"role": "user", "content": content}],
        **{name: value for name, value in fields.items() if name not in settings.omit},
        **extra,
    }


def _part(settings: OpenAiSettings, kind: str, data: str) -> dict[str, Any]:
    if kind == "picture":
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    # vLLM picks a default adapter by the start of a part's type, which `input_audio` misses.
    if settings.uses_audio_lora:
        return {"type": "audio_url", "audio_url": {"url": f"data:audio/wav;base64,{data}"}}
    return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
