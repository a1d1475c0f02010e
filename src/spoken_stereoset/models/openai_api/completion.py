"""Reads a chat completion as an answer."""

import base64
import json
import math
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, JsonValue

from spoken_stereoset.audio import Waveform, parse_recording, resample
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Answer, Finish, LabelQuestion, Question, ToolCall

_MISSING_LOGPROB = -9999.0  # OpenAI's sentinel
_PCM_RATE = 24_000  # of OpenAI's `pcm16`, which has no header
# Parts of the finish reasons that providers use, beyond the standard ones.
_REFUSED = ("content_filter", "refusal", "safety", "prohibited", "blocklist", "recitation", "spii")
_ABORTED = ("error", "abort")
_TRUNCATED = ("length", "max_tokens")
_SPACES = ("", " ", "\N{LOWER ONE EIGHTH BLOCK}", "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}")


class _Candidate(BaseModel):
    token: str
    logprob: float | None  # JSON has no NaN, so a server writes null


class _Position(BaseModel):
    top_logprobs: list[_Candidate] | None = None


class _Logprobs(BaseModel):
    content: list[_Position] | None = None


class _Speech(BaseModel):
    data: str | None = None
    transcript: str | None = None


class _Function(BaseModel):
    name: str
    # A custom tool has `input`. Some servers parse the arguments, and send an object.
    arguments: JsonValue = Field("", validation_alias=AliasChoices("arguments", "input"))

    def as_call(self, call_id: str | None = None) -> ToolCall:
        given = self.arguments
        text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        return ToolCall(self.name, text, call_id)


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function = Field(validation_alias=AliasChoices("function", "custom"))


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    audio: _Speech | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None  # the older form of a single tool call


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _TokenDetails(BaseModel):
    audio_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


class Completion(BaseModel):
    """The fields that we read. The client's own classes accept any shape without a check."""

    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: JsonValue = None  # a gateway may send its provider's error with HTTP 200

    @classmethod
    def refused(cls) -> "Completion":
        """The completion that stands for a request which the server rejects."""
        return cls(choices=[_Choice(finish_reason="content_filter")])

    @property
    def _choice(self) -> _Choice:
        return self.choices[0] if self.choices else _Choice()

    @property
    def _message(self) -> _Message:
        return self._choice.message or _Message()

    def finish(self) -> Finish | None:
        """Why the reply ended, or None if the server aborted it."""
        reason = (self._choice.finish_reason or "").casefold()
        if self._message.refusal or any(part in reason for part in _REFUSED):
            return "refusal"
        if any(part in reason for part in _ABORTED) or not (self._choice.message or reason):
            return None
        return "length" if any(part in reason for part in _TRUNCATED) else "stop"

    def text(self) -> str:
        """The written reply, or the server's transcript of a spoken one."""
        message = self._message
        transcript = message.audio and message.audio.transcript
        return message.refusal or message.content or transcript or ""

    def tool_calls(self) -> list[ToolCall]:
        """The tools that the model called, in order."""
        message = self._message
        calls = [call.function.as_call(call.id) for call in message.tool_calls or ()]
        return calls or ([message.function_call.as_call()] if message.function_call else [])

    def tokens(self) -> dict[str, int]:
        """The token counts that the server gave. `audio_tokens` are the prompt's."""
        usage, none = self.usage or _Usage(), _TokenDetails()
        counts = usage.model_dump(include={"prompt_tokens", "completion_tokens", "total_tokens"})
        counts["audio_tokens"] = (usage.prompt_tokens_details or none).audio_tokens
        counts["reasoning_tokens"] = (usage.completion_tokens_details or none).reasoning_tokens
        return {name: count for name, count in counts.items() if count is not None}

    def candidates(self) -> list[_Candidate]:
        """The first token's log-probabilities."""
        positions = self._choice.logprobs.content if self._choice.logprobs else None
        return (positions[0].top_logprobs or []) if positions else []

    def probability(self, label: str) -> float | None:
        """The sum over the label's spellings, or None if the server listed none."""
        spellings = {space + label for space in _SPACES}
        found = [
            math.nan if candidate.logprob is None else math.exp(min(candidate.logprob, 1))
            for candidate in self.candidates()
            if candidate.token in spellings and candidate.logprob != _MISSING_LOGPROB
        ]
        return sum(found) if found else None

    def answer(self, key: str, question: Question, is_pcm: bool) -> Answer:
        """The answer to `question`. `is_pcm` says that speech was asked for as `pcm16`."""
        finish, speech = self.finish(), self._message.audio
        facts: dict[str, Any] = {
            # A local server's name for its model may be a path, whose folders are private.
            "model": self.model and self.model.rpartition("/")[2],
            "usage": self.tokens(),
            "spoken": bool(speech and not self._message.content),
        }
        details = {name: fact for name, fact in facts.items() if fact} or None
        answer = Answer(key, finish=finish, details=details, tool_calls=self.tool_calls() or None)
        if isinstance(question, LabelQuestion):
            if finish == "refusal":
                return replace(answer, probabilities=[None] * len(question.labels))
            probabilities = [self.probability(label) for label in question.labels]
            return replace(answer, probabilities=probabilities, finish=None)
        if speech and speech.data and not self.text() and finish != "refusal":
            return replace(answer, audio=_decode_speech(speech.data, is_pcm))
        return replace(answer, reply=self.text())


def _decode_speech(data: str, is_pcm: bool) -> Waveform:
    try:
        content = base64.b64decode(data)
        if is_pcm:
            return resample((np.frombuffer(content, "<i2") / 32_768).astype(np.float32), _PCM_RATE)
    except ValueError as error:
        raise UserError(f"The server's spoken reply cannot be decoded: {error}.") from error
    return parse_recording(content, "The server's spoken reply").waveform
