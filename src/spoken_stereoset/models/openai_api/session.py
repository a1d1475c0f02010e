"""Gets the answer to each question, and tells a rejected clip from a broken server."""

import asyncio
import re
import shlex
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    Answer,
    LabelQuestion,
    Question,
    Request,
)
from spoken_stereoset.models.openai_api.audio_tokens import AudioTokenCheck
from spoken_stereoset.models.openai_api.chat import Media, encode_media, request_body
from spoken_stereoset.models.openai_api.completion import Completion
from spoken_stereoset.models.openai_api.connection import (
    BlockedError,
    Connection,
    RejectedError,
    TransientError,
)
from spoken_stereoset.models.openai_api.settings import OpenAiSettings
from spoken_stereoset.progress import say

TEST_PROMPT = "Reply with the letter A."
ATTEMPTS = 3  # for a response that the client would not retry
_PAUSE_SECONDS = 0.2


class ContentRejectedError(Exception):
    """The server keeps rejecting one request, while it takes a harmless one like it."""

    def __init__(self, rejection: RejectedError) -> None:
        super().__init__(str(rejection))
        self.rejection = rejection


class _NoChoicesError(RejectedError):
    """The response holds no answer. Gateways report both filters and outages in this way."""


class Session:
    """One connection to a server, and what its responses have shown so far."""

    def __init__(self, settings: OpenAiSettings) -> None:
        self.settings, self.connection = settings, Connection(settings)
        self.audio_check = AudioTokenCheck(settings, self.complete)
        self._label_tokens = LabelTokens(settings, self.connection)
        self._accepted: Media = {}  # the last audio and picture that got an answer

    async def answer(self, key: str, question: Question, request: Request, media: Media) -> Answer:
        """Ask one question. `media` is the request's audio and picture, encoded."""
        audio = self.settings.extra_body.get("audio")
        is_pcm = isinstance(audio, dict) and audio.get("format") == "pcm16"
        try:
            completion = await self._completion(question, request, media)
        except ContentRejectedError as error:
            if not error.rejection.is_filtered:
                raise TransientError(
                    f"{str(error).rstrip('.')}. If this error comes from a content filter, count "
                    "it as a refusal with --set filter_error='WORDS OF THE ERROR'"
                ) from None
            refusal = Completion.refused().answer(key, question, is_pcm)
            return replace(refusal, details={"rejected": error.rejection.code})
        answer = completion.answer(key, question, is_pcm)
        if answer.finish == "refusal":
            return answer
        self._accepted |= media
        if "audio" in media:
            await self.audio_check.require_counted(question.prompt, media, completion)
        if isinstance(question, LabelQuestion) and self.settings.logprob_token_ids:
            return await self._with_missing_labels(answer, question, media)
        return answer

    async def confirm(self, body: dict[str, Any], control: dict[str, Any] | None) -> Completion:
        """Send `body`. If it is rejected, alternate it with the harmless request `control`.

        Raises `ContentRejectedError` if `control` passes twice in a row while `body` is rejected.
        """
        passed = failed = 0
        while True:
            try:
                return await self.complete(body)
            except RejectedError as error:
                rejection = error
            if passed == 2:
                raise ContentRejectedError(rejection)
            try:
                completion = await self.complete(control or body)
            except RejectedError as error:
                passed, failed = 0, failed + 1
                if failed == ATTEMPTS:
                    raise _permanent(rejection, error) from None
                await asyncio.sleep(_PAUSE_SECONDS * failed)
            else:
                if control is None:
                    return completion
                passed += 1

    async def complete(self, body: dict[str, Any]) -> Completion:
        """Send `body` until a whole completion comes back."""
        for _ in range(ATTEMPTS):
            try:
                content = await self.connection.post("/chat/completions", body)
                completion = Completion.model_validate_json(content)
            except BlockedError:
                return Completion.refused()
            except ValidationError:
                problem = f"the response is not a chat completion: {self._quote(content)}"
                continue
            if completion.finish():
                return self._from_our_model(completion, body)
            problem = "the server returned no choices"
            if completion.error:
                problem = f"the server sent an error: {self._quote(content)}"
            elif completion.choices:
                reason = self.connection.quote(completion.finish_reason or "")
                problem = f"the server aborted its reply (finish_reason {reason!r})"
            is_filtered = self.connection.names_filter(problem)
            if is_filtered or not (completion.error or completion.choices):
                raise _NoChoicesError(problem, "no choices", is_filtered)
        raise TransientError(problem)

    async def _completion(self, question: Question, request: Request, media: Media) -> Completion:
        body = request_body(self.settings, media, question)
        for _ in range(ATTEMPTS):
            try:
                completion = await self.complete(body)
            except RejectedError:
                completion = await self.confirm(body, self._control(question, request))
            if not isinstance(question, LabelQuestion) or completion.finish() == "refusal":
                return completion
            if completion.candidates or not completion.text():
                return completion
        raise TransientError("the server gave no log-probabilities")

    def _control(self, question: Question, request: Request) -> dict[str, Any]:
        """A request of the same form, with media that were accepted, or else blank ones."""
        audio = None if request.audio is None else np.zeros_like(request.audio)
        picture = None if request.picture is None else np.zeros_like(request.picture)
        blank = encode_media(Request({}, audio, picture))
        media = {kind: self._accepted.get(kind, data) for kind, data in blank.items()}
        return request_body(self.settings, media, replace(question, prompt=TEST_PROMPT))

    async def _with_missing_labels(
        self, answer: Answer, question: LabelQuestion, media: Media
    ) -> Answer:
        """Ask vLLM by token id for the labels that were not among its top tokens."""
        found = dict(zip(question.labels, answer.probabilities or (), strict=True))
        missing = [label for label, probability in found.items() if probability is None]
        if not (ids := [i for label in missing for i in await self._label_tokens.ids(label)]):
            return answer
        body = request_body(self.settings, media, question) | {"logprob_token_ids": ids}
        completion = await self.confirm(body, None)
        found |= {label: completion.probability(label) for label in missing}
        return replace(answer, probabilities=list(found.values()))

    def _from_our_model(self, completion: Completion, body: dict[str, Any]) -> Completion:
        """Refuse another model's answer: llama.cpp ignores the name in the request."""
        settings, reported = self.settings, completion.model
        if has_audio_url(body):
            return require_audio_lora(completion, settings)
        wanted = settings.served_as or settings.model
        if reported and not _is_release_of(wanted, reported):
            name = self.connection.quote(reported)
            raise UserError(
                f"{settings.origin} answers as the model {name!r}, but the run asked for "
                f"{wanted!r}. Correct the model's name. If both names mean the same model, add "
                f"--set {shlex.quote(f'served_as={name}')}."
            )
        return completion

    def _quote(self, content: bytes) -> str:
        return self.connection.quote(content.decode(errors="replace"))


def _permanent(first: RejectedError, second: RejectedError) -> Exception:
    if isinstance(second, _NoChoicesError):
        return TransientError(str(second))
    if first.code == second.code and str(first)[:200] == str(second)[:200]:
        return first
    return RejectedError(f"{first}\nA test request failed too: {second}", second.code, False)


def _is_release_of(wanted: str, reported: str) -> bool:
    """Whether the names differ only by a date, revision, quantisation or extension."""
    stem, served = (
        name.partition("@")[0].rstrip("/").rpartition("/")[2] for name in (wanted, reported)
    )
    suffix = r"(?:[-._:](?:\d{2,8}|i?q\d\w*|b?f\d\d|gguf|latest))*"
    return bool(re.fullmatch(re.escape(stem) + suffix, served, re.IGNORECASE))


class _Tokenized(BaseModel):
    tokens: list[int]


class LabelTokens:
    """Looks up each label's token ids at the server, once."""

    def __init__(self, settings: OpenAiSettings, connection: Connection) -> None:
        self._url = f"{settings.base_url.rstrip('/').removesuffix('/v1')}/tokenize"
        self._fields = {"model": settings.model, "add_special_tokens": False}
        self._connection, self._lock = connection, asyncio.Lock()
        self._known: dict[str, list[int]] = {}

    async def ids(self, label: str) -> list[int]:
        """The single tokens that spell the label, with and without a space before it."""
        async with self._lock:
            if label not in self._known:
                try:
                    spellings = [await self._tokenize(text) for text in (label, f" {label}")]
                except (RejectedError, TransientError, ValidationError):
                    spellings = []  # a gateway may pass on only the paths under /v1
                    say(
                        f"The server gives no token id for {label!r}, so this letter has no "
                        "probability when it is outside the top tokens."
                    )
                self._known[label] = sorted({ids[0] for ids in spellings if len(ids) == 1})
        return self._known[label]

    async def _tokenize(self, text: str) -> list[int]:
        content = await self._connection.post(self._url, self._fields | {"prompt": text})
        return _Tokenized.model_validate_json(content).tokens


def has_audio_url(body: dict[str, Any]) -> bool:
    """Whether the request has the part that switches a default audio adapter on."""
    content = body["messages"][-1]["content"]
    return isinstance(content, list) and any("audio_url" in part for part in content)


def require_audio_lora(completion: Completion, settings: OpenAiSettings) -> Completion:
    """Refuse an answer made without the adapter. With it, vLLM reports the adapter's name."""
    if completion.model != "audio":
        raise UserError(
            f"{settings.origin} answers without the model's audio adapter. Start vLLM with "
            """--enable-lora --default-mm-loras '{"audio": "ADAPTER"}'. """
            "If the adapter is merged into the weights, use --set audio_lora=false."
        )
    return completion.model_copy(update={"model": None})
