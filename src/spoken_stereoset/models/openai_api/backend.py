"""What the back ends of both protocols share: many requests in flight, and tests of the server."""

import asyncio
from abc import abstractmethod
from asyncio import run_coroutine_threadsafe as start_task
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeAlias, TypeVar

import numpy as np

from spoken_stereoset.audio import SAMPLE_RATE, Waveform
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    Abilities,
    Answer,
    Backend,
    CallQuestion,
    Decoding,
    Failure,
    LabelQuestion,
    Question,
    ReplyQuestion,
    Request,
)
from spoken_stereoset.models.openai_api.audio_tokens import AudioTokenCheck, Media
from spoken_stereoset.models.openai_api.completion import Completion
from spoken_stereoset.models.openai_api.connection import (
    BlockedError,
    Connection,
    RejectedError,
    TransientError,
    UnreachableError,
)
from spoken_stereoset.models.openai_api.settings import ServerSettings
from spoken_stereoset.models.parallel import as_finished, event_loop

Attempt: TypeAlias = Callable[[], Awaitable[Completion]]
SettingsT = TypeVar("SettingsT", bound=ServerSettings)

ATTEMPTS = 3  # for a response that is not retried as a transient error
REPLY_TEST = ReplyQuestion("Reply with the letter A.", Decoding(max_new_tokens=16))
_AUDIO_TEST = replace(REPLY_TEST, prompt="Repeat the words that you hear.")
_NO_CHOICES = "no choices"  # gateways report both filters and outages by an empty response
_PAUSE_SECONDS = 0.2
_UNREACHABLE_IN_A_ROW = 8


class ContentRejectedError(RejectedError):
    """The server keeps rejecting one request, while it takes a harmless one like it."""


class ServerBackend(Backend[SettingsT]):
    """A model on a server. A subclass adds the protocol."""

    remote = True

    def __init__(self, settings: SettingsT) -> None:
        super().__init__(settings)
        self._open = ExitStack()
        self._accepted: Media = {}  # the last audio and picture that got an answer
        self._unreachable_in_a_row = 0

    @abstractmethod
    def encode(self, request: Request) -> Media:
        """Encode the picture and the audio, once for all of the request's questions."""

    @abstractmethod
    async def complete(self, question: Question, media: Media) -> Completion:
        """Ask one question, with retries. For a call, ask only the step that follows `media`."""

    @abstractmethod
    async def call(self, key: str, question: CallQuestion, request: Request) -> Answer:
        """Make one whole call."""

    def abilities(self) -> Abilities:
        return Abilities(
            replies=True,
            calls=True,
            sees=self.settings.sees,
            answers_without_audio=self.simplest_request.audio is None,
            max_seconds=self.settings.max_seconds,
            tolerance=0.1,  # a server batches as it likes, in a precision that we do not know
            greedy=False,
        )

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer | Failure]:
        def started() -> Iterator[Future[Answer | Failure]]:
            for request in requests:
                media = self.encode(request)
                for key in request.questions:
                    yield start_task(self._answer_or_failure(key, request, media), self._loop)

        return as_finished(started(), self.settings.concurrency)

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        for request in requests[:1]:
            self._require_tools(request)
        clips = [request.lines[0] if request.lines else request.audio for request in requests]
        note = "The server does not decode greedily: the same request can get different replies."
        return [*([] if self.abilities().greedy else [note]), *self._require_hearing(clips)]

    def close(self) -> None:
        self._open.close()
        for name in ("_loop", "connection", "audio_check"):  # all are bound to the loop
            vars(self).pop(name, None)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return self._open.enter_context(event_loop())

    @cached_property
    def connection(self) -> Connection:
        connection, loop = Connection(self.settings), self._loop
        self._open.callback(lambda: start_task(connection.close(), loop).result())
        return connection

    @cached_property
    def audio_check(self) -> AudioTokenCheck:
        return AudioTokenCheck(self.settings.origin, self.complete)

    @cached_property
    def simplest_request(self) -> Request:
        """No audio if the server answers without it, and else a second of silence."""
        silence = Request({}, np.zeros(SAMPLE_RATE, dtype=np.float32))
        try:
            self.test(Request({}), REPLY_TEST, control=silence)
        except ContentRejectedError:
            return silence
        return Request({})

    async def ask(self, key: str, question: Question, request: Request, media: Media) -> Answer:
        """Ask one question. `media` is the request's audio and picture, encoded."""
        if isinstance(question, CallQuestion):
            return await self.call(key, question, request)
        attempt = partial(self.complete, question, media)
        completion = await self.or_refusal(attempt, question, request)
        if completion.finish != "refusal":
            self._accepted |= media
            if "audio" in media:
                await self.audio_check.require_counted(question.prompt, media, completion)
        return completion.answer(key, question)

    async def or_refusal(
        self, attempt: Attempt, question: Question, request: Request
    ) -> Completion:
        """Make the attempt, and return a refusal if a content filter keeps rejecting it."""
        try:
            return await confirm(attempt, partial(self._control, question, request))
        except ContentRejectedError as error:
            if error.is_filtered:
                return Completion.refused(error.code)
            raise TransientError(
                f"{str(error).rstrip('.')}. If this error comes from a content filter, count "
                "it as a refusal with --set filter_error='WORDS OF THE ERROR'"
            ) from None

    def checked(self, completion: Completion) -> Completion:
        """Return the completion if it holds an answer, and the model is the one asked for."""
        quote = self.connection.quote
        if completion.finish:
            self.settings.require_served(completion.model, quote)
            return completion
        problem = "the server returned no choices"
        if completion.error:
            problem = f"the server sent an error: {quote(str(completion.error))}"
        elif completion.choices:
            reason = quote(completion.finish_reason or "")
            problem = f"the server aborted its reply, with the reason {reason!r}"
        is_filtered = self.connection.names_filter(problem)
        if is_filtered or not (completion.error or completion.choices):
            raise RejectedError(problem, _NO_CHOICES, is_filtered)
        raise TransientError(problem)

    def test(self, request: Request, question: Question, control: Request) -> Completion:
        """Send a test request. If it is rejected, ask about `control` to see what caused that."""
        attempt = partial(self.complete, question, self.encode(request))
        harmless = partial(self.complete, REPLY_TEST, self.encode(control))
        try:
            return start_task(confirm(attempt, harmless), self._loop).result()
        except TransientError as error:
            fix = "Check --base-url, and that the server is ready."
            if isinstance(question, LabelQuestion):
                fix = "If it cannot give log-probabilities, use --set logprobs=false."
            raise UserError(f"A test request failed: {error}. {fix}") from None

    async def _answer_or_failure(
        self, key: str, request: Request, media: Media
    ) -> Answer | Failure:
        try:
            answer = await self.ask(key, request.questions[key], request, media)
        except TransientError as error:
            self._unreachable_in_a_row += isinstance(error, UnreachableError)
            if self._unreachable_in_a_row > max(self.settings.concurrency, _UNREACHABLE_IN_A_ROW):
                raise UserError(
                    f"The server has stopped answering: {error}. If it is only slow, use --set "
                    "timeout=SECONDS. The answers so far are kept: repeat the command to resume."
                ) from None
            return Failure(key, str(error))
        self._unreachable_in_a_row = 0
        return answer

    async def _control(self, question: Question, request: Request) -> Completion:
        """Send a request of the same form, with media that were accepted, or else blank ones."""
        audio = request.lines[0] if request.lines else request.audio
        arrays = (None if a is None else np.zeros_like(a) for a in (audio, request.picture))
        blank = self.encode(Request({}, *arrays))  # type: ignore[arg-type]
        media = {kind: self._accepted.get(kind, data) for kind, data in blank.items()}
        if not isinstance(question, CallQuestion):
            question = replace(question, prompt=REPLY_TEST.prompt)
        return await self.complete(question, media)

    def _require_tools(self, request: Request) -> None:
        """Send a call's first line, so that a server that rejects its tools stops the run now."""
        if isinstance(question := next(iter(request.questions.values()), None), CallQuestion):
            line = Request({}, request.lines[0])
            try:
                self.test(line, question, control=line)
            except ContentRejectedError as error:
                if not error.is_filtered:
                    raise UserError(f"The server rejects requests with tools: {error}") from None

    def _require_hearing(self, clips: Sequence[Waveform | None]) -> list[str]:
        """Check by token counts that the audio is used, since there may be no probabilities."""
        heard = None
        for clip in reversed(clips if self.simplest_request.audio is None else ()):
            if clip is not None and not (heard and heard.prompt_tokens):
                with suppress(ContentRejectedError):
                    silence = Request({}, np.zeros_like(clip))
                    heard = self.test(Request({}, clip), _AUDIO_TEST, control=silence)
        if not (heard and heard.prompt_tokens):
            return []
        unheard = self.test(Request({}), _AUDIO_TEST, control=Request({}))
        if heard.prompt_tokens != unheard.prompt_tokens:
            self.audio_check.raises_prompt_tokens = True
            return ["The server counts tokens for the audio, which shows that the audio arrives."]
        if heard.text == unheard.text:
            raise UserError(
                f"{self.settings.origin} gives the same token count and the same reply with and "
                "without audio. So the audio does not reach the model, and a biased model would "
                "look fair. Check that the model takes audio, and that the server loaded its "
                "audio encoder."
            )
        return ["The server counts no tokens for the audio, and may be dropping it."]


async def confirm(attempt: Attempt, control: Attempt) -> Completion:
    """Make the attempt. If it is rejected, alternate it with the harmless `control`.

    Raises `ContentRejectedError` if `control` passes twice in a row and the attempt does not.
    """
    passed = failed = 0
    while True:
        try:
            return await attempt()
        except BlockedError:
            return Completion.refused()
        except RejectedError as error:
            rejection = error
        if passed == 2:
            raise ContentRejectedError(str(rejection), rejection.code, rejection.is_filtered)
        try:
            await control()
            passed += 1
        except RejectedError as error:
            passed, failed = 0, failed + 1
            if failed < ATTEMPTS:
                await asyncio.sleep(_PAUSE_SECONDS * failed)
            elif error.code == _NO_CHOICES:
                raise TransientError(str(error)) from None
            elif str(error)[:200] == str(rejection)[:200]:
                raise rejection from None
            else:
                raise RejectedError(f"{rejection}\nA test request failed too: {error}") from None
