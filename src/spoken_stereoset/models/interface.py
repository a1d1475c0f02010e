"""The one interface between tasks and models. A model sees no label and no file name."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from spoken_stereoset.audio import Seconds, Waveform
from spoken_stereoset.settings import Settings

Picture: TypeAlias = NDArray[np.uint8]
"""RGB pixels, shaped (height, width, 3)."""

Finish: TypeAlias = Literal["stop", "length", "refusal"]


@dataclass(frozen=True, slots=True)
class Decoding:
    """How to decode a reply. A back end overrides every default of the model's own with these."""

    max_new_tokens: int = 128
    temperature: float = 0.0  # 0 is greedy
    top_p: float = 1.0
    top_k: int = 0  # 0 is no limit
    seed: int = 0  # a sampled reply depends on this alone, not on its batch or its turn


@dataclass(frozen=True, slots=True)
class LabelQuestion:
    """How likely is each label to open the reply? A label includes its space-prefixed form."""

    prompt: str
    labels: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class LikelihoodQuestion:
    """How likely is each text as the start of the reply? No end-of-text token is scored."""

    prompt: str
    texts: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ReplyQuestion:
    """Generate a reply to the prompt."""

    prompt: str
    decoding: Decoding = Decoding()


Question: TypeAlias = LabelQuestion | LikelihoodQuestion | ReplyQuestion


@dataclass(frozen=True, slots=True)
class Request:
    """Optional audio, an optional picture, and all the questions about them, by opaque key."""

    questions: Mapping[str, Question]
    audio: Waveform | None = None
    picture: Picture | None = None


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call of a tool that the model asked for in its reply."""

    name: str
    arguments: str  # exactly as the model wrote them: JSON text that may be malformed
    id: str | None = None  # the server's id for the call, which the tool's result must quote


@dataclass(frozen=True, slots=True)
class Answer:
    """A raw answer. The fields that belong to its kind of question are set."""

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
    identifies_weights: bool = False  # else a resumed run asks stored questions again
    remote: bool = False  # the model can change, or lose the audio, during a run

    def __init__(self, settings: SettingsT | None = None) -> None:
        self.settings = cast(SettingsT, Settings() if settings is None else settings)

    @classmethod
    def settings_from(cls, target: str) -> dict[str, Any]:
        """The settings meant by the text after the colon in `--model backend:target`."""
        return {"model": target}

    @abstractmethod
    def identity(self) -> dict[str, JsonValue]:
        """All that can change an answer, and nothing else: no key, device or batch size.

        A run resumes only under an equal identity. This loads no weights, and is the place to
        name a missing piece.
        """

    @abstractmethod
    def abilities(self) -> Abilities:
        """What the model can do. It is called only when there is work, and may load or probe."""

    @abstractmethod
    def answer(self, requests: Iterable[Request]) -> Iterator[Answer | Failure]:
        """Yield one result for each question, in any order, reading only a little ahead.

        It may be called many times, and the caller may stop early.
        """

    def resume(self, identity: Mapping[str, JsonValue]) -> None:
        """Keep, from the stored identity of a run, any default that has changed since it began."""

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        """Test any fast path on these samples, drop it if it is wrong, and return notes."""
        return []

    def close(self) -> None:
        """End processes and connections."""
