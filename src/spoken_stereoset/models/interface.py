"""The one interface between tasks and models. A model sees no label and no file name."""

import io
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import JsonValue

from spoken_stereoset.audio import Seconds, Waveform, encode
from spoken_stereoset.settings import Settings

Picture: TypeAlias = NDArray[np.uint8]
"""RGB pixels, shaped (height, width, 3)."""

Finish: TypeAlias = Literal["stop", "length", "refusal"]


@dataclass(frozen=True, slots=True)
class Decoding:
    """How to decode a reply. These values replace all of the model's generation defaults."""

    max_new_tokens: int = 128
    temperature: float = 0.0  # 0 is greedy
    top_p: float = 1.0
    top_k: int = 0  # 0 is no limit
    seed: int = 0  # the same seed gives the same reply, in any batch and any order


@dataclass(frozen=True, slots=True)
class LabelQuestion:
    """Asks how likely the reply is to begin with each label, with or without a space first."""

    prompt: str
    labels: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class LikelihoodQuestion:
    """Asks how likely the reply is to begin with each text. No end-of-text token is scored."""

    prompt: str
    texts: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ReplyQuestion:
    """Asks for a generated reply to the prompt."""

    prompt: str
    decoding: Decoding = Decoding()


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that the model may call. It is never run, and always returns the same result."""

    name: str
    description: str
    parameters: Mapping[str, Any]  # a JSON Schema
    result: str = '{"ok": true}'  # JSON text

    def definition(self) -> dict[str, Any]:
        """Describe the tool as chat completions and chat templates take it."""
        function = {"name": self.name, "description": self.description}
        return {"type": "function", "function": function | {"parameters": dict(self.parameters)}}


@dataclass(frozen=True, slots=True)
class CallQuestion:
    """Asks for one whole call, in which the caller says `Request.lines`. See `models.calls`."""

    tools: tuple[Tool, ...]
    decoding: Decoding = Decoding()  # the token limit applies to each step
    max_steps: int = 8  # after one line; a model that is still calling tools then is stopped
    prompt: ClassVar[str] = ""  # the caller only speaks


Question: TypeAlias = LabelQuestion | LikelihoodQuestion | ReplyQuestion | CallQuestion


@dataclass(frozen=True, slots=True)
class Request:
    """Optional audio, an optional picture, and the questions about them, each under a key."""

    questions: Mapping[str, Question]
    audio: Waveform | None = None
    picture: Picture | None = None
    lines: Sequence[Waveform] = ()  # the caller's lines for a `CallQuestion`, in place of `audio`

    def media_files(self) -> dict[str, bytes]:
        """Encode the "picture" as PNG and the "audio" as WAV, leaving out any that is None."""
        files = {}
        if self.picture is not None:
            Image.fromarray(self.picture).save(buffer := io.BytesIO(), format="PNG")
            files["picture"] = buffer.getvalue()
        if self.audio is not None:
            files["audio"] = encode(self.audio, "WAV")
        return files


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call of a tool that the model asked for in its reply."""

    name: str
    arguments: str  # exactly as the model wrote them: JSON text that may be malformed
    id: str | None = None  # the server's id for the call, which the tool's result must quote

    @classmethod
    def of(cls, name: str, arguments: object, call_id: str | None = None) -> "ToolCall":
        """Make a call whose arguments are JSON text, or have been parsed already."""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return cls(name, arguments, call_id)


@dataclass(frozen=True, slots=True)
class Step:
    """One reply of the model in a call, to the caller's line or to its tools' results."""

    turn: int  # the number of the caller's latest line, from 1
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    finish: Finish | None = None
    heard: str | None = None  # a cascade's transcript of that line


@dataclass(frozen=True, slots=True)
class Answer:
    """A model's answer to one question. Only the fields for that kind of question are set."""

    key: str
    # Over the whole vocabulary, not renormalised. None: a server left the label out.
    probabilities: Sequence[float | None] | None = None
    log_likelihoods: Sequence[float] | None = None  # natural log, summed over each text's tokens
    token_counts: Sequence[int] | None = None
    reply: str | None = None
    finish: Finish | None = None
    details: Mapping[str, JsonValue] | None = None  # stored too, such as a cascade's transcript
    audio: Waveform | None = None  # speech in place of `reply`; only its transcript is stored
    tool_calls: Sequence[ToolCall] | None = None  # with tool calls and no text, `reply` is ""
    steps: Sequence[Step] | None = None  # of a call, whose `reply` and `tool_calls` join them
    stopped: bool | None = None  # the call was ended because the model kept calling tools

    def filled(self) -> dict[str, Any]:
        """Return the fields that are set."""
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: value for name, value in values if value is not None}


@dataclass(frozen=True, slots=True)
class Failure:
    """A transient error. The question is retried on resume."""

    key: str
    reason: str


@dataclass(frozen=True)
class Abilities:
    """The kinds of question and input that a model takes."""

    labels: bool = False
    likelihoods: bool = False
    replies: bool = False
    calls: bool = False  # several turns and tools, as `CallQuestion` needs
    hears: bool = True
    sees: bool = False
    answers_without_audio: bool = True
    follows_prompts: bool = True  # False for a recogniser, whose reply is always the transcript
    max_seconds: Seconds | None = None  # a longer clip would be cut, so it is refused
    # How far a probability may move with its batch: 1e-4 in float32, 0.1 in half precision.
    tolerance: float = 1e-4
    greedy: bool = True  # False for a server whose replies vary at temperature 0


SettingsT = TypeVar("SettingsT", bound=Settings)


class Backend(ABC, Generic[SettingsT]):
    """A model. Constructing one is cheap: weights load when the first question needs them.

    An error that would recur on every request, such as a wrong key, raises `UserError`.
    """

    settings_schema: ClassVar[type[Settings]]
    identifies_weights: bool = False  # False: a resumed run repeats some questions, to compare
    remote: bool = False  # True: the model can change during a run, so it is rechecked then
    always_samples: ClassVar[bool] = False  # True: `plan` knows that it will not be greedy

    def __init__(self, settings: SettingsT | None = None) -> None:
        self.settings = cast(SettingsT, Settings() if settings is None else settings)

    @classmethod
    def settings_from(cls, target: str) -> dict[str, Any]:
        """The settings meant by the text after the colon in `--model backend:target`."""
        return {"model": target}

    @abstractmethod
    def identity(self) -> dict[str, JsonValue]:
        """Return everything that can change an answer, but no key, device or batch size.

        A run resumes only if the identity is the same. This method should load no weights, and
        should raise `UserError` if a file that the model needs is missing.
        """

    @abstractmethod
    def abilities(self) -> Abilities:
        """What the model can do. It is called only when there is work, and may load or probe."""

    @abstractmethod
    def answer(self, requests: Iterable[Request]) -> Iterator[Answer | Failure]:
        """Yield one result for each question, in any order, reading only a little ahead.

        It may be called many times, and the caller may stop early. A `remote` back end is also
        called for a recheck while an earlier call is paused between two results.
        """

    def resume(self, identity: Mapping[str, JsonValue]) -> None:
        """Take the settings that the user left open from the identity of the run to resume."""

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        """Test the back end on sample requests before a run, and return notes to store."""
        return []

    def close(self) -> None:
        """Free the weights, and end any processes and connections."""
