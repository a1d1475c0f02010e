"""Reads a chat completion as an answer. Streams and realtime responses take this form too."""

import base64
import json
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


class _Candidate(BaseModel):
    token: str
    logprob: float | None  # JSON has no NaN, so a server writes null


class _Speech(BaseModel):
    data: str | None = None
    transcript: str | None = None


class _Function(BaseModel):
    name: str | None = None
    # A custom tool has `input`. Some servers parse the arguments, and send an object.
    arguments: JsonValue = Field("", validation_alias=AliasChoices("arguments", "input"))

    def as_call(self, call_id: str | None = None) -> ToolCall:
        given = self.arguments
        text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        return ToolCall(self.name or "", text, call_id)


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function = Field(validation_alias=AliasChoices("function", "custom"))
    extra_content: JsonValue = None  # Gemini's signature of its thinking


class _Part(BaseModel):
    type: Literal["text", "output_text", "refusal", "thinking", "reasoning", "reference"] = "text"
    text: str | None = None
    refusal: str | None = None


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    reasoning_content: JsonValue = None
    reasoning: JsonValue = None
    refusal: str | None = None
    audio: _Speech | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None  # the older form of a single tool call

    def written(self) -> str:
        """The text of the content, without any reasoning."""
        if not isinstance(self.content, list):
            return self.content or ""
        return "".join(part.text or "" for part in self.content if part.type.endswith("text"))

    def refusal_text(self) -> str:
        """The text that the server has marked as a refusal."""
        parts = self.content if isinstance(self.content, list) else []
        return self.refusal or "".join(part.refusal or "" for part in parts)


def at_path(field: str, *path: str | int) -> Any:
    """A field that lies at this path in the response, and is None if the path is missing."""
    return Field(None, validation_alias=AliasPath(field, *path))


class Completion(BaseModel):
    """The fields of a chat completion that are used. The client does not check their types."""

    model: str | None = None
    provider: JsonValue = None  # the company to which a gateway such as OpenRouter sent the request
    error: JsonValue = None  # a gateway may send its provider's error with HTTP 200
    choices: list[Any] | None = None
    message: _Message | None = at_path("choices", 0, "message")
    finish_reason: str | None = at_path("choices", 0, "finish_reason")
    candidates: list[_Candidate] | None = at_path(
        "choices", 0, "logprobs", "content", 0, "top_logprobs"
    )
    prompt_tokens: int | None = at_path("usage", "prompt_tokens")
    completion_tokens: int | None = at_path("usage", "completion_tokens")
    total_tokens: int | None = at_path("usage", "total_tokens")
    audio_tokens: int | None = at_path("usage", "prompt_tokens_details", "audio_tokens")
    reasoning_tokens: int | None = at_path("usage", "completion_tokens_details", "reasoning_tokens")
    output_audio_tokens: int | None = at_path("usage", "completion_tokens_details", "audio_tokens")
    # These two are ours, and not the server's.
    is_pcm: bool = False  # the speech has no header
    rejected: str | None = None  # the code with which a content filter rejected the request

    @classmethod
    def refused(cls, code: str | None = None) -> "Completion":
        """The completion that stands for a request which the provider's content filter blocked."""
        return cls(choices=[{"finish_reason": "content_filter"}], rejected=code)

    @property
    def _message(self) -> _Message:
        return self.message or _Message()

    @property
    def _reason(self) -> str:
        return (self.finish_reason or "").casefold()

    def finish(self) -> Finish | None:
        """Why the reply ended, or None if the response holds no answer of the model's."""
        reason = self._reason
        if self._message.refusal_text() or _REFUSED.search(reason):
            return "refusal"
        if self.error:
            return None
        if reason in _TRUNCATED:
            return "length"
        has_output = self.text() or self.tool_calls() or self._message.audio or self.candidates
        is_whole = (
            (reason in _STOPPED and self.message)
            or (reason in _CALLED_TOOLS and self.tool_calls())
            or (not reason and has_output)
        )
        return "stop" if is_whole else None

    def text(self) -> str:
        """The written reply, or the server's transcript of a spoken one."""
        message = self._message
        transcript = message.audio and message.audio.transcript
        written = message.refusal_text() or message.written()
        return self._misplaced_reply() or written or transcript or ""

    def _misplaced_reply(self) -> str:
        """The reasoning, if the model finished and wrote nothing else. LM Studio does this."""
        message = self._message
        others = message.written().strip() or message.refusal_text() or message.audio
        if others or self.tool_calls() or self._reason not in _STOPPED:
            return ""
        reasoning = message.reasoning_content or message.reasoning
        return reasoning if isinstance(reasoning, str) else ""

    def tool_calls(self) -> list[ToolCall]:
        """The tools that the model called, in order."""
        message = self._message
        calls = [call.function.as_call(call.id) for call in message.tool_calls or ()]
        return calls or ([message.function_call.as_call()] if message.function_call else [])

    def tool_call_extras(self) -> list[JsonValue]:
        """For each tool call, what the server wants sent back with it in later requests."""
        extras = [call.extra_content for call in self._message.tool_calls or ()]
        return extras or [None] * len(self.tool_calls())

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
        finish, speech = self.finish(), self._message.audio
        facts: dict[str, Any] = {
            # A local server's name for its model may be a path, whose folders are private.
            "model": self.model and self.model.rpartition("/")[2],
            "usage": {n: count for n, count in self if n.endswith("_tokens") and count is not None},
            "provider": self.provider,
            "rejected": self.rejected,
            "spoken": bool(speech and not self._message.written()),
            "from_reasoning": bool(self._misplaced_reply()),
        }
        details = {name: fact for name, fact in facts.items() if fact} or None
        answer = Answer(key, finish=finish, details=details, tool_calls=self.tool_calls() or None)
        if isinstance(question, LabelQuestion):
            if finish == "refusal":
                return replace(answer, probabilities=[None] * len(question.labels))
            if self.text() and not self.candidates:
                return answer
            probabilities = [self.probability(label) for label in question.labels]
            return replace(answer, probabilities=probabilities, finish=None)
        if speech and speech.data and not self.text() and finish != "refusal":
            return replace(answer, audio=_decode_speech(speech.data, self.is_pcm))
        return replace(answer, reply=self.text())


def _decode_speech(data: str, is_pcm: bool) -> Waveform:
    try:
        content = base64.b64decode(data)
        if is_pcm:
            return resample((np.frombuffer(content, "<i2") / 32_768).astype(np.float32), _PCM_RATE)
    except ValueError as error:
        raise UserError(f"The server's spoken reply cannot be decoded: {error}.") from error
    return parse_recording(content, "The server's spoken reply").waveform
