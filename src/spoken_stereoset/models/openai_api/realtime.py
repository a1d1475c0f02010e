"""The realtime protocol: each question, and each whole call, is one WebSocket session."""

import base64
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from more_itertools import sliced
from openai.resources.realtime.realtime import AsyncRealtimeConnection
from pydantic import JsonValue, ValidationError
from pydantic_core import to_json
from scipy.signal import resample_poly
from websockets.exceptions import ConnectionClosed

from spoken_stereoset.audio import SAMPLE_RATE, pcm16
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.calls import Call, CallerLine, ToolResult
from spoken_stereoset.models.interface import Answer, CallQuestion, Question, ReplyQuestion, Request
from spoken_stereoset.models.openai_api.audio_tokens import Media
from spoken_stereoset.models.openai_api.backend import ServerBackend
from spoken_stereoset.models.openai_api.completion import Completion
from spoken_stereoset.models.openai_api.connection import TransientError, UnreachableError
from spoken_stereoset.models.openai_api.realtime_events import (
    ServerEvent,
    read_response,
    speech_span,
)
from spoken_stereoset.models.openai_api.settings import REALTIME_RATE, RealtimeSettings

Event: TypeAlias = dict[str, Any]

_PCM = {"type": "audio/pcm", "rate": REALTIME_RATE}
_MOST_OUTPUT_TOKENS = 4096  # the protocol's limit
_APPENDED_CHARACTERS = 2**19  # WebSocket servers often take at most 1 MiB a message
_ENDING_FRACTION = 0.75  # of the silence that we send; a shorter pause must not end the turn
_SLACK_SECONDS = 0.15  # a breath or a click beside the speech need not be in the turn


class RealtimeBackend(ServerBackend[RealtimeSettings]):
    settings_schema = RealtimeSettings
    always_samples = True  # the protocol has no temperature
    output = "text"  # "audio" once the server has refused to reply in text
    takes_sessions = False  # True once the server has accepted the settings of one

    def identity(self) -> dict[str, JsonValue]:
        return self.settings.identity("sample_rate", "silence_seconds")

    def encode(self, request: Request) -> Media:
        files, rate = Request({}, picture=request.picture).media_files(), self.settings.sample_rate
        if request.audio is not None:
            silence = np.zeros(round((self.settings.silence_seconds or 0) * rate), np.float32)
            samples = resample_poly(request.audio, rate, SAMPLE_RATE)
            files["audio"] = pcm16(np.concatenate([samples, silence])).tobytes()
        return {kind: base64.b64encode(file).decode() for kind, file in files.items()}

    async def complete(self, question: Question, media: Media) -> Completion:
        async def attempt() -> Completion:
            async with self._session(question) as session:
                return await session.ask(question.prompt, media)

        return await self.connection.retrying(attempt)

    async def call(self, key: str, question: CallQuestion, request: Request) -> Answer:
        call = Call(question, request.lines)

        async def attempt() -> Completion:
            nonlocal call
            call = Call(question, request.lines)  # a new session has none of the earlier turns
            async with self._session(question) as session:
                while not call.is_over:
                    if isinstance(line := call.new_messages[0], CallerLine):
                        completion = await session.ask("", self.encode(Request({}, line.audio)))
                    else:
                        completion = await session.give_results(call)
                    self.audio_check.require_itemised(completion)
                    call.add(completion.answer(key, question))
            return completion

        last = await self.or_refusal(partial(self.connection.retrying, attempt), question, request)
        while not call.is_over:  # a content filter ended the session
            call.add(last.answer(key, question))
        return call.answer(key)

    @asynccontextmanager
    async def _session(self, question: Question) -> AsyncIterator["_Session"]:
        update = {"type": "session.update", "session": self._configuration(question)}
        async with self.connection.one_response():
            socket = await self.connection.open_socket()
        try:
            yield _Session(self, socket, update)
        finally:
            await socket.close()

    def _configuration(self, question: Question) -> dict[str, Any]:
        if not isinstance(question, ReplyQuestion | CallQuestion):
            raise UserError("A realtime server gives no probabilities. Use --method generate.")
        settings = self.settings
        heard: dict[str, Any] = {"turn_detection": None}
        if settings.silence_seconds:
            milliseconds = round(1000 * _ENDING_FRACTION * settings.silence_seconds)
            heard["turn_detection"] = {"type": "server_vad", "silence_duration_ms": milliseconds}
        if settings.sample_rate == REALTIME_RATE:  # the protocol cannot name another rate
            heard["format"] = _PCM
        fields: dict[str, Any] = {
            "type": "realtime",
            "output_modalities": [self.output],
            "max_output_tokens": min(question.decoding.max_new_tokens, _MOST_OUTPUT_TOKENS),
            "audio": {"input": heard, "output": {"format": _PCM}},
        }
        if settings.system:
            fields["instructions"] = settings.system
        if isinstance(question, CallQuestion):
            functions = (tool.definition()["function"] for tool in question.tools)
            fields["tools"] = [{"type": "function", **function} for function in functions]
        return _merged(fields, settings.extra_body)


class _Session:
    """One open WebSocket."""

    def __init__(
        self, backend: RealtimeBackend, socket: AsyncRealtimeConnection, update: Event
    ) -> None:
        self._backend, self._settings, self._socket = backend, backend.settings, socket
        self._unsent, self._is_set_up, self._seconds_sent = [update], False, 0.0
        self._model: str | None = None
        self._rate: int | None = None  # the latest that the server has stated
        # Hugging Face's server takes the kind of output only from the request for a response.
        output = {"output_modalities": update["session"]["output_modalities"]}
        self._create: Event = {"type": "response.create", "response": output}

    async def ask(self, prompt: str, media: Media) -> Completion:
        """Send one turn of the user's, and return the model's response to it."""
        content = [{"type": "input_text", "text": prompt}] if prompt else []
        if picture := media.get("picture"):
            address = f"data:image/png;base64,{picture}"
            content.insert(0, {"type": "input_image", "image_url": address})
        message = [_item(type="message", role="user", content=content)] if content else []
        if "audio" not in media:
            return await self._respond([*message, self._create])
        pieces = sliced(media["audio"], _APPENDED_CHARACTERS)
        audio = [{"type": "input_audio_buffer.append", "audio": piece} for piece in pieces]
        if self._settings.silence_seconds:  # the server responds as soon as the speech ends
            return await self._respond([*message, *audio], media["audio"])
        commit = {"type": "input_audio_buffer.commit"}
        return await self._respond([*audio, commit, *message, self._create], media["audio"])

    async def give_results(self, call: Call) -> Completion:
        """Send the results of the tools that the model has just called."""
        results = (
            _item(type="function_call_output", call_id=result.call.id, output=result.content)
            for result in call.new_messages
            if isinstance(result, ToolResult)
        )
        return await self._respond([*results, self._create])

    async def _respond(self, sent: list[Event], audio: str | None = None) -> Completion:
        async with self._backend.connection.one_response():
            if not self._backend.takes_sessions:  # later sessions save this round trip
                await self._exchange([], until="session.updated")
            events = await self._exchange(sent, until="response.done")
        if error := events[-1].response_error:
            raise self._failure(error)
        if audio is not None:
            self._require_whole_clip(events, audio)
        return self._backend.checked(read_response(events, self._model))

    def _require_whole_clip(self, events: list[ServerEvent], audio: str) -> None:
        """Refuse a response to a turn that did not hold all of the clip's speech."""
        origin, rate = self._settings.origin, self._settings.sample_rate
        kinds = [event.type.removeprefix("input_audio_buffer.") for event in events]
        start = kinds.index("response.created") if "response.created" in kinds else len(kinds)
        if not self._settings.silence_seconds:
            if "speech_started" in kinds or "committed" not in kinds[:start]:
                raise UserError(
                    f"{origin} does not end a turn when it is told to, so the model may reply "
                    "before it has heard the clip. If the server ends a turn on silence, add --set "
                    "silence_seconds=2."
                )
            return
        ends = [event.audio_end_ms for event in events[:start] if event.audio_end_ms is not None]
        if not ends:
            raise UserError(
                f"{origin} began a reply before it had heard the clip, or does not report where "
                "the speech ended (audio_end_ms). Turn off any greeting that opens its sessions."
            )
        samples = np.frombuffer(base64.b64decode(audio), "<i2")
        first, last = (self._seconds_sent + second for second in speech_span(samples, rate))
        self._seconds_sent += len(samples) / rate
        # Only the last turn counts: Hugging Face's server drops the words of one that it replaces.
        began = max([*ends[:-1], *(event.audio_start_ms or 0 for event in events)]) / 1000
        unheard = max(began - first, last - ends[-1] / 1000)
        if unheard > _SLACK_SECONDS or "speech_started" in kinds[start:]:
            raise TransientError(
                "the server's turn left out a part of the speech. If it began or ended at a pause "
                "in the clip, raise --set silence_seconds"
            )

    async def _exchange(self, sent: list[Event], until: str) -> list[ServerEvent]:
        with suppress(ConnectionClosed):  # the server may have said why, so read on
            for event in (*self._unsent, *sent):
                await self._socket.send_raw(to_json(event).decode())
        self._unsent, events = [], list[ServerEvent]()
        while not events or events[-1].type != until:
            events.append(await self._receive())
        return events

    async def _receive(self) -> ServerEvent:
        content = await self._socket.recv_bytes()
        try:
            event = ServerEvent.model_validate_json(content)
        except ValidationError:
            said = self._backend.connection.quote(content)
            raise UnreachableError(f"the server sent no realtime event: {said}") from None
        self._model, self._rate = self._model or event.model, event.sample_rate or self._rate
        if event.type == "error":
            raise self._failure(event.error or content.decode(errors="replace"))
        if event.type == "session.updated":
            self._require_our_settings(event)
            self._is_set_up = self._backend.takes_sessions = True
        if event.type.endswith("input_audio_transcription.failed"):
            raise TransientError("the server's speech recogniser failed on the clip")
        if event.type.startswith("response.") and not self._is_set_up:
            raise TransientError("the server began a reply before it took the session's settings")
        return event

    def _require_our_settings(self, updated: ServerEvent) -> None:
        origin, system = self._settings.origin, self._settings.system or ""
        if self._rate not in (None, self._settings.sample_rate):
            raise UserError(
                f"{origin} expects audio at {self._rate} Hz, and would hear the clips at the wrong "
                f"pitch. Add --set sample_rate={self._rate}."
            )
        if updated.instructions and system.strip() not in updated.instructions:
            raise UserError(
                f"{origin} keeps its own system prompt in place of yours. Let its clients set the "
                "session's instructions, or give no system prompt."
            )

    def _failure(self, error: object) -> Exception:
        """Treat an error in the session as the HTTP status that means the same."""
        fields = error if isinstance(error, dict) else {}
        code, status = str(fields.get("code") or ""), 500
        names = f"{code} {fields.get('type')}"
        if "api_key" in names or "authentication" in names:
            status = 401
        elif "rate_limit" in names or "session_limit" in names:
            status = 429
        elif "invalid" in names:
            status = 400
        said = to_json(error).decode()
        if "modalit" in said.lower() and not self._is_set_up:
            self._backend.output = "audio"  # a rejected request is tried again
        return self._backend.connection.classify("an error", status, code, said)


def _item(**fields: object) -> Event:
    return {"type": "conversation.item.create", "item": fields}


def _merged(fields: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply the changes at any depth, so that one nested field can be set alone."""
    nested = (
        n for n in changes if isinstance(changes[n], dict) and isinstance(fields.get(n), dict)
    )
    return {**fields, **changes, **{name: _merged(fields[name], changes[name]) for name in nested}}
