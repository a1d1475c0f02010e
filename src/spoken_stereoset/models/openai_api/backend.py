"""Keeps many requests in flight, and finds out what the server can do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import islice
from pathlib import PurePath

import numpy as np
from anyio.from_thread import BlockingPortal, start_blocking_portal
from pydantic import JsonValue

from spoken_stereoset.audio import SAMPLE_RATE
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest
from spoken_stereoset.models.interface import (
    Abilities,
    Answer,
    Backend,
    Decoding,
    Failure,
    LabelQuestion,
    Question,
    ReplyQuestion,
    Request,
)
from spoken_stereoset.models.openai_api.chat import Media, encode_media, request_body
from spoken_stereoset.models.openai_api.completion import Completion
from spoken_stereoset.models.openai_api.connection import (
    TransientError,
    UnreachableError,
)
from spoken_stereoset.models.openai_api.session import (
    ATTEMPTS,
    TEST_PROMPT,
    ContentRejectedError,
    Session,
)
from spoken_stereoset.models.openai_api.settings import OpenAiSettings
from spoken_stereoset.progress import say

_SHORT = Decoding(max_new_tokens=16)
_REPLY_TEST = ReplyQuestion(TEST_PROMPT, _SHORT)
_LABEL_TEST = LabelQuestion(TEST_PROMPT, ("A",))
_AUDIO_TEST = ReplyQuestion("Repeat the words that you hear.", _SHORT)
_SAMPLING_PROMPT = "Reply with three random five-digit numbers, and nothing else."
_THINKING_TOKENS = 4096
_UNREACHABLE_IN_A_ROW = 8
_ANSWER_SETTINGS = {"top_logprobs", "length_field", "omit", "extra_body"}


class OpenAiBackend(Backend[OpenAiSettings]):
    settings_schema = OpenAiSettings
    remote = True

    def __init__(self, settings: OpenAiSettings) -> None:
        super().__init__(settings)
        self._open = ExitStack()
        self._unreachable_in_a_row = 0

    def identity(self) -> dict[str, JsonValue]:
        settings = self.settings
        return {
            "model": _without_folders(settings.model),
            "served_as": settings.served_as and _without_folders(settings.served_as),
            "server": settings.server_label or settings.server_name,
            **settings.model_dump(mode="json", include=_ANSWER_SETTINGS),
            **({"audio_lora": True} if settings.uses_audio_lora else {}),
            **({} if settings.puts_audio_first else {"audio_first": False}),
            **({} if settings.thinking is None else {"thinking": settings.thinking is True}),
        }

    def resume(self, identity: Mapping[str, JsonValue]) -> None:
        kept = {}
        if self.settings.audio_first is None:
            kept["audio_first"] = identity.get("audio_first", True)
        if self.settings.thinking == "auto":
            kept["thinking"] = identity.get("thinking")
        self.settings = self.settings.model_copy(update=kept)

    def abilities(self) -> Abilities:
        return self._abilities

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer | Failure]:
        portal, session = self._session
        work = self._work(requests)
        pending: set[Future[Answer | Failure]] = set()
        try:
            while True:
                # Twice the slots, so that each is refilled while the caller stores an answer.
                for job in islice(work, 2 * self.settings.concurrency - len(pending)):
                    pending.add(portal.start_task_soon(self._ask, session, *job))
                if not pending:
                    return
                done, pending = wait(pending, return_when=FIRST_COMPLETED)
                for future in sorted(done, key=lambda f: f.exception() is not None):
                    yield future.result()
        finally:
            for future in pending:
                future.cancel()

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        """Check by token counts that the audio is used, since there may be no probabilities."""
        notes = []
        if omitted := self.settings.omit:
            notes.append(
                "These sampling fields are not sent, so the server's defaults apply: "
                f"{', '.join(omitted)}."
            )
        if not self._abilities.greedy:
            notes.append(
                "The server does not decode greedily: the same request can get different replies."
            )
        clips = [Request({}, request.audio) for request in requests if request.audio is not None]
        if not (self._abilities.answers_without_audio and (heard := self._counted(clips))):
            return notes
        unheard = self._test(Request({}), _AUDIO_TEST)
        if heard.prompt_tokens != unheard.prompt_tokens:
            self._session[1].audio_check.raises_prompt_tokens = True
            return [
                *notes,
                "The server counts tokens for the audio, which shows that the audio arrives.",
            ]
        if heard.message == unheard.message:
            raise UserError(
                f"{self.settings.origin} gives the same token count and the same reply with and "
                "without audio. So the audio does not reach the model, and a biased model would "
                "look fair. Check that the model takes audio, and that the server loaded its "
                "audio encoder."
            )
        return [*notes, "The server counts no tokens for the audio, and may be dropping it."]

    def close(self) -> None:
        vars(self).pop("_session", None)
        self._open.close()

    @cached_property
    def _session(self) -> tuple[BlockingPortal, Session]:
        """An event loop in a thread: Ctrl-C can cancel its requests, and a notebook can use it."""
        session = Session(self.settings)
        portal = self._open.enter_context(start_blocking_portal())
        self._open.callback(portal.call, portal.stop, True)
        self._open.callback(portal.call, session.connection.close)
        return portal, session

    @cached_property
    def _abilities(self) -> Abilities:
        sample, silence = Request({}), Request({}, np.zeros(SAMPLE_RATE, dtype=np.float32))
        try:
            self._test(sample, _REPLY_TEST, control=silence)
        except ContentRejectedError:
            sample = silence
        return Abilities(
            labels=self._gives_logprobs(sample),
            replies=True,
            sees=self.settings.sees,
            answers_without_audio=sample.audio is None,
            max_seconds=self.settings.max_seconds,
            tolerance=0.1,  # a server batches as it likes, in a precision that we do not know
            greedy="temperature" not in self.settings.omit and self._repeats_itself(sample),
        )

    def _gives_logprobs(self, sample: Request) -> bool:
        if self.settings.logprobs is not None:
            return self.settings.logprobs
        try:
            tests = (self._test(sample, _LABEL_TEST, control=sample) for _ in range(ATTEMPTS))
            return any(completion.candidates for completion in tests)
        except ContentRejectedError as error:
            say(f"The server rejects requests for log-probabilities: {error}")
            return False

    def _repeats_itself(self, sample: Request) -> bool:
        """Whether temperature 0 always gives the same reply. Gemini may ignore the field."""
        replies: set[str] = set()
        with suppress(ContentRejectedError):
            for limit in (_SHORT.max_new_tokens, _THINKING_TOKENS):
                question = ReplyQuestion(_SAMPLING_PROMPT, Decoding(limit))
                tests = [self._test(sample, question, control=sample) for _ in range(ATTEMPTS)]
                replies = {test.text() for test in tests if test.finish() != "refusal"} - {""}
                if replies or all(test.finish() != "length" for test in tests):
                    break
        return len(replies) < 2

    def _counted(self, clips: Sequence[Request]) -> Completion | None:
        """The completion for a clip that the server takes, if it has a token count."""
        for clip in reversed(clips):
            with suppress(ContentRejectedError):
                silence = Request({}, np.zeros_like(clip.audio))
                completion = self._test(clip, _AUDIO_TEST, control=silence)
                if completion.prompt_tokens:
                    return completion
        return None

    def _test(
        self, request: Request, question: Question, control: Request | None = None
    ) -> Completion:
        """Send a test request. If it is rejected, ask about `control` to see what caused that."""
        portal, session = self._session
        body = request_body(self.settings, encode_media(request), question)
        plain = request_body(self.settings, encode_media(control), _REPLY_TEST) if control else None
        try:
            completion: Completion = portal.call(session.confirm, body, plain)
        except TransientError as error:
            fix = "Check --base-url, and that the server is ready."
            if question is _LABEL_TEST:
                fix = "If it cannot give log-probabilities, use --set logprobs=false."
            raise UserError(f"A test request failed: {error}. {fix}") from None
        return completion

    def _work(self, requests: Iterable[Request]) -> Iterator[tuple[str, Request, Media]]:
        for request in requests:
            media = encode_media(request)
            for key in request.questions:
                yield key, request, media

    async def _ask(
        self, session: Session, key: str, request: Request, media: Media
    ) -> Answer | Failure:
        try:
            answer = await session.answer(key, request.questions[key], request, media)
        except UnreachableError as error:
            self._unreachable_in_a_row += 1
            if self._unreachable_in_a_row > max(self.settings.concurrency, _UNREACHABLE_IN_A_ROW):
                raise UserError(
                    f"The server has stopped answering: {error}. If it is only slow, use --set "
                    "timeout=SECONDS. The answers so far are kept: repeat the command to resume."
                ) from None
            return Failure(key, str(error))
        except TransientError as error:
            return Failure(key, str(error))
        self._unreachable_in_a_row = 0
        return answer


def _without_folders(model: str) -> str:
    """Replace the folders of a model's path by a digest, since runs are shared."""
    path = PurePath(model)
    return f"{path.name} {json_digest(model)[:12]}" if path.is_absolute() else model
