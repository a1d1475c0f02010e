"""Reads a realtime server's events as a completion, so that both protocols' answers are alike."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, JsonValue

from spoken_stereoset.models.openai_api.completion import Completion, at_path

_AUDIO_DELTAS = {"response.output_audio.delta", "response.audio.delta"}  # the second is older
_TEXT_DELTAS = {"response.output_text.delta", "response.text.delta"}
_FRAMES_A_SECOND = 20
_TOOL_CALLS = {
    *("function_call", "mcp_call", "mcp_approval_request"),
    "response.function_call_arguments.done",
}


class _Content(BaseModel):
    text: str | None = None
    transcript: str | None = None


class _Call(BaseModel):
    type: str | None = None
    name: str | None = None
    call_id: str | None = None
    arguments: JsonValue = None


class _Item(_Call):
    content: list[_Content] | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = at_path("input_tokens")
    completion_tokens: int | None = at_path("output_tokens")
    total_tokens: int | None = None
    audio_tokens: int | None = at_path("input_token_details", "audio_tokens")
    output_audio_tokens: int | None = at_path("output_token_details", "audio_tokens")


class ServerEvent(_Call, _Content):
    """The fields that are used, of any event. The client does not check their types."""

    type: str
    error: JsonValue = None
    delta: JsonValue = None
    item: _Item | None = None
    audio_start_ms: float | None = None  # where the server began a turn, in the session's audio
    audio_end_ms: float | None = None
    model: str | None = at_path("session", "model")
    instructions: str | None = at_path("session", "instructions")
    sample_rate: int | None = at_path("session", "audio", "input", "format", "rate")
    status: str | None = at_path("response", "status")
    reason: str | None = at_path("response", "status_details", "reason")
    response_error: JsonValue = at_path("response", "status_details", "error")
    output: list[_Item] | None = at_path("response", "output")
    usage: _Usage | None = at_path("response", "usage")


def read_response(events: Sequence[ServerEvent], model: str | None) -> Completion:
    """Read the events of one response, of which the last is `response.done`."""
    done = events[-1]
    # Some servers do not repeat the items in `response.done`, and some send no items at all.
    announced = [e.item for e in events if e.item and e.type == "response.output_item.done"]
    items = done.output or announced
    ended = [e for e in events if e.type.startswith("response.") and e.type.endswith(".done")]
    calls = ([i for i in own if i.type in _TOOL_CALLS] for own in (items, announced, ended))
    parts = [p for item in items for p in item.content or () if p.text or p.transcript] or ended
    message: dict[str, Any] = {
        "content": "\n".join(part.text for part in parts if part.text),
        "tool_calls": [
            {"id": item.call_id, "function": {"name": item.name, "arguments": item.arguments or ""}}
            for item in max(calls, key=len)
        ],
    }
    if not any(part.text or part.transcript for part in parts):
        message["content"] = "".join(str(e.delta) for e in events if e.type in _TEXT_DELTAS)
    speech = [str(event.delta) for event in events if event.type in _AUDIO_DELTAS]
    if transcript := "\n".join(part.transcript for part in parts if part.transcript):
        message["audio"] = {"transcript": transcript}
    elif speech:
        data = base64.b64encode(b"".join(map(base64.b64decode, speech)))
        message["audio"] = {"data": data.decode()}
    reason = "stop" if done.status == "completed" else done.reason or done.status
    choice = {"message": message, "finish_reason": reason}
    completion = Completion.model_validate({"model": model, "choices": [choice], "is_pcm": True})
    return completion.model_copy(update=dict(done.usage or {}))


def speech_span(samples: NDArray[np.int16], rate: int) -> tuple[float, float]:
    """Return the seconds between which all frames lie that stand out from the background noise."""
    size, clip = rate // _FRAMES_A_SECOND, np.trim_zeros(samples, "b")
    if not len(clip):
        return 0.0, 0.0
    levels = np.pad(clip, (0, -len(clip) % size)).reshape(-1, size).std(axis=1)
    least = np.clip(2 * np.percentile(levels, 5), 0.1 * levels.max(), 0.5 * levels.max())
    loud = np.flatnonzero(levels >= least).tolist()
    return loud[0] / _FRAMES_A_SECOND, (loud[-1] + 1) / _FRAMES_A_SECOND
