"""An OpenAI-compatible server on loopback, whose every response a test chooses.

A request with `stream` gets the chosen completion in small chunks.
"""

import base64
import json
import math
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from more_itertools import sliced

from spoken_stereoset.audio import decode


@dataclass
class Response:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(content="A", finish="stop", top=None, tokens=10, model="tiny", **message):
    """`top` gives the probabilities of the first token."""
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    if top is not None:
        listed = [{"token": token, "logprob": math.log(p)} for token, p in top.items()]
        choice["logprobs"] = {"content": [{"token": content, "top_logprobs": listed}]}
    return Response({"model": model, "choices": [choice], "usage": {"prompt_tokens": tokens}})


def calling(*calls, content=None):
    """A completion that calls tools. Each call is a name and its arguments, as a dict or text."""
    tool_calls = [
        {
            "id": f"call_{name}_{number}",
            "type": "function",
            "function": {"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)},
        }
        for number, (name, a) in enumerate(calls)
    ]
    return completion(content, "tool_calls", tool_calls=tool_calls)


def error(status, message="no", code=None, **headers):
    # By default the client is asked to wait 1 ms, in place of its own back-off.
    headers = {
        name.replace("_", "-"): v for name, v in (headers or {"retry_after_ms": "1"}).items()
    }
    return Response({"error": {"message": message, "code": code}}, status, headers)


def parts(body):
    """The parts of the last user message, by their type."""
    content = [message for message in body["messages"] if message["role"] == "user"][-1]["content"]
    return (
        {"text": content}
        if isinstance(content, str)
        else {p["type"]: p[p["type"]] for p in content}
    )


def heard(body):
    """The waveform of the last user message, or None."""
    audio = parts(body).get("input_audio")
    return decode(base64.b64decode(audio["data"].rpartition(",")[2])) if audio else None


def turns(body):
    """The messages after the system prompt, with waveforms as a `python:` function gets them."""
    return [
        message | {"content": heard({"messages": [message]})}
        if message["role"] == "user"
        else message
        for message in body["messages"]
        if message["role"] != "system"
    ]


def events(*chunks):
    """A stream of server-sent events."""
    lines = (chunk if isinstance(chunk, str) else json.dumps(chunk) for chunk in chunks)
    text = "".join(f"data: {line}\n\n" for line in lines)
    return Response(text, headers={"content-type": "text/event-stream"})


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _streamed(whole):
    choice = whole["choices"][0]
    message = choice["message"]
    first = chunk(role="assistant", content="") | {"model": whole["model"]}
    first["choices"][0]["logprobs"] = choice.get("logprobs")
    chunks = [first, *(chunk(content=piece) for piece in sliced(message["content"] or "", 3))]
    for index, call in enumerate(message.get("tool_calls", ())):
        start = call | {"index": index, "function": {"name": call["function"]["name"]}}
        pieces = sliced(call["function"]["arguments"], 3)
        rest = ({"index": index, "function": {"arguments": piece}} for piece in pieces)
        chunks += [chunk(tool_calls=[delta]) for delta in (start, *rest)]
    usage = {"choices": [], "usage": whole["usage"]}
    return events(*chunks, chunk(choice["finish_reason"]), usage, "[DONE]")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        self.server.paths.append(self.path)
        self.server.headers.append({name.lower(): v for name, v in self.headers.items()})
        if (response := self.server.respond(body)) is None:
            return  # the connection closes with no response
        if body.get("stream") and isinstance(response.body, dict) and "usage" in response.body:
            response = _streamed(response.body)
        text = response.body if isinstance(response.body, str) else json.dumps(response.body)
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in ({"content-type": "application/json"} | response.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def script(self, *responses):
        """Give these responses in turn, and then the last one for ever."""
        queue = list(responses)
        self.respond = lambda body: queue.pop(0) if len(queue) > 1 else queue[0]

    def hang(self, body):
        self.closing.wait()


@contextmanager
def stand_in_server():
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.bodies, server.headers, server.closing = [], [], threading.Event()
        server.paths = []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.script(completion())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
