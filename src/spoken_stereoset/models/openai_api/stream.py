"""Joins the chunks of a streamed chat completion into one completion."""

import base64
import re
from typing import Any

from pydantic import BaseModel, JsonValue

from spoken_stereoset.models.calls import parsed_arguments
from spoken_stereoset.models.interface import ToolCall
from spoken_stereoset.models.openai_api.completion import Completion, at_path
from spoken_stereoset.models.openai_api.connection import TransientError

_TEXTS = {"content", "refusal", "reasoning", "reasoning_content", "transcript", "arguments"}
# Errors that are not a chunk's `error` field. The first form is llama.cpp's.
_OTHER_ERROR = re.compile(rb'(?m)^(?:error:|event: *error\s*|data:.*"object": *"error").*')


class _Chunk(BaseModel):
    model: str | None = None
    provider: JsonValue = None
    error: JsonValue = None
    usage: JsonValue = None
    delta: dict[str, Any] | None = at_path("choices", 0, "delta")
    finish_reason: str | None = at_path("choices", 0, "finish_reason")
    logprobs: list[Any] | None = at_path("choices", 0, "logprobs", "content")
    speech: str | None = at_path("choices", 0, "delta", "audio", "data")
    tool_calls: list[dict[str, Any]] | None = at_path("choices", 0, "delta", "tool_calls")


def read_stream(content: bytes) -> Completion:
    """Read the server-sent events of one response. Raises `ValueError` if they are malformed."""
    events = re.findall(rb"(?m)^data: *(\S.*?)\r?$", content)
    chunks = [_Chunk.model_validate_json(event) for event in events if event != b"[DONE]"]
    if not chunks:
        raise ValueError("The stream has no chunks.")
    last = {name: value for chunk in chunks for name, value in chunk if value}
    if error := _OTHER_ERROR.search(content):
        last.setdefault("error", error[0].decode(errors="replace"))
    # `[DONE]` alone is not enough, since a gateway may send it when its provider breaks off.
    # Nor is the usage beside a piece of the reply, since some servers count in every chunk.
    has_piece = any(value for name, value in (chunks[-1].delta or {}).items() if name != "role")
    is_counted = events[-1] == b"[DONE]" and chunks[-1].usage and not has_piece
    if not (is_counted or {"finish_reason", "error"} & set(last)):
        raise TransientError("the stream ended before the reply did")
    message: dict[str, Any] = {}
    for chunk in chunks:
        _append(message, chunk.delta or {})
    message["tool_calls"] = _tool_calls([each for c in chunks for each in c.tool_calls or ()])
    if speech := b"".join(base64.b64decode(chunk.speech or "") for chunk in chunks):
        message["audio"]["data"] = base64.b64encode(speech).decode()
    choice = {
        "message": message,
        "finish_reason": last.get("finish_reason"),
        "logprobs": {"content": [token for chunk in chunks for token in chunk.logprobs or ()]},
    }
    # Streamed speech has no header, whatever format was asked for.
    return Completion.model_validate(last | {"choices": [choice], "is_pcm": True})


def _tool_calls(deltas: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join each call's pieces. Gemini gives all calls one index, and may give them no ids."""
    calls: list[dict[str, Any]] = []
    latest: dict[str, dict[str, Any]] = {}
    for delta in deltas:
        index = str(delta.get("index"))
        if index not in latest or _is_another_call(latest[index], delta):
            calls.append({})
            latest[index] = calls[-1]
        _append(latest[index], delta)
    return calls


def _is_another_call(call: dict[str, Any], delta: dict[str, Any]) -> bool:
    known, new = ({"id": each.get("id"), **(each.get("function") or {})} for each in (call, delta))
    if any(known.get(n) and new.get(n) and known[n] != new[n] for n in ("id", "name")):
        return True
    before, added = (str(each.get("arguments") or "").strip() for each in (known, new))
    starts_anew = bool(before and new.get("name")) and added.startswith("{")
    return starts_anew and parsed_arguments(ToolCall("", before)) is not None


def _append(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    """Add a delta. Texts come in pieces, while some servers repeat the other fields in full."""
    for name, value in delta.items():
        if name == "content" and (isinstance(value, list) or isinstance(whole.get(name), list)):
            whole[name] = [*_parts(whole.get(name)), *_parts(value)]
        elif isinstance(value, dict) and isinstance(whole.setdefault(name, {}), dict):
            _append(whole[name], value)
        elif name in _TEXTS and isinstance(value, str):
            whole[name] = f"{whole.get(name, '')}{value}"
        elif value:
            whole[name] = value


def _parts(content: object) -> list[Any]:
    return content if isinstance(content, list) else [{"text": content}]
