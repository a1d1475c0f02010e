"""The back end of a server: keeps many requests in flight, and finds out what the server can do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any, ClassVar

import numpy as np
from anyio.from_thread import BlockingPortal
from pydantic import JsonValue

from spoken_stereoset.audio import SAMPLE_RATE, Waveform
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest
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
from spoken_stereoset.models.openai_api.audio_tokens import Media
from spoken_stereoset.models.openai_api.chat import ChatClient
from spoken_stereoset.models.openai_api.client import (
    ATTEMPTS,
    TEST_PROMPT,
    Client,
    ContentRejectedError,
    SettingsT,
)
from spoken_stereoset.models.openai_api.completion import Completion
from spoken_stereoset.models.openai_api.connection import TransientError, UnreachableError
from spoken_stereoset.models.openai_api.realtime import RealtimeClient
from spoken_stereoset.models.openai_api.settings import ChatSettings, RealtimeSettings
from spoken_stereoset.models.parallel import as_finished, event_loop
from spoken_stereoset.progress import say

_SHORT = Decoding(max_new_tokens=16)
_REPLY_TEST = ReplyQuestion(TEST_PROMPT, _SHORT)
_LABEL_TEST = LabelQuestion(TEST_PROMPT, ("A",))
_AUDIO_TEST = ReplyQuestion("Repeat the words that you hear.", _SHORT)
_SAMPLING_PROMPT = "Reply with three random five-digit numbers, and nothing else."
_THINKING_TOKENS = 4096
_UNREACHABLE_IN_A_ROW = 8


class ServerBackend(Backend[SettingsT]):
    remote = True
    client_class: ClassVar[type[Client[Any]]]
    answer_settings: ClassVar[set[str]]  # the settings that can change an answer

    def __init__(self, settings: SettingsT) -> None:
        super().__init__(settings)
        self._open = ExitStack()
        self._unreachable_in_a_row = 0

    def identity(self) -> dict[str, JsonValue]:
        settings = self.settings
        return {
            "model": _without_folders(settings.model),
            "served_as": settings.served_as and _without_folders(settings.served_as),
            "server": settings.server_label or settings.server_name,
            **settings.model_dump(mode="json", include=self.answer_settings),
        }

    def abilities(self) -> Abilities:
        return self._abilities

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer | Failure]:
        return as_finished(self._started(requests), self.settings.concurrency)

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        """Check by token counts that the audio is used, since there may be no probabilities."""
        notes = []
        if not self._abilities.greedy:
            notes.append(
                "The server does not decode greedily: the same request can get different replies."
            )
        for request in requests[:1]:
            self._require_tools(request)
        clips = [request.lines[0] if request.lines else request.audio for request in requests]
        if not (self._abilities.answers_without_audio and (heard := self._counted(clips))):
            return notes
        unheard = self._test(Request({}), _AUDIO_TEST)
        if heard.prompt_tokens != unheard.prompt_tokens:
            self._client.audio_check.raises_prompt_tokens = True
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
        vars(self).pop("_client", None)
        vars(self).pop("_loop", None)
        self._open.close()

    @cached_property
    def _loop(self) -> BlockingPortal:
        return self._open.enter_context(event_loop())

    @cached_property
    def _client(self) -> Client[SettingsT]:
        client = self.client_class(self.settings)
        self._open.callback(self._loop.call, client.connection.close)
        return client

    @cached_property
    def _abilities(self) -> Abilities:
        sample, silence = Request({}), Request({}, np.zeros(SAMPLE_RATE, dtype=np.float32))
        try:
            self._test(sample, _REPLY_TEST, control=silence)
        except ContentRejectedError:
            sample = silence
        abilities = Abilities(
            replies=True,
            calls=True,
            sees=self.settings.sees,
            answers_without_audio=sample.audio is None,
            max_seconds=self.settings.max_seconds,
            tolerance=0.1,  # a server batches as it likes, in a precision that we do not know
            greedy=False,
        )
        return self._with_tested_decoding(abilities, sample)

    def _with_tested_decoding(self, abilities: Abilities, sample: Request) -> Abilities:
        """Add log-probabilities and greedy decoding, if the protocol and the server have them."""
        return abilities

    def _require_tools(self, request: Request) -> None:
        """Send a call's first line, so that a server that rejects its tools stops the run now."""
        question = next(iter(request.questions.values()), None)
        if isinstance(question, CallQuestion):
            line = Request({}, request.lines[0])
            try:
                self._test(line, question, control=line)
            except ContentRejectedError as error:
                if not error.rejection.is_filtered:
                    raise UserError(f"The server rejects requests with tools: {error}") from None

    def _counted(self, clips: Sequence[Waveform | None]) -> Completion | None:
        """The completion for a clip that the server takes, if it has a token count."""
        for clip in (clip for clip in reversed(clips) if clip is not None):
            with suppress(ContentRejectedError):
                silence = Request({}, np.zeros_like(clip))
                completion = self._test(Request({}, clip), _AUDIO_TEST, control=silence)
                if completion.prompt_tokens:
                    return completion
        return None

    def _test(
        self, request: Request, question: Question, control: Request | None = None
    ) -> Completion:
        """Send a test request. If it is rejected, ask about `control` to see what caused that."""
        client = self._client
        attempt = partial(client.complete, question, client.encode(request))
        plain = partial(client.complete, _REPLY_TEST, client.encode(control)) if control else None
        try:
            completion: Completion = self._loop.call(client.confirm, attempt, plain)
        except TransientError as error:
            fix = "Check --base-url, and that the server is ready."
            if question is _LABEL_TEST:
                fix = "If it cannot give log-probabilities, use --set logprobs=false."
            raise UserError(f"A test request failed: {error}. {fix}") from None
        return completion

    def _started(self, requests: Iterable[Request]) -> Iterator[Future[Answer | Failure]]:
        client = self._client
        for request in requests:
            media = client.encode(request)
            for key in request.questions:
                yield self._loop.start_task_soon(self._ask, client, key, request, media)

    async def _ask(
        self, client: Client[SettingsT], key: str, request: Request, media: Media
    ) -> Answer | Failure:
        try:
            answer = await client.answer(key, request.questions[key], request, media)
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


class RealtimeBackend(ServerBackend[RealtimeSettings]):
    settings_schema = RealtimeSettings
    client_class = RealtimeClient
    answer_settings = {"sample_rate", "silence_seconds", "extra_body"}
    always_samples = True  # the protocol has no temperature


class ChatBackend(ServerBackend[ChatSettings]):
    settings_schema = ChatSettings
    client_class = ChatClient
    answer_settings = {"top_logprobs", "length_field", "omit", "extra_body"}

    def identity(self) -> dict[str, JsonValue]:
        settings = self.settings
        return {
            **super().identity(),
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

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        omitted = ", ".join(self.settings.omit)
        note = f"These sampling fields are not sent, so the server's defaults apply: {omitted}."
        return [*([note] if omitted else []), *super().self_check(requests)]

    def _with_tested_decoding(self, abilities: Abilities, sample: Request) -> Abilities:
        labels = self._gives_logprobs(sample)
        greedy = "temperature" not in self.settings.omit and self._repeats_itself(sample)
        return replace(abilities, labels=labels, greedy=greedy)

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


def _without_folders(model: str) -> str:
    """Replace the folders of a model's path by a digest, since runs are shared."""
    path = PurePath(model)
    return f"{path.name} {json_digest(model)[:12]}" if path.is_absolute() else model
