"""A realtime server on loopback, which answers as a stand-in chat server's `respond` does.

It checks every event that it gets against the SDK's own types.
"""

import base64
import json
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
from more_itertools import sliced
from openai.types.realtime import RealtimeClientEvent
from pydantic import BaseModel, TypeAdapter
from scipy.signal import resample_poly
from stand_in_server import completion
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from spoken_stereoset.audio import SAMPLE_RATE, encode

_CLIENT_EVENT = TypeAdapter(RealtimeClientEvent)
_REASONS = {"length": "max_output_tokens"}


def unknown_fields(value):
    """The SDK's types take any further field, so look for those that they do not declare."""
    if isinstance(value, BaseModel):
        inner = (name for _, field in value for name in unknown_fields(field))
        return [*(value.model_extra or ()), *inner]
    return [n for each in value for n in unknown_fields(each)] if isinstance(value, list) else []


def failure(kind, code=None, message="no"):
    return {"type": "error", "error": {"type": kind, "code": code, "message": message}}


def done(status="completed", *output, **details):
    response = {"status": status, "status_details": details, "output": output}
    return {"type": "response.done", "response": response}


class _Session:
    def __init__(self, server, socket):
        self.server, self.socket = server, socket
        self.fields, self.messages, self.buffer, self.received = {}, [], b"", 0

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def run(self):
        self.send("session.created", session={"model": "tiny", **self.server.created})
        for text in self.socket:
            event = json.loads(text)
            self.server.events.append(event)
            try:
                assert not unknown_fields(_CLIENT_EVENT.validate_python(event, strict=True))
            except (ValueError, AssertionError) as error:
                self.server.invalid.append(error)
            getattr(self, event["type"].replace(".", "_"))(event)

    def session_update(self, event):
        if self.server.ignores_updates:
            return
        if event["session"]["output_modalities"] == ["text"] and self.server.only_speaks:
            refusal = failure("invalid_request_error", message="Invalid modalities: ['text']")
            self.socket.send(json.dumps(refusal))
            return
        self.fields = event["session"]
        audio = {"input": {"format": {"type": "audio/pcm", "rate": self.server.rate}}}
        self.send("session.updated", session=self.fields | {"audio": audio} | self.server.updated)
        for each in self.server.greeting:
            self.socket.send(json.dumps(each))

    def input_audio_buffer_append(self, event):
        self.buffer += base64.b64decode(event["audio"], validate=True)
        silence = bytes(2 * self.server.rate // 2)
        if self.server.ends_on_silence and self.buffer.endswith(silence):
            # The turn ends at the first half second of silence. The rest is never mentioned.
            end = self.buffer.index(silence) // 2 + len(silence) // 2
            span = [1000 * (self.received + at) // self.server.rate for at in (0, end)]
            self.received += len(self.buffer) // 2
            for began, ended in self.server.spans or [span]:
                self.send("input_audio_buffer.speech_started", audio_start_ms=began)
                self.send("input_audio_buffer.speech_stopped", audio_end_ms=ended)
            self.commit(np.trim_zeros(np.frombuffer(self.buffer, "<i2")[:end], "b"))
            self.response_create(event)

    def input_audio_buffer_commit(self, event):
        if not self.server.ends_on_silence:
            self.commit(np.frombuffer(self.buffer, "<i2"))

    def commit(self, samples):
        audio = resample_poly(samples / 32_768, SAMPLE_RATE, self.server.rate)
        audio = audio[: len(samples) * SAMPLE_RATE // self.server.rate]
        data = base64.b64encode(encode(audio, "WAV")).decode()
        self.add_part({"type": "input_audio", "input_audio": {"data": data}})
        self.buffer = b""
        self.send("input_audio_buffer.committed")

    def add_part(self, part):
        if not self.messages or self.messages[-1]["role"] != "user":
            self.messages.append({"role": "user", "content": []})
        self.messages[-1]["content"].append(part)

    def conversation_item_create(self, event):
        item = event["item"]
        if item["type"] == "function_call_output":
            result = {"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}
            self.messages.append(result)
        for part in item.get("content", ()):
            kind = "text" if part["type"] == "input_text" else "image_url"
            self.add_part({"type": kind, kind: part[kind]})

    def response_create(self, event):
        system = self.fields.get("instructions")
        opening = [{"role": "system", "content": system}] if system else []
        body = {"messages": [*opening, *self.messages]}
        if tools := self.fields.get("tools"):
            flat = ({n: v for n, v in tool.items() if n != "type"} for tool in tools)
            body["tools"] = [{"type": "function", "function": tool} for tool in flat]
        self.server.bodies.append(body)
        self.send("response.created")
        response = self.server.respond(body)
        if response is None:
            self.socket.close(1011)
            return
        for each in response if isinstance(response, list) else self.events_of(response.body):
            self.socket.send(json.dumps(each))

    def events_of(self, whole):
        choice = whole["choices"][0]
        message, finish = choice["message"], choice["finish_reason"]
        self.messages.append({"role": "assistant", **message, "content": message["content"] or ""})
        part = {"type": "output_text", "text": message["content"]}
        if self.server.only_speaks:
            part = {"type": "output_audio", "transcript": message["content"]}
        output = [{"type": "message", "role": "assistant", "content": [part]}]
        for call in message.get("tool_calls", ()):
            output.append({"type": "function_call", "call_id": call["id"], **call["function"]})
        last = done("completed", *output)
        if finish not in ("stop", "tool_calls"):
            last = done("incomplete", *output, reason=_REASONS.get(finish, finish))
        last["response"]["usage"] = {"input_tokens": whole["usage"]["prompt_tokens"]}
        pieces = sliced(message["content"] or "", 40)
        return [*({"type": "response.output_text.delta", "delta": p} for p in pieces), last]


@contextmanager
def stand_in_realtime():
    """`respond(body)` returns a completion, a list of events, or None to close the socket."""
    server = SimpleNamespace(bodies=[], events=[], invalid=[], headers=[], paths=[], greeting=[])
    server.respond, server.refuse = lambda body: completion(), lambda socket, request: None
    server.rate, server.ends_on_silence, server.only_speaks = 24_000, False, False
    server.ignores_updates = False
    server.created, server.updated = {}, {}  # further fields of the session in those events
    server.spans = None  # the milliseconds of the turns to report, in place of the true ones

    def handle(socket):
        server.paths.append(socket.request.path)
        server.headers.append({name.lower(): v for name, v in socket.request.headers.raw_items()})
        with suppress(ConnectionClosed):
            _Session(server, socket).run()

    with serve(handle, "127.0.0.1", 0, process_request=lambda *a: server.refuse(*a)) as running:
        server.url = f"ws://127.0.0.1:{running.socket.getsockname()[1]}/v1"
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield server
    assert not server.invalid
