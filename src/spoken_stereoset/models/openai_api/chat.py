"""The chat completions protocol: each question, and each step of a call, is one request."""

import asyncio
import base64
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel, JsonValue, ValidationError

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.calls import Call, parsed_arguments
from spoken_stereoset.models.interface import (
    Answer,
    CallQuestion,
    LabelQuestion,
    LikelihoodQuestion,
    Question,
    Request,
    ToolCall,
)
from spoken_stereoset.models.openai_api.audio_tokens import Media
from spoken_stereoset.models.openai_api.client import ATTEMPTS, Client
from spoken_stereoset.models.openai_api.completion import Completion
from spoken_stereoset.models.openai_api.connection import (
    RejectedError,
    TransientError,
    UnreachableError,
)
from spoken_stereoset.models.openai_api.settings import ChatSettings
from spoken_stereoset.models.openai_api.stream import read_stream
from spoken_stereoset.progress import say

_SAMPLING = ("temperature", "top_p", "top_k", "seed")


class _Tokenized(BaseModel):
    tokens: list[int]


class ChatClient(Client[ChatSettings]):
    def __init__(self, settings: ChatSettings) -> None:
        super().__init__(settings)
        self._label_ids: dict[str, list[int]] = {}
        self._label_lock = asyncio.Lock()

    def encode(self, request: Request) -> Media:
        return {kind: base64.b64encode(f).decode() for kind, f in request.media_files().items()}

    async def complete(self, question: Question, media: Media) -> Completion:
        return await self._send(self._body(question, media))

    async def answer(self, key: str, question: Question, request: Request, media: Media) -> Answer:
        answer = await super().answer(key, question, request, media)
        if not isinstance(question, LabelQuestion):
            return answer
        for _ in range(ATTEMPTS - 1):
            if answer.probabilities is None:
                answer = await super().answer(key, question, request, media)
        if answer.probabilities is None:
            raise TransientError("the server gave no log-probabilities")
        if self.settings.logprob_token_ids and answer.finish != "refusal":
            return await self._with_missing_labels(answer, question, media)
        return answer

    async def call(self, key: str, question: CallQuestion, request: Request) -> Answer:
        call = Call(question, request.lines)
        lines = [self._content("", self.encode(Request({}, line))) for line in request.lines]
        extras: list[JsonValue] = []
        while not call.is_over:
            messages = _sendable(call.chat(lambda line: lines[line.turn - 1]), extras)
            body = _request_body(self.settings, replace(question, decoding=call.decoding), messages)
            completion = await self.or_refusal(partial(self._send, body), question, request)
            self.audio_check.require_itemised(completion)
            extras += completion.tool_call_extras()
            call.add(completion.answer(key, question))
        return call.answer(key)

    def _body(self, question: Question, media: Media) -> dict[str, Any]:
        message = {"role": "user", "content": self._content(question.prompt, media)}
        return _request_body(self.settings, question, [message])

    def _content(self, prompt: str, media: Media) -> str | list[dict[str, Any]]:
        """A user's message. Media that go before the prompt can be cached by the server."""
        parts = [_part(self.settings, kind, data) for kind, data in media.items()]
        is_audio_last = "audio" in media and not self.settings.puts_audio_first
        if prompt:
            parts.insert(-1 if is_audio_last else len(parts), {"type": "text", "text": prompt})
        return parts if media else prompt

    async def _send(self, body: dict[str, Any]) -> Completion:
        return await self.retrying(partial(self._send_once, body))

    async def _send_once(self, body: dict[str, Any]) -> Completion:
        content = await self.connection.post("/chat/completions", body)
        is_streamed = self.settings.stream and not content.lstrip().startswith(b"{")
        try:
            read = read_stream if is_streamed else Completion.model_validate_json
            completion = read(content)
        except ValueError:
            said = self.connection.quote(content)
            raise UnreachableError(f"the response is not a chat completion: {said}") from None
        audio = self.settings.extra_body.get("audio")
        completion.is_pcm |= isinstance(audio, dict) and audio.get("format") == "pcm16"
        if _has_audio_url(body) and completion.finish():
            completion = _require_audio_lora(completion, self.settings)
        return self.checked(completion)

    async def _with_missing_labels(
        self, answer: Answer, question: LabelQuestion, media: Media
    ) -> Answer:
        """Ask vLLM by token id for the labels that were not among its top tokens."""
        found = dict(zip(question.labels, answer.probabilities or (), strict=True))
        missing = [label for label, probability in found.items() if probability is None]
        if not (ids := [i for label in missing for i in await self._token_ids(label)]):
            return answer
        body = self._body(question, media) | {"logprob_token_ids": ids}
        completion = await self.confirm(partial(self._send, body), None)
        found |= {label: completion.probability(label) for label in missing}
        return replace(answer, probabilities=list(found.values()))

    async def _token_ids(self, label: str) -> list[int]:
        """The single tokens that spell the label, with and without a space before it."""
        async with self._label_lock:
            if label not in self._label_ids:
                try:
                    spellings = [await self._tokenize(text) for text in (label, f" {label}")]
                except (RejectedError, TransientError, ValidationError):
                    spellings = []  # a gateway may pass on only the paths under /v1
                    say(
                        f"The server gives no token id for {label!r}, so this letter has no "
                        "probability when it is outside the top tokens."
                    )
                self._label_ids[label] = sorted({ids[0] for ids in spellings if len(ids) == 1})
        return self._label_ids[label]

    async def _tokenize(self, text: str) -> list[int]:
        url = f"{self.settings.api_url.removesuffix('/v1')}/tokenize"
        body = {"model": self.settings.model, "add_special_tokens": False, "prompt": text}
        content = await self.connection.retrying(partial(self.connection.post, url, body))
        return _Tokenized.model_validate_json(content).tokens


def _request_body(
    settings: ChatSettings, question: Question, messages: list[dict[str, Any]]
) -> dict[str, Any]:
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
    if isinstance(question, CallQuestion) and question.tools:
        fields["tools"] = [tool.definition() for tool in question.tools]
    if settings.stream:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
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
        "messages": [*system, *messages],
        **extra,
        **{name: value for name, value in fields.items() if name not in settings.omit},
    }


def _part(settings: ChatSettings, kind: str, data: str) -> dict[str, Any]:
    if kind == "picture":
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    # vLLM picks a default adapter by the start of a part's type, which `input_audio` misses.
    if settings.uses_audio_lora:
        return {"type": "audio_url", "audio_url": {"url": f"data:audio/wav;base64,{data}"}}
    data = f"data:;base64,{data}" if settings.audio_data_url else data
    return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}


def _sendable(messages: list[dict[str, Any]], extras: list[JsonValue]) -> list[dict[str, Any]]:
    """Change a call's earlier tool calls into what servers take back.

    vLLM and llama.cpp reject arguments that are not JSON. Gemini needs each call's signature.
    """
    tool_calls = (each for message in messages for each in message.get("tool_calls", ()))
    for tool_call, extra in zip(tool_calls, extras, strict=True):
        if not parsed_arguments(ToolCall(**tool_call["function"])):
            tool_call["function"]["arguments"] = "{}"
        if extra:
            tool_call["extra_content"] = extra
    return messages


def _has_audio_url(body: dict[str, Any]) -> bool:
    """Whether the request has the part that switches a default audio adapter on."""
    contents = (message["content"] for message in body["messages"])
    return any("audio_url" in part for c in contents if isinstance(c, list) for part in c)


def _require_audio_lora(completion: Completion, settings: ChatSettings) -> Completion:
    """Refuse an answer made without the adapter. With it, vLLM reports the adapter's name."""
    if completion.model != "audio":
        raise UserError(
            f"{settings.origin} answers without the model's audio adapter. Start vLLM with "
            """--enable-lora --default-mm-loras '{"audio": "ADAPTER"}'. """
            "If the adapter is merged into the weights, use --set audio_lora=false."
        )
    return completion.model_copy(update={"model": None})
