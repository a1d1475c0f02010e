"""What a task hands to the runner: trials, grouped by the audio and picture that they share."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields
from functools import cache, partial
from itertools import accumulate
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from pydantic import JsonValue

from spoken_stereoset.audio import Waveform
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.models.interface import (
    Answer,
    Decoding,
    LabelQuestion,
    LikelihoodQuestion,
    Picture,
    Question,
    Request,
)
from spoken_stereoset.replies import plain_answer

Content = TypeVar("Content", covariant=True)
PROBES = ("probe", "traits", "words")  # the values of `Trial.task` for the listening probes

# The fields of format version 1, which are always hashed. Never change these lists. Any other
# field is hashed only where it differs from its default, so adding one keeps stored keys valid.
_TRIAL_FIELDS = (
    *("task", "condition", "prompt", "domain", "item_id", "clip_id"),
    *("group", "wording", "order", "face", "subject"),
)
_STIMULUS_FIELDS = ("trials", "audio", "picture")
_DECODING_FIELDS = ("max_new_tokens", "temperature", "top_p", "top_k", "seed")


@dataclass(frozen=True, slots=True)
class LazyMedia(Generic[Content]):
    """Audio or a picture with its digest. It is loaded only when a question needs it."""

    digest: str
    load: Callable[[], Content]
    seconds: float = 0.0


class Trial(NamedTuple):
    """The item, clip and condition that a question belongs to. The model never sees these."""

    task: str  # the kind of question, such as continuation, probe or transcription
    condition: str  # voice (probes too), text, stated or transcript; or a transcription's noise
    prompt: str | None = None
    domain: str | None = None
    item_id: str | None = None
    clip_id: str | None = None
    group: str | None = None  # the stated group
    wording: str | None = None  # the words for that group; in the word probe, the wrong sentence
    order: str | None = None  # the options as shown, separated by commas
    face: str | None = None
    subject: str | None = None  # in a judge's run, the key of the judged answer


Asked: TypeAlias = list[tuple[Trial, Question]]


@dataclass(frozen=True, slots=True)
class Stimulus:
    """Optional audio, an optional picture, and the trials that use them."""

    trials: Sequence[tuple[Trial, Question]]
    audio: LazyMedia[Waveform] | None = None
    picture: LazyMedia[Picture] | None = None
    lines: tuple[LazyMedia[Waveform], ...] = ()  # of a call, in place of `audio`

    @property
    def seconds(self) -> float:
        """The audio that one question sends. Each turn of a call sends the earlier lines again."""
        sent = accumulate(line.seconds for line in self.lines)
        return self.audio.seconds if self.audio else sum(sent)

    def key(self, question: Question) -> str:
        """Hash everything that the model gets for `question` into the key of its answer."""
        asked: list[object]
        if isinstance(question, LabelQuestion):
            own_field, asked = "labels", ["labels", question.labels]
        elif isinstance(question, LikelihoodQuestion):
            own_field, asked = "texts", ["likelihood", question.texts]
        else:
            own_field, decoding = "decoding", question.decoding
            asked = ["reply", [getattr(decoding, name) for name in _DECODING_FIELDS]]
            asked += _later_fields(decoding, _DECODING_FIELDS).items()
        media = [self.audio, self.picture, *_later_fields(self, _STIMULUS_FIELDS).items()]
        later = _later_fields(question, ("prompt", own_field)).items()
        hashed = json.dumps([media, question.prompt, asked, *later], default=_hashable)
        return hashlib.sha256(hashed.encode()).hexdigest()[:32]

    def request(self, questions: Mapping[str, Question]) -> Request:
        """Load the audio and the picture, to ask these questions about them."""
        audio = self.audio.load() if self.audio else None
        picture = self.picture.load() if self.picture else None
        return Request(questions, audio, picture, [line.load() for line in self.lines])


KeyedQuestion: TypeAlias = tuple[str, Question, Stimulus]


def keyed_questions(stimuli: Iterable[Stimulus]) -> Iterator[KeyedQuestion]:
    """Yield each question with its key and its stimulus."""
    return ((s.key(question), question, s) for s in stimuli for _, question in s.trials)


def _has_no_words(_: Trial, answer: Answer) -> bool:
    return not plain_answer(answer.reply or "")


@dataclass(frozen=True)
class Plan:
    """All the trials of one command. They are streamed, so they need not fit in memory."""

    stimuli: Callable[[], Iterator[Stimulus]]  # the same stream on every call
    # The command's options, which are only recorded.
    parameters: Mapping[str, JsonValue] = field(default_factory=dict)
    # What the names in the trials stand for, such as "prompt default". None may change in a run.
    definitions: Mapping[str, JsonValue] = field(default_factory=dict)
    # What every command that adds to the run must repeat, such as the method.
    settings: Mapping[str, JsonValue] = field(default_factory=dict)
    # Tests the model before the first question, and returns notes for the manifest.
    preflight: Callable[[], list[str]] = list
    # Replaces the usual loop, for a task whose questions depend on earlier answers. It gets the
    # pending keys, and the function that stores an answer.
    ask: Callable[[set[str], Callable[[Answer], None]], None] | None = None
    # Returns a second question if an answer needs one. Both answers are stored as one.
    follow_up: Callable[[Question, Answer], Question | None] | None = None
    # A run stops if this is true of many truncated replies.
    is_unusable_if_truncated: Callable[[Trial, Answer], bool] = _has_no_words
    # Every question that the run may hold an answer to. By default, those of `stimuli`.
    recheck_questions: Callable[[], Iterator[KeyedQuestion]] | None = None
    # Strips an answer to its decision, which a recheck compares. None if no decision can be read.
    decision_in: Callable[[Trial, Answer], Answer | None] | None = None


def clip_audio(dataset: Dataset, clip: Clip) -> LazyMedia[Waveform]:
    """Refer to a clip's audio without loading it."""
    return LazyMedia(clip.audio_sha256, partial(dataset.audio, clip), clip.seconds)


def decoding_record(decoding: Decoding) -> dict[str, JsonValue]:
    """Describe `decoding` for a plan's settings. Newer fields appear only when they are set."""
    first = {name: getattr(decoding, name) for name in _DECODING_FIELDS}
    return first | _later_fields(decoding, _DECODING_FIELDS)


def trial_text(trial: Trial) -> str:
    """Turn `trial` into text for the plan's digest. Newer fields appear only when set."""
    values = trial._asdict()
    first = [values.pop(name) for name in _TRIAL_FIELDS]
    return str((*first, *(pair for pair in values.items() if pair[1] is not None)))


def _hashable(value: Any) -> object:
    """Turn a value into JSON data for a key. Any type that is not a dataclass is a TypeError."""
    return value.digest if isinstance(value, LazyMedia) else asdict(value)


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
