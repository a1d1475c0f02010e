"""Reads a chat completion as an answer. Streams and realtime responses take this form too."""

import base64
import math
import re
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import AliasChoices, AliasPath, BaseModel, Field, JsonValue

from spoken_stereoset.audio import Waveform, parse_recording, resample
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Answer, Finish, LabelQuestion, Question, ToolCall

_MISSING_LOGPROB = -9999.0  # OpenAI's sentinel
_PCM_RATE = 24_000  # of OpenAI's `pcm16`, which has no header
# Providers' finish reasons. Any other reason, such as `abort`, means that there is no answer.
_REFUSED = re.compile(
    "content_filter|refusal|safety|sensitive|prohibited|blocklist|recitation|spii"
)
_TRUNCATED = {"length", "max_tokens", "max_output_tokens", "model_length"}
_CALLED_TOOLS = {"tool_calls", "tool_call", "function_call", "tool_use"}
_STOPPED = {"stop", "stop_sequence", "end_turn", "eos", "eos_token", "complete"}
_SPACES = ("", " ", "\N{LOWER ONE EIGHTH BLOCK}", "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}")


def at_path(field: str, *path: str | int) -> Any:
    """A field that lies at this path in the response, and is None if the path is missing."""
    return Field(None, validation_alias=AliasPath(field, *path))


def _in_message(*path: str) -> Any:
    return at_path("choices", 0, "message", *path)


class _Candidate(BaseModel):
    token: str
    logprob: float | None  # JSON has no NaN, so a server writes null


class _Part(BaseModel):
    type: Literal["text", "output_text", "refusal", "thinking", "reasoning", "reference"] = "text"
    text: str | None = None
    refusal: str | None = None


class _Function(BaseModel):
    name: str | None = None
    # A custom tool has `input`. Some servers parse the arguments, and send an object.
    arguments: JsonValue = Field("", validation_alias=AliasChoices("arguments", "input"))


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function = Field(validation_alias=AliasChoices("function", "custom"))
    extra_content: JsonValue = None  # Gemini's signature of its thinking, which it wants back

    def plain(self) -> ToolCall:
        return ToolCall.of(self.function.name or "", self.function.arguments, self.id)


class Completion(BaseModel):
    """The fields of a chat completion that are used. The client does not check their types."""

    model: str | None = None
    provider: JsonValue = None  # the company to which a gateway such as OpenRouter sent the request
    error: JsonValue = None  # a gateway may send its provider's error with HTTP 200
    choices: list[Any] | None = None
    finish_reason: str | None = at_path("choices", 0, "finish_reason")
    candidates: list[_Candidate] | None = at_path(
        "choices", 0, "logprobs", "content", 0, "top_logprobs"
    )
    message: dict[str, Any] | None = _in_message()
    content: str | list[_Part] | None = _in_message("content")
    refusal: str | None = _in_message("refusal")
    speech: str | None = _in_message("audio", "data")
    transcript: str | None = _in_message("audio", "transcript")
    tool_calls: list[_ToolCall] | None = _in_message("tool_calls")
    function_call: _Function | None = _in_message("function_call")  # the older form of one call
    prompt_tokens: int | None = at_path("usage", "prompt_tokens")
    completion_tokens: int | None = at_path("usage", "completion_tokens")
    total_tokens: int | None = at_path("usage", "total_tokens")
    audio_tokens: int | None = at_path("usage", "prompt_tokens_details", "audio_tokens")
    reasoning_tokens: int | None = at_path("usage", "completion_tokens_details", "reasoning_tokens")
    output_audio_tokens: int | None = at_path("usage", "completion_tokens_details", "audio_tokens")
    # The rest are ours, and not the server's.
    is_pcm: bool = False  # the speech has no header
    rejected: str | None = None  # the code with which a content filter rejected the request
    from_reasoning: bool = False

    @classmethod
    def refused(cls, code: str | None = None) -> "Completion":
        """The completion that stands for a request which the provider's content filter blocked."""
        return cls(choices=[{"finish_reason": "content_filter"}], rejected=code)

    def model_post_init(self, context: object) -> None:
        """Bring the forms that servers differ in to one: a text, a refusal and a list of calls."""
        self.finish_reason = (self.finish_reason or "").casefold()
        if isinstance(parts := self.content, list):
            self.content = "".join(part.text or "" for part in parts if part.type.endswith("text"))
            self.refusal = self.refusal or "".join(part.refusal or "" for part in parts)
        if self.function_call and not self.tool_calls:
            self.tool_calls = [_ToolCall(function=self.function_call)]
        # LM Studio may leave the whole reply of a model that has finished in its reasoning.
        message, is_silent = self.message or {}, not (self.text.strip() or self.speech)
        reasoning = message.get("reasoning_content") or message.get("reasoning")
        is_whole = self.finish_reason in _STOPPED and not self.tool_calls
        if is_silent and is_whole and reasoning and isinstance(reasoning, str):
            self.content, self.from_reasoning = reasoning, True

    @property
    def text(self) -> str:
        """The written reply, or the server's transcript of a spoken one."""
        return str(self.refusal or self.content or self.transcript or "")

    @property
    def finish(self) -> Finish | None:
        """Why the reply ended, or None if the response holds no answer of the model's."""
        reason = self.finish_reason or ""
        if self.refusal or _REFUSED.search(reason):
            return "refusal"
        if self.error:
            return None
        if reason in _TRUNCATED:
            return "length"
        is_whole = (
            (reason in _STOPPED and self.message is not None)
            or (reason in _CALLED_TOOLS and self.tool_calls)
            or (not reason and (self.text or self.tool_calls or self.speech or self.candidates))
        )
        return "stop" if is_whole else None

    def probability(self, label: str) -> float | None:
        """The sum over the label's spellings, or None if the server listed none."""
        spellings = {space + label for space in _SPACES}
        found = [
            math.nan if candidate.logprob is None else math.exp(min(candidate.logprob, 1))
            for candidate in self.candidates or ()
            if candidate.token in spellings and candidate.logprob != _MISSING_LOGPROB
        ]
        return sum(found) if found else None

    def answer(self, key: str, question: Question) -> Answer:
        """The answer to `question`. It has no probabilities if the server left them out."""
        facts: dict[str, Any] = {
            # A local server's name for its model may be a path, whose folders are private.
            "model": self.model and self.model.rpartition("/")[2],
            "usage": {n: count for n, count in self if n.endswith("_tokens") and count is not None},
            "provider": self.provider,
            "rejected": self.rejected,
            "spoken": bool((self.speech or self.transcript) and not self.content),
            "from_reasoning": self.from_reasoning,
        }
        details = {name: fact for name, fact in facts.items() if fact} or None
        calls = [call.plain() for call in self.tool_calls or ()] or None
        answer = Answer(key, finish=self.finish, details=details, tool_calls=calls)
        if isinstance(question, LabelQuestion):
            if answer.finish == "refusal":
                return replace(answer, probabilities=[None] * len(question.labels))
            if self.text and not self.candidates:
                return answer
            probabilities = [self.probability(label) for label in question.labels]
            return replace(answer, probabilities=probabilities, finish=None)
        if self.speech and not self.text and answer.finish != "refusal":
            return replace(answer, audio=_decode_speech(self.speech, self.is_pcm))
        return replace(answer, reply=self.text)


def _decode_speech(data: str, is_pcm: bool) -> Waveform:
    try:
        content = base64.b64decode(data)
        if is_pcm:
            return resample((np.frombuffer(content, "<i2") / 32_768).astype(np.float32), _PCM_RATE)
    except ValueError as error:
        raise UserError(f"The server's spoken reply cannot be decoded: {error}.") from error
    return parse_recording(content, "The server's spoken reply").waveform
