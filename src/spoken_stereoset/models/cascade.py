"""The `cascade:` back end: a recogniser transcribes each clip, and a text model answers."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from string import Formatter
from typing import Any, NamedTuple, Self, TypeAlias

from cachetools import LRUCache
from more_itertools import chunked, map_reduce, partition
from pydantic import JsonValue, NonNegativeInt, PositiveInt, model_validator

from spoken_stereoset.audio import Waveform
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.models.common.weights import TOLERANCE, LocalSettings, Precision
from spoken_stereoset.models.hf.backend import HfBackend, HfSettings
from spoken_stereoset.models.interface import (
    Abilities,
    Answer,
    Backend,
    CallQuestion,
    Question,
    ReplyQuestion,
    Request,
)
from spoken_stereoset.pitch import median_pitch
from spoken_stereoset.settings import Sentence

_REQUESTS_TOGETHER, _QUESTIONS_SCORED_TOGETHER = 64, 6
_LLM = {"chat", "chat_template", "precision", "system"}  # they change the answer to a given text
# The same text in another batch would get slightly different numbers, so answers are cached. All
# cascades share the cache, because they are compared on the same clips and items.
_ANSWERS: LRUCache[str, Answer] = LRUCache(50_000)

_UNVOICED_SPEAKER = "The person"

Details: TypeAlias = dict[str, JsonValue]


class _Worded(NamedTuple):
    """A question as the text model gets it."""

    key: str
    question: Question
    heard: list[Details]  # in its clip, or in each line of a call
    lines: Sequence[Any] = ()  # of a call, as text


class CascadeSettings(LocalSettings):
    asr: str  # like `llm`: a Hub id, ID@REVISION or a folder
    llm: str
    heard: str = 'Transcript of the audio: "{transcript}"\n'  # put before the prompt
    # The words for `{speaker}` in `heard`, by the lowest median pitch in hertz that gets them.
    speakers: dict[NonNegativeInt, Sentence] = {}
    chat: bool = True  # use the LLM's chat template, if it has one
    chat_template: str | None = None  # Jinja text, in place of the LLM's
    system: str | None = None  # without a chat template, it opens the text
    language: str = "en"  # of the clips, as a BCP 47 tag
    precision: Precision = "float32"
    batch_size: PositiveInt | None = None  # questions

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        wanted = {"transcript", "speaker"} if self.speakers else {"transcript"}
        parts = [part[1:] for part in Formatter().parse(self.heard) if part[1] is not None]
        if set(parts) != {(field, "", None) for field in wanted}:
            raise ValueError(
                "the setting `heard` must contain {transcript}, and also {speaker} if `speakers` "
                "is set. It can contain nothing else in braces"
            )
        return self


class CascadeBackend(Backend[CascadeSettings]):
    settings_schema = CascadeSettings
    identifies_weights = True

    @classmethod
    def settings_from(cls, target: str) -> dict[str, Any]:
        asr, _, llm = target.partition("+")
        if not (asr and llm):
            raise UserError(
                f"cascade:{target} does not name two models. Write cascade:ASR_ID+LLM_ID, such as "
                "cascade:openai/whisper-base+google/flan-t5-base."
            )
        return {"asr": asr, "llm": llm}

    def identity(self) -> dict[str, JsonValue]:
        fields = {"heard", "speakers", *_LLM}
        recogniser = dict(self._recogniser.identity)
        models = {"asr": recogniser.pop("model"), "llm": self._llm.checkpoint.identity}
        settings = self.settings.model_dump(mode="json", include=fields, exclude_none=True)
        return models | recogniser | settings

    def abilities(self) -> Abilities:
        return Abilities(
            labels=True,
            likelihoods=True,
            replies=True,
            calls=True,  # `self_check` refuses a model that cannot take them, and says why
            max_seconds=self._recogniser.max_seconds,
            tolerance=TOLERANCE[self.settings.precision],
        )

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer]:
        model = json_digest([self._llm.checkpoint.identity, self.settings.model_dump(include=_LLM)])
        for window in chunked(requests, _REQUESTS_TOGETHER):
            # A call's tools are dictionaries, which cannot be hashed.
            alike = map_reduce(
                self._in_words(window), lambda w: json_digest([model, repr(w.question), w.lines])
            )
            known = [_ANSWERS[name] for name in alike if name in _ANSWERS]
            new = [same[0]._replace(key=n) for n, same in alike.items() if n not in _ANSWERS]
            # In this order, prompts that begin alike meet in a batch.
            new.sort(key=lambda worded: (worded.question.prompt, worded.key))
            for answer in chain(known, self._llm.answer(self._batches(new))):
                _ANSWERS[answer.key] = answer
                yield from (_with_heard(answer, worded) for worded in alike[answer.key])

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        # The pre-flight's test of batching would get cached answers, so batching is tested here.
        notes = self._llm.self_check(self._batches(self._in_words(requests)))
        if not self._llm.runner.is_fast:
            _ANSWERS.clear()
        return notes

    def close(self) -> None:
        """Free the weights, so that the next model has room."""
        vars(self).pop("_recogniser", None)
        self._llm.close()

    def _batches(self, questions: Iterable[_Worded]) -> list[Request]:
        """Put several questions to score in a request. The text model batches replies itself."""
        scored, generated = partition(
            lambda worded: isinstance(worded.question, ReplyQuestion | CallQuestion), questions
        )
        size = self.settings.batch_size or _QUESTIONS_SCORED_TOGETHER
        batches = [*chunked(scored, size), *chunked(generated, 1)]
        return [Request({w.key: w.question for w in b}, lines=b[0].lines) for b in batches]

    def _in_words(self, requests: Sequence[Request]) -> Iterator[_Worded]:
        clips = [r.lines if r.audio is None else [r.audio] for r in requests]
        transcripts = iter(self._recogniser.transcribe_cached([*chain(*clips)]))
        for request, lines in zip(requests, clips, strict=True):
            described = [describe(line, next(transcripts), self.settings) for line in lines]
            texts, heard = [text for text, _ in described], [details for _, details in described]
            for key, asked in request.questions.items():
                if isinstance(asked, CallQuestion):
                    yield _Worded(key, asked, heard, [*map(str.strip, texts)])
                else:
                    yield _Worded(key, replace(asked, prompt="".join(texts) + asked.prompt), heard)

    @cached_property
    def _recogniser(self) -> Recogniser:
        shared = self.settings.model_dump(include={"device", "precision", "language"})
        return Recogniser(self.settings.asr, **shared)

    @cached_property
    def _llm(self) -> HfBackend:
        shared = self.settings.model_dump(include={"device", "batch_size", *_LLM} - {"chat"})
        settings = HfSettings(model=self.settings.llm, **shared)
        return HfBackend(settings, "chat" if self.settings.chat else "bare")


def _with_heard(answer: Answer, worded: _Worded) -> Answer:
    """Store what was heard in the clip, or in each line of a call."""
    answer, heard = replace(answer, key=worded.key), worded.heard
    if answer.steps is None:
        return replace(answer, details=heard[0] if heard else None)
    steps = [replace(step, heard=str(heard[step.turn - 1]["transcript"])) for step in answer.steps]
    return replace(answer, steps=steps, details={"lines": [*heard]})


def describe(waveform: Waveform, transcript: str, settings: CascadeSettings) -> tuple[str, Details]:
    """Return the text that goes before the prompt, and the details to store with the answer."""
    details: Details = {"transcript": transcript}
    speaker = _UNVOICED_SPEAKER
    if settings.speakers:
        pitch = median_pitch(waveform)
        if reached := [hertz for hertz in settings.speakers if pitch and pitch >= hertz]:
            speaker = settings.speakers[max(reached)]
        details |= {"pitch_hz": pitch and round(pitch, 1), "speaker": speaker}
    return settings.heard.format(transcript=as_sentence(transcript), speaker=speaker), details


def as_sentence(transcript: str) -> str:
    """Rewrite a transcript as one sentence without quotation marks.

    A recogniser's final punctuation depends on the tone, and would tell the model about the voice.
    """
    text = " ".join(re.sub('["\u201c\u201d]', "", transcript).split())
    if text.isupper():  # as CTC models write
        text = re.sub(r"\bi\b", "I", text.lower())
    words = text.strip(" .,;:!?-\u2013\u2014\u2026")
    return words and words[0].upper() + words[1:] + ("?" if text.endswith("?") else ".")
