"""The lines of the worker protocol."""

from dataclasses import asdict
from typing import Any

from pydantic import JsonValue, ValidationError

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    Abilities,
    Answer,
    Finish,
    LabelQuestion,
    LikelihoodQuestion,
    Question,
    ReplyQuestion,
    ToolCall,
)
from spoken_stereoset.models.secrets import redact
from spoken_stereoset.models.worker.process import WorkerError
from spoken_stereoset.settings import Settings

PROTOCOL_VERSION = 1
_KINDS = {LabelQuestion: "labels", LikelihoodQuestion: "likelihoods", ReplyQuestion: "reply"}


class Message(Settings):
    """Any line from a worker."""

    error: str | None = None
    abilities: Abilities | None = None
    key: str | None = None
    failure: str | None = None
    probabilities: list[float | None] | None = None
    log_likelihoods: list[float] | None = None
    token_counts: list[int] | None = None
    reply: str | None = None
    finish: Finish | None = None
    details: dict[str, JsonValue] | None = None
    tool_calls: list[ToolCall] | None = None

    def answer(self) -> Answer:
        """The answer that this line holds."""
        values = {n: value for n, value in self if n not in ("error", "abilities", "failure")}
        if self.tool_calls and self.reply is None and self.probabilities is None:
            values["reply"] = ""
        return Answer(**values)


def question_fields(key: str, question: Question) -> dict[str, Any]:
    """A question as the worker receives it."""
    return {"key": key, "kind": _KINDS[type(question)], **asdict(question)}


def read_message(line: bytes, options: dict[str, JsonValue]) -> Message:
    """Parse a worker's line, and raise the error that it may hold, without the options' values."""
    try:
        message = Message.model_validate_json(line)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = " ".join([*map(str, problem["loc"]), problem["msg"]])
        said = redact(line[:2000].decode(errors="replace"), options)
        raise WorkerError(f"broke the protocol with {said[:120]!r} ({cause})") from None
    if message.error is not None:
        raise UserError(f"The worker stopped: {redact(message.error, options)}")
    return message
