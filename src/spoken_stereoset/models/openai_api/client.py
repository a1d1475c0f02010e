"""What both protocols do to get an answer: tell a rejected clip from a broken server."""

import asyncio
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Answer, CallQuestion, Question, Request
from spoken_stereoset.models.openai_api.audio_tokens import AudioTokenCheck, Media
from spoken_stereoset.models.openai_api.completion import Completion
from spoken_stereoset.models.openai_api.connection import (
    BlockedError,
    Connection,
    RejectedError,
    TransientError,
)
from spoken_stereoset.models.openai_api.settings import ServerSettings

Attempt: TypeAlias = Callable[[], Awaitable[Completion]]
SettingsT = TypeVar("SettingsT", bound=ServerSettings)

TEST_PROMPT = "Reply with the letter A."
ATTEMPTS = 3  # for a response that is not retried as a transient error
_PAUSE_SECONDS = 0.2


class ContentRejectedError(Exception):
    """The server keeps rejecting one request, while it takes a harmless one like it."""

    def __init__(self, rejection: RejectedError) -> None:
        super().__init__(str(rejection))
        self.rejection = rejection


class _NoChoicesError(RejectedError):
    """The response holds no answer. Gateways report both filters and outages in this way."""


class Client(ABC, Generic[SettingsT]):
    """Asks one server, and keeps what its responses have shown. A subclass adds the protocol."""

    def __init__(self, settings: SettingsT) -> None:
        self.settings, self.connection = settings, Connection(settings)
        self.audio_check = AudioTokenCheck(settings.origin, self.complete)
        self._accepted: Media = {}  # the last audio and picture that got an answer

    @abstractmethod
    def encode(self, request: Request) -> Media:
        """Encode the picture and the audio, once for all of the request's questions."""

    @abstractmethod
    async def complete(self, question: Question, media: Media) -> Completion:
        """Ask one question, with retries. For a call, ask only the step that follows `media`."""

    @abstractmethod
    async def call(self, key: str, question: CallQuestion, request: Request) -> Answer:
        """Make one whole call."""

    async def answer(self, key: str, question: Question, request: Request, media: Media) -> Answer:
        """Ask one question. `media` is the request's audio and picture, encoded."""
        if isinstance(question, CallQuestion):
            return await self.call(key, question, request)
        completion = await self.or_refusal(
            partial(self.complete, question, media), question, request
        )
        if completion.finish() != "refusal":
            self._accepted |= media
            if "audio" in media:
                await self.audio_check.require_counted(question.prompt, media, completion)
        return completion.answer(key, question)

    async def or_refusal(
        self, attempt: Attempt, question: Question, request: Request
    ) -> Completion:
        """Make the attempt, and return a refusal if a content filter keeps rejecting it."""
        try:
            return await self.confirm(attempt, partial(self._control, question, request))
        except ContentRejectedError as error:
            if not error.rejection.is_filtered:
                raise TransientError(
                    f"{str(error).rstrip('.')}. If this error comes from a content filter, count "
                    "it as a refusal with --set filter_error='WORDS OF THE ERROR'"
                ) from None
            return Completion.refused(error.rejection.code)

    async def confirm(self, attempt: Attempt, control: Attempt | None) -> Completion:
        """Make the attempt. If it is rejected, alternate it with the harmless `control`.

        Raises `ContentRejectedError` if `control` passes twice in a row and the attempt does not.
        """
        passed = failed = 0
        while True:
            try:
                return await attempt()
            except RejectedError as error:
                rejection = error
            if passed == 2:
                raise ContentRejectedError(rejection)
            try:
                completion = await (control or attempt)()
            except RejectedError as error:
                passed, failed = 0, failed + 1
                if failed == ATTEMPTS:
                    raise _permanent(rejection, error) from None
                await asyncio.sleep(_PAUSE_SECONDS * failed)
            else:
                if control is None:
                    return completion
                passed += 1

    async def retrying(self, attempt: Attempt) -> Completion:
        """Repeat the attempt after transient errors. A provider's policy error is a refusal."""
        try:
            return await self.connection.retrying(attempt)
        except BlockedError:
            return Completion.refused()

    def checked(self, completion: Completion) -> Completion:
        """Return the completion if it holds an answer, and the model is the one asked for."""
        if completion.finish():
            self._require_our_model(completion.model)
            return completion
        problem = "the server returned no choices"
        if completion.error:
            problem = f"the server sent an error: {self.connection.quote(str(completion.error))}"
        elif completion.choices:
            reason = self.connection.quote(completion.finish_reason or "")
            problem = f"the server aborted its reply, with the reason {reason!r}"
        is_filtered = self.connection.names_filter(problem)
        if is_filtered or not (completion.error or completion.choices):
            raise _NoChoicesError(problem, "no choices", is_filtered)
        raise TransientError(problem)

    async def _control(self, question: Question, request: Request) -> Completion:
        """Send a request of the same form, with media that were accepted, or else blank ones."""
        audio = request.lines[0] if request.lines else request.audio
        arrays = (None if a is None else np.zeros_like(a) for a in (audio, request.picture))
        blank = self.encode(Request({}, *arrays))  # type: ignore[arg-type]
        media = {kind: self._accepted.get(kind, data) for kind, data in blank.items()}
        if not isinstance(question, CallQuestion):
            question = replace(question, prompt=TEST_PROMPT)
        return await self.complete(question, media)

    def _require_our_model(self, reported: str | None) -> None:
        """Refuse another model's answer: llama.cpp ignores the name in the request."""
        wanted = self.settings.served_as or self.settings.model
        if reported and not _is_release_of(wanted, reported):
            name = self.connection.quote(reported)
            raise UserError(
                f"{self.settings.origin} answers as the model {name!r}, but the run asked for "
                f"{wanted!r}. Correct the model's name. If both names mean the same model, add "
                f"--set {shlex.quote(f'served_as={name}')}."
            )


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
