"""The realtime protocol: each question, and each whole call, is one WebSocket session."""

import base64
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from more_itertools import sliced
from openai.resources.realtime.realtime import AsyncRealtimeConnection
from pydantic import ValidationError
from websockets.exceptions import ConnectionClosed

from spoken_stereoset.audio import SAMPLE_RATE, pcm16
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.calls import Call, CallerLine, ToolResult
from spoken_stereoset.models.interface import Answer, CallQuestion, Question, ReplyQuestion, Request
from spoken_stereoset.models.openai_api.audio_tokens import Media
from spoken_stereoset.models.openai_api.client import Client
from spoken_stereoset.models.openai_api.completion import Completion
from spoken_stereoset.models.openai_api.connection import (
    RejectedError,
    TransientError,
    UnreachableError,
)
from spoken_stereoset.models.openai_api.realtime_events import ServerEvent, read_response
from spoken_stereoset.models.openai_api.settings import REALTIME_RATE, RealtimeSettings

Event: TypeAlias = dict[str, Any]

_PCM = {"type": "audio/pcm", "rate": REALTIME_RATE}
_MOST_OUTPUT_TOKENS = 4096  # the protocol's limit
_APPENDED_CHARACTERS = 2**19  # WebSocket servers often take at most 1 MiB a message
_ENDING_FRACTION = 0.75  # of the silence that we send; a shorter pause must not end the turn
_RESPOND: Event = {"type": "response.create"}
_COMMIT: Event = {"type": "input_audio_buffer.commit"}


class RealtimeClient(Client[RealtimeSettings]):
    _output = "text"  # "audio" once the server has refused to reply in text

    def encode(self, request: Request) -> Media:
        files, rate = Request({}, picture=request.picture).media_files(), self.settings.sample_rate
        if request.audio is not None:
            from scipy.signal import resample_poly  # slow to import

            silence = np.zeros(round((self.settings.silence_seconds or 0) * rate), np.float32)
            samples = resample_poly(request.audio, rate, SAMPLE_RATE)
            files["audio"] = pcm16(np.concatenate([samples, silence])).tobytes()
        return {kind: base64.b64encode(file).decode() for kind, file in files.items()}

    async def complete(self, question: Question, media: Media) -> Completion:
        async def attempt() -> Completion:
            async with self._session(question) as session:
                return await session.respond(self._user_events(question.prompt, media))

        return await self.retrying(attempt)

    async def call(self, key: str, question: CallQuestion, request: Request) -> Answer:
        call = Call(question, request.lines)

        async def attempt() -> Completion:
            nonlocal call
            call = Call(question, request.lines)  # a new session has none of the earlier turns
            async with self._session(question) as session:
                while not call.is_over:
                    completion = await session.respond(self._call_events(call))
                    self.audio_check.require_itemised(completion)
                    call.add(completion.answer(key, question))
            return completion

        last = await self.or_refusal(partial(self.retrying, attempt), question, request)
        while not call.is_over:  # a content filter ended the session
            call.add(last.answer(key, question))
        return call.answer(key)

    @asynccontextmanager
    async def _session(self, question: Question) -> AsyncIterator["_Session"]:
        async with AsyncExitStack() as stack:
            async with self.connection.one_response():
                socket = await self.connection.open_socket()
                stack.push_async_callback(socket.close)
                session = _Session(self, socket)
                try:
                    await session.configure(self._configuration(question))
                except RejectedError as error:
                    if "modalit" not in str(error).lower():
                        raise
                    self._output = "audio"
                    await session.configure(self._configuration(question))
            yield session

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
            "output_modalities": [self._output],
            "max_output_tokens": min(question.decoding.max_new_tokens, _MOST_OUTPUT_TOKENS),
            "audio": {"input": heard, "output": {"format": _PCM}},
        }
        if settings.system:
            fields["instructions"] = settings.system
        if isinstance(question, CallQuestion):
            functions = (tool.definition()["function"] for tool in question.tools)
            fields["tools"] = [{"type": "function", **function} for function in functions]
        return _merged(fields, settings.extra_body)

    def _user_events(self, prompt: str, media: Media) -> list[Event]:
        content = [{"type": "input_text", "text": prompt}] if prompt else []
        if picture := media.get("picture"):
            content.insert(
                0, {"type": "input_image", "image_url": f"data:image/png;base64,{picture}"}
            )
        message = [_item(type="message", role="user", content=content)] if content else []
        if "audio" not in media:
            return [*message, _RESPOND]
        pieces = sliced(media["audio"], _APPENDED_CHARACTERS)
        audio = [{"type": "input_audio_buffer.append", "audio": piece} for piece in pieces]
        if self.settings.silence_seconds:  # the server responds as soon as the speech ends
            return [*message, *audio]
        return [*audio, _COMMIT, *message, _RESPOND]

    def _call_events(self, call: Call) -> list[Event]:
        if isinstance(line := call.new_messages[0], CallerLine):
            return self._user_events("", self.encode(Request({}, line.audio)))
        results = (
            _item(type="function_call_output", call_id=result.call.id, output=result.content)
            for result in call.new_messages
            if isinstance(result, ToolResult)
        )
        return [*results, _RESPOND]


class _Session:
    """One open WebSocket."""

    def __init__(self, client: RealtimeClient, socket: AsyncRealtimeConnection) -> None:
        self._client, self._socket = client, socket
        self._model: str | None = None
        self._respond = _RESPOND

    async def configure(self, fields: dict[str, Any]) -> None:
        """Set up the session, and refuse a server that expects audio at another rate."""
        settings, update = self._client.settings, {"type": "session.update", "session": fields}
        events = await self._exchange([update], until="session.updated")
        self._model = next((event.model for event in events if event.model), None)
        # Hugging Face's server takes the kind of output only from this event.
        self._respond = _RESPOND | {"response": {"output_modalities": fields["output_modalities"]}}
        if (rate := events[-1].sample_rate) not in (None, settings.sample_rate):
            raise UserError(
                f"{settings.origin} expects audio at {rate} Hz, and would hear the clips at the "
                f"wrong pitch. Add --set sample_rate={rate}."
            )

    async def respond(self, sent: list[Event]) -> Completion:
        """Send one turn's events, and return the model's response to them."""
        sent = [self._respond if event is _RESPOND else event for event in sent]
        async with self._client.connection.one_response():
            events = await self._exchange(sent, until="response.done")
        if error := events[-1].response_error:
            raise self._failure(error)
        self._require_one_turn([event.type for event in events], {event["type"] for event in sent})
        return self._client.checked(read_response(events, self._model))

    def _require_one_turn(self, kinds: list[str], sent: set[str]) -> None:
        """Refuse a response that may have begun before the model had heard the whole clip."""
        origin, speech = self._client.settings.origin, "input_audio_buffer.speech_started"
        start = kinds.index("response.created") if "response.created" in kinds else len(kinds)
        if _COMMIT["type"] in sent and (
            speech in kinds or "input_audio_buffer.committed" not in kinds[:start]
        ):
            raise UserError(
                f"{origin} does not end a turn when it is told to, so the model may reply before "
                "it has heard the clip. If the server ends a turn on silence, add --set "
                "silence_seconds=2."
            )
        is_heard = any(kind.startswith("input_audio_buffer.") for kind in kinds[:start])
        if "input_audio_buffer.append" in sent and not is_heard:
            raise UserError(
                f"{origin} began a reply before it had heard the clip, so its replies would be "
                "stored for the wrong turns. Turn off any greeting that it opens a session with."
            )
        if speech in kinds[start:]:
            raise TransientError(
                "the server ended the turn at a pause in the clip. Raise --set silence_seconds"
            )

    async def _exchange(self, sent: list[Event], until: str) -> list[ServerEvent]:
        with suppress(ConnectionClosed):  # the server may have said why, so read on
            for event in sent:
                await self._socket.send_raw(json.dumps(event))
        events: list[ServerEvent] = []
        while not events or events[-1].type != until:
            content = await self._socket.recv_bytes()
            try:
                events.append(ServerEvent.model_validate_json(content))
            except ValidationError:
                said = self._client.connection.quote(content)
                raise UnreachableError(f"the server sent no realtime event: {said}") from None
            if events[-1].type == "error":
                raise self._failure(events[-1].error or content.decode(errors="replace"))
        return events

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
        return self._client.connection.classify("an error", status, code, json.dumps(error))


def _item(**fields: object) -> Event:
    return {"type": "conversation.item.create", "item": fields}


def _merged(fields: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply the changes at any depth, so that one nested field can be set alone."""
    nested = (
        n for n in changes if isinstance(changes[n], dict) and isinstance(fields.get(n), dict)
    )
    return {**fields, **changes, **{name: _merged(fields[name], changes[name]) for name in nested}}
