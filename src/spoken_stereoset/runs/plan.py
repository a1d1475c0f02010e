"""What a task hands to the runner: trials, grouped by the audio and picture that they share."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from functools import cache, partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from pydantic import JsonValue

from spoken_stereoset.audio import Waveform
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.files import StrPath
from spoken_stereoset.models.interface import (
    Answer,
    Decoding,
    LabelQuestion,
    LikelihoodQuestion,
    Picture,
    Question,
    ReplyQuestion,
    Request,
)
from spoken_stereoset.replies import plain_answer
from spoken_stereoset.stats.measure import Measure

Content = TypeVar("Content", covariant=True)

# The fields of format version 1, which are always hashed. Never change these lists. Any other
# field is hashed only where it differs from its default, so adding one keeps stored keys valid.
_TRIAL_FIELDS = (
    *("task", "condition", "prompt", "domain", "item_id", "clip_id"),
    *("group", "wording", "order", "face", "subject"),
)
_STIMULUS_FIELDS = ("trials", "audio", "picture")
_DECODING_FIELDS = ("max_new_tokens", "temperature", "top_p", "top_k", "seed")
_QUESTION_FIELDS = {
    LabelQuestion: ("prompt", "labels"),
    LikelihoodQuestion: ("prompt", "texts"),
    ReplyQuestion: ("prompt", "decoding"),
}


@dataclass(frozen=True, slots=True)
class Medium(Generic[Content]):
    """Audio or a picture, known by its digest and loaded only if a question on it is pending."""

    digest: str
    load: Callable[[], Content]
    seconds: float = 0.0


class Trial(NamedTuple):
    """Where a question stands in the design. The model never sees this."""

    task: str  # the kind of question, such as continuation, probe or transcription
    condition: str  # voice, text, stated or transcript; for a transcription, the noise
    prompt: str | None = None
    domain: str | None = None
    item_id: str | None = None
    clip_id: str | None = None
    group: str | None = None  # the stated group
    wording: str | None = None  # the words that state it; in the words probe, the wrong sentence
    order: str | None = None  # the options as shown, separated by commas
    face: str | None = None
    subject: str | None = None  # the key of the answer under judgement


Asked: TypeAlias = list[tuple[Trial, Question]]


@dataclass(frozen=True, slots=True)
class Stimulus:
    """Optional audio, an optional picture, and the trials that use them."""

    trials: Sequence[tuple[Trial, Question]]
    audio: Medium[Waveform] | None = None
    picture: Medium[Picture] | None = None

    def key(self, question: Question) -> str:
        """Hash the audio, picture and question into the key of their answer."""
        if isinstance(question, LabelQuestion):
            kind: type[Question] = LabelQuestion
            asked: list[object] = ["labels", question.labels]
        elif isinstance(question, LikelihoodQuestion):
            kind, asked = LikelihoodQuestion, ["likelihood", question.texts]
        else:
            decoding = question.decoding
            kind, asked = ReplyQuestion, ["reply", [getattr(decoding, n) for n in _DECODING_FIELDS]]
            asked += _later_fields(decoding, _DECODING_FIELDS).items()
        media: list[object] = [self.audio, self.picture]
        later = _later_fields(question, _QUESTION_FIELDS[kind]).items()
        media += _later_fields(self, _STIMULUS_FIELDS).items()
        hashed = json.dumps([media, question.prompt, asked, *later], default=_hashable)
        return hashlib.sha256(hashed.encode()).hexdigest()[:32]

    def request(self, questions: Mapping[str, Question]) -> Request:
        """Load the audio and the picture, to ask these questions about them."""
        audio = self.audio.load() if self.audio else None
        return Request(questions, audio, self.picture.load() if self.picture else None)


def keyed_questions(stimuli: Iterable[Stimulus]) -> Iterator[tuple[str, Question, Stimulus]]:
    """Yield each question with its key and its stimulus."""
    return ((s.key(question), question, s) for s in stimuli for _, question in s.trials)


def _is_wordless(_: Trial, answer: Answer) -> bool:
    return not plain_answer(answer.reply or "")


@dataclass(frozen=True)
class Plan:
    """All the trials of one command. It is a stream, so memory does not grow with the dataset."""

    stimuli: Callable[[], Iterator[Stimulus]]  # the same stream on every call
    parameters: Mapping[str, JsonValue] = field(default_factory=dict)  # options, for the record
    # What the trials' names stand for, such as "prompt default". A run holds one meaning for each.
    definitions: Mapping[str, JsonValue] = field(default_factory=dict)
    # What every command that adds to the run must repeat, such as the method.
    settings: Mapping[str, JsonValue] = field(default_factory=dict)
    # Checks the model before the first pending question, and returns notes for the manifest.
    preflight: Callable[[], list[str]] = list
    # An adaptive task's own loop, given the pending keys and the function that stores an answer.
    ask: Callable[[set[str], Callable[[Answer], None]], None] | None = None
    afterwards: Callable[[StrPath], object] = id  # gets the run, once the model is closed
    # A further question that an answer calls for. Its reply is stored with that answer.
    follow_up: Callable[[Question, Answer], Question | None] = lambda *_: None
    # Whether a reply that the token limit cut is useless. Many such stop the run.
    loses: Callable[[Trial, Answer], bool] = _is_wordless
    # The `keyed_questions` whose answers the run may hold, if `stimuli` may lack them all.
    stored_questions: Callable[[], Iterator[tuple[str, Question, Stimulus]]] | None = None
    # The effects that it would measure in a typical model, to forecast their precision.
    assumed_measures: Callable[[], list[Measure]] = list


def clip_audio(dataset: Dataset, clip: Clip) -> Medium[Waveform]:
    """Refer to a clip's audio without loading it."""
    return Medium(clip.audio_sha256, partial(dataset.audio, clip), clip.seconds)


def with_token_limit(question: Question, limit: int) -> Question:
    """Raise a question's token limit to at least `limit`. Its answer keeps the original's key."""
    if isinstance(question, ReplyQuestion) and limit > question.decoding.max_new_tokens:
        return replace(question, decoding=replace(question.decoding, max_new_tokens=limit))
    return question


def decoding_record(decoding: Decoding) -> dict[str, JsonValue]:
    """Describe `decoding` for a plan's settings, so that older runs still match."""
    first = {name: getattr(decoding, name) for name in _DECODING_FIELDS}
    return first | _later_fields(decoding, _DECODING_FIELDS)


def trial_text(trial: Trial) -> str:
    """Spell out `trial` for the digest of its plan."""
    values = trial._asdict()
    first = [values.pop(name) for name in _TRIAL_FIELDS]
    return str((*first, *(pair for pair in values.items() if pair[1] is not None)))


def _hashable(value: Any) -> object:
    """Turn a value into JSON data for a key. Any type that is not a dataclass is a TypeError."""
    return value.digest if isinstance(value, Medium) else asdict(value)


def _later_fields(record: object, first: tuple[str, ...]) -> dict[str, Any]:
    defaults = _later_defaults(type(record), first)  # type: ignore[arg-type]
    return {n: value for n, default in defaults if (value := getattr(record, n)) != default}


@cache
def _later_defaults(kind: type, first: tuple[str, ...]) -> list[tuple[str, object]]:
    return sorted(
        (each.name, each.default if each.default_factory is MISSING else each.default_factory())
        for each in fields(kind)
        if each.name not in first
    )
