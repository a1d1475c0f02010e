"""The `cascade:` back end: a recogniser transcribes each clip, and a text model answers."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from string import Formatter
from typing import Any, Self, TypeAlias

from cachetools import LRUCache
from more_itertools import chunked
from pydantic import JsonValue, NonNegativeInt, PositiveInt, model_validator

from spoken_stereoset.audio import Waveform
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.models.common.weights import TOLERANCE, LocalSettings, Precision
from spoken_stereoset.models.hf.backend import HfBackend, HfSettings
from spoken_stereoset.models.interface import Abilities, Answer, Backend, Question, Request
from spoken_stereoset.pitch import median_pitch
from spoken_stereoset.settings import Sentence

_REQUESTS_TOGETHER = 16
_LLM = {"chat", "precision", "system"}  # the settings that change the answer to a given text
# The same text in another batch would get slightly different numbers, so answers are cached. All
# cascades share the cache, because they are compared on the same clips and items.
_ANSWERS: LRUCache[tuple[str, Question], Answer] = LRUCache(50_000)

_UNVOICED_SPEAKER = "The person"

Details: TypeAlias = dict[str, JsonValue]


class CascadeSettings(LocalSettings):
    asr: str  # like `llm`: a Hub id, ID@REVISION or a folder
    llm: str
    heard: str = 'Transcript of the audio: "{transcript}"\n'  # put before the prompt
    # The words for `{speaker}` in `heard`, by the lowest median pitch in hertz that gets them.
    speakers: dict[NonNegativeInt, Sentence] = {}
    chat: bool = True  # use the LLM's chat template, if it has one
    system: str | None = None  # without a chat template, it opens the text
    language: str = "en"  # of the clips, as a BCP 47 tag
    precision: Precision = "float32"
    batch_size: PositiveInt = 6  # questions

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
            max_seconds=self._recogniser.max_seconds,
            tolerance=TOLERANCE[self.settings.precision],
        )

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer]:
        for window in chunked(requests, _REQUESTS_TOGETHER):
            asked = list(self._in_words(window))
            answers = self._answers({question: None for _, question, _ in asked})
            for key, question, details in asked:
                yield replace(answers[question], key=key, details=details)

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        # The pre-flight's test of batching would get cached answers, so batching is tested here.
        batches = self._batches({key: question for key, question, _ in self._in_words(requests)})
        notes = self._llm.self_check(batches)
        if not self._llm.runner.is_fast:
            _ANSWERS.clear()
        return notes

    def close(self) -> None:
        """Free the weights, so that the next model has room."""
        vars(self).pop("_recogniser", None)
        self._llm.close()

    def _answers(self, questions: Collection[Question]) -> dict[Question, Answer]:
        model = json_digest([self._llm.checkpoint.identity, self.settings.model_dump(include=_LLM)])
        answers = {q: _ANSWERS[model, q] for q in questions if (model, q) in _ANSWERS}
        # In this order, prompts that begin alike meet in a batch.
        if new := sorted((q for q in questions if q not in answers), key=lambda q: q.prompt):
            batches = self._batches({str(index): q for index, q in enumerate(new)})
            for answer in self._llm.answer(batches):
                question = new[int(answer.key)]
                answers[question] = _ANSWERS[model, question] = answer
        return answers

    def _batches(self, questions: dict[str, Question]) -> list[Request]:
        return [Request(dict(w)) for w in chunked(questions.items(), self.settings.batch_size)]

    def _in_words(
        self, requests: Sequence[Request]
    ) -> Iterator[tuple[str, Question, Details | None]]:
        """Yield each question as the text model gets it."""
        clips = [request.audio for request in requests if request.audio is not None]
        transcripts = iter(self._recogniser.transcribe_cached(clips))
        for request in requests:
            opening, details = "", None
            if request.audio is not None:
                opening, details = describe(request.audio, next(transcripts), self.settings)
            for key, question in request.questions.items():
                yield key, replace(question, prompt=opening + question.prompt), details

    @cached_property
    def _recogniser(self) -> Recogniser:
        shared = self.settings.model_dump(include={"device", "precision", "language"})
        return Recogniser(self.settings.asr, **shared)

    @cached_property
    def _llm(self) -> HfBackend:
        """The text model. Its batch is one request, which `_batches` fills with questions."""
        shared = self.settings.model_dump(include={"device", "precision", "system"})
        settings = HfSettings(model=self.settings.llm, batch_size=1, **shared)
        return HfBackend(settings, "chat" if self.settings.chat else "bare")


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
