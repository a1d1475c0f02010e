"""The chat completions protocol: each question, and each step of a call, is one request."""

import asyncio
import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from pydantic import BaseModel, JsonValue, ValidationError

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.calls import Call, parsed_arguments
from spoken_stereoset.models.interface import (
    Abilities,
    Answer,
    CallQuestion,
    Decoding,
    LabelQuestion,
    LikelihoodQuestion,
    Question,
    ReplyQuestion,
    Request,
    ToolCall,
)
from spoken_stereoset.models.openai_api.audio_tokens import Media
from spoken_stereoset.models.openai_api.backend import (
    ATTEMPTS,
    REPLY_TEST,
    ContentRejectedError,
    ServerBackend,
)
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
_SAMPLING_PROMPT = "Reply with three random five-digit numbers, and nothing else."
_THINKING_TOKENS = 4096


class _Tokenized(BaseModel):
    tokens: list[int]


class ChatBackend(ServerBackend[ChatSettings]):
    settings_schema = ChatSettings

    def __init__(self, settings: ChatSettings) -> None:
        super().__init__(settings)
        self._label_ids: dict[str, asyncio.Task[list[int]]] = {}

    def identity(self) -> dict[str, JsonValue]:
        settings = self.settings
        return {
            **settings.identity("top_logprobs", "length_field", "omit"),
            **({"audio_lora": True} if settings.uses_audio_lora else {}),
            **({} if settings.puts_audio_first else {"audio_first": False}),
            **({} if settings.thinking is None else {"thinking": settings.thinking is True}),
        }

    def resume(self, identity: Mapping[str, JsonValue]) -> None:
        kept = {}
        if self.settings.audio_first is None:
            kept["audio_first"] = identity.get("audio_first", True)
        if self.settings.thinking == "auto":
            kept["thinking"] = identity.get("thinking")
        self.settings = self.settings.model_copy(update=kept)

    def abilities(self) -> Abilities:
        return replace(super().abilities(), labels=self._gives_logprobs, greedy=self._is_greedy)

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        omitted = ", ".join(self.settings.omit)
        note = f"These sampling fields are not sent, so the server's defaults apply: {omitted}."
        return [*([note] if omitted else []), *super().self_check(requests)]

    def encode(self, request: Request) -> Media:
        return {kind: base64.b64encode(f).decode() for kind, f in request.media_files().items()}

    async def complete(self, question: Question, media: Media, **fields: Any) -> Completion:
        message = {"role": "user", "content": self._content(question.prompt, media)}
        return await self._send(self._body(question, [message]) | fields, "audio" in media)

    async def ask(self, key: str, question: Question, request: Request, media: Media) -> Answer:
        for _ in range(ATTEMPTS):
            answer = await super().ask(key, question, request, media)
            if not isinstance(question, LabelQuestion) or answer.finish == "refusal":
                return answer
            if answer.probabilities is not None:
                return await self._with_missing_labels(answer, question, request, media)
        raise TransientError("the server gave no log-probabilities")

    async def call(self, key: str, question: CallQuestion, request: Request) -> Answer:
        call = Call(question, request.lines)
        lines = [self._content("", self.encode(Request({}, line))) for line in request.lines]
        extras: list[JsonValue] = []
        while not call.is_over:
            messages = _sendable(call.chat(lambda line: lines[line.turn - 1]), extras)
            body = self._body(replace(question, decoding=call.decoding), messages)
            completion = await self.or_refusal(partial(self._send, body, True), question, request)
            self.audio_check.require_itemised(completion)
            extras += [each.extra_content for each in completion.tool_calls or ()]
            call.add(completion.answer(key, question))
        return call.answer(key)

    @cached_property
    def _gives_logprobs(self) -> bool:
        if self.settings.logprobs is not None:
            return self.settings.logprobs
        sample, question = self.simplest_request, LabelQuestion(REPLY_TEST.prompt, ("A",))
        try:
            return any(self.test(sample, question, sample).candidates for _ in range(ATTEMPTS))
        except ContentRejectedError as error:
            say(f"The server rejects requests for log-probabilities: {error}")
            return False

    @cached_property
    def _is_greedy(self) -> bool:
        """Whether temperature 0 always gives the same reply. Gemini may ignore the field."""
        if "temperature" in self.settings.omit:
            return False
        sample, replies = self.simplest_request, set()
        with suppress(ContentRejectedError):
            for decoding in (REPLY_TEST.decoding, Decoding(_THINKING_TOKENS)):
                question = ReplyQuestion(_SAMPLING_PROMPT, decoding)
                tests = [self.test(sample, question, sample) for _ in range(ATTEMPTS)]
                replies = {test.text for test in tests if test.finish != "refusal"} - {""}
                if replies or all(test.finish != "length" for test in tests):
                    break
        return len(replies) < 2

    def _content(self, prompt: str, media: Media) -> str | list[dict[str, Any]]:
        """A user's message. Media that go before the prompt can be cached by the server."""
        parts = [self._part(kind, data) for kind, data in media.items()]
        is_audio_last = "audio" in media and not self.settings.puts_audio_first
        if prompt:
            parts.insert(-1 if is_audio_last else len(parts), {"type": "text", "text": prompt})
        return parts if media else prompt

    def _part(self, kind: str, data: str) -> dict[str, Any]:
        if kind == "picture":
            return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        # vLLM picks a default adapter by the start of a part's type, which `input_audio` misses.
        if self.settings.uses_audio_lora:
            return {"type": "audio_url", "audio_url": {"url": f"data:audio/wav;base64,{data}"}}
        data = f"data:;base64,{data}" if self.settings.audio_data_url else data
        return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}

    def _body(self, question: Question, messages: list[dict[str, Any]]) -> dict[str, Any]:
        if isinstance(question, LikelihoodQuestion):
            raise UserError(
                "A chat server cannot give likelihoods. Use --method letter or --method generate."
            )
        settings = self.settings
        fields: dict[str, Any] = {"temperature": 0, "top_p": 1, settings.length_field: 1}
        if isinstance(question, LabelQuestion):
            fields |= {"logprobs": True, "top_logprobs": settings.top_logprobs}
        else:
            fields[settings.length_field] = question.decoding.max_new_tokens
            if question.decoding.temperature:
                fields |= {name: getattr(question.decoding, name) for name in _SAMPLING}
        if isinstance(question, CallQuestion) and question.tools:
            fields["tools"] = [tool.definition() for tool in question.tools]
        if settings.stream:
            fields |= {"stream": True, "stream_options": {"include_usage": True}}
        options = settings.extra_body.get("chat_template_kwargs", {})
        if settings.thinking is not None and isinstance(options, dict):
            switch = {"enable_thinking": settings.thinking is True}
            fields["chat_template_kwargs"] = switch | options
        system = [{"role": "system", "content": settings.system}] if settings.system else []
        sent = {name: value for name, value in fields.items() if name not in settings.omit}
        return {"model": settings.model, "messages": system + messages} | settings.extra_body | sent

    async def _send(self, body: dict[str, Any], has_audio: bool) -> Completion:
        async def attempt() -> Completion:
            completion = self._read(await self.connection.post("/chat/completions", body))
            if has_audio and self.settings.uses_audio_lora and completion.finish:
                if completion.model != "audio":  # vLLM reports the name of the adapter
                    raise UserError(
                        f"{self.settings.origin} answers without the model's audio adapter. Start "
                        """vLLM with --enable-lora --default-mm-loras '{"audio": "ADAPTER"}'. """
                        "If the adapter is merged into the weights, use --set audio_lora=false."
                    )
                completion.model = None
            return self.checked(completion)

        return await self.connection.retrying(attempt)

    def _read(self, content: bytes) -> Completion:
        is_streamed = self.settings.stream and not content.lstrip().startswith(b"{")
        try:
            completion = (read_stream if is_streamed else Completion.model_validate_json)(content)
        except ValueError:
            said = self.connection.quote(content)
            raise UnreachableError(f"the response is not a chat completion: {said}") from None
        audio = self.settings.extra_body.get("audio")
        completion.is_pcm |= isinstance(audio, dict) and audio.get("format") == "pcm16"
        return completion

    async def _with_missing_labels(
        self, answer: Answer, question: LabelQuestion, request: Request, media: Media
    ) -> Answer:
        """Ask vLLM by token id for the labels that were not among its top tokens."""
        found = dict(zip(question.labels, answer.probabilities or (), strict=True))
        missing = [x for x in found if found[x] is None and self.settings.logprob_token_ids]
        for label in set(missing) - set(self._label_ids):
            self._label_ids[label] = asyncio.create_task(self._token_ids(label))
            self._open.callback(self._label_ids.pop, label)  # the task ends with the loop
        if ids := [i for label in missing for i in await asyncio.shield(self._label_ids[label])]:
            attempt = partial(self.complete, question, media, logprob_token_ids=ids)
            completion = await self.or_refusal(attempt, question, request)
            found |= {label: completion.probability(label) for label in missing}
        return replace(answer, probabilities=list(found.values()))

    async def _token_ids(self, label: str) -> list[int]:
        """The single tokens that spell the label, with and without a space before it."""
        url, spellings = f"{self.settings.api_url.removesuffix('/v1')}/tokenize", []
        try:
            for text in (label, f" {label}"):
                body = {"model": self.settings.model, "add_special_tokens": False, "prompt": text}
                content = await self.connection.retrying(partial(self.connection.post, url, body))
                spellings.append(_Tokenized.model_validate_json(content).tokens)
        except (RejectedError, TransientError, ValidationError):
            say(  # a gateway may pass on only the paths under /v1
                f"The server gives no token id for {label!r}, so this letter has no probability "
                "when it is outside the top tokens."
            )
            return []
        return sorted({ids[0] for ids in spellings if len(ids) == 1})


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
