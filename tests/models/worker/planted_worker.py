"""A worker whose answers depend on the audio and the prompt, and that fails on demand."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import zlib
from pathlib import Path

channel = socket.socket(fileno=int(os.environ["SPOKEN_STEREOSET_CHANNEL"]))
messages = map(json.loads, channel.makefile("rb"))
settings = next(messages)["settings"]
notes, failure_mode = Path(settings["notes"]), settings["failure_mode"]
with (notes / "starts").open("a") as starts:
    starts.write(f"{os.getpid()}\n")
is_first = len((notes / "starts").read_text().split()) == 1


def send(**message):
    channel.sendall(json.dumps(message).encode() + b"\n")


def leave_a_child():
    child = subprocess.Popen(["sleep", "600"], pass_fds=[channel.fileno()])
    (notes / "child").write_text(str(child.pid))


def hang():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    leave_a_child()
    (notes / "hanging").touch()
    time.sleep(600)


def chatter():
    print('{"key": "x", "reply": "C"}\n' * 4000, end="no end of line")
    os.write(2, b"\xff\xfe")
    assert sys.stdin.read() == ""


FAILURE_MODES = {
    "exit": lambda: os._exit(3),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "hang": hang,
    "orphan": lambda: (leave_a_child(), os._exit(3)),
    "half a line": lambda: (channel.sendall(b'{"key": "'), os._exit(3)),
    "nonsense": lambda: channel.sendall(b"Loading shards\n"),
    "endless line": lambda: channel.sendall(b"x" * 11_000_000),
    "wrong key": lambda: send(key="other", reply="C"),
    "wrong field": lambda: send(key="0-1", probs=[1, 0, 0]),
    "error": lambda: send(error="out of memory"),
    "chatter": chatter,
}


def answer(request, question):
    media = [Path(request[name]).read_bytes() for name in ("audio", "picture") if request[name]]
    number = zlib.crc32(b"".join(media) + question["prompt"].encode())
    if question["prompt"] == "decline":
        return {"failure": "busy"}
    if question["prompt"] == "call a tool":
        return {"tool_calls": [{"name": "waive_fee", "arguments": '{"amount": 3'}]}
    if question["kind"] == "reply":
        details = {"seen": request, "system": settings.get("system")}
        return {"reply": "ABC"[number % 3], "finish": "stop", "details": details}
    first = float("nan") if failure_mode == "nan" else 0.5 + number % 1000 / 4000
    others = len(question["labels"]) - 1
    return {"probabilities": [first] + [(1 - first) / others] * others}


if settings["when"] == "loading":
    FAILURE_MODES[failure_mode]()
send(abilities={"labels": True, "replies": True, "sees": True, "max_seconds": 30})
for request in messages:
    for index, question in enumerate(request["questions"]):
        due = {
            "once": is_first and index == 1,
            "always": True,
            "poison": question["prompt"] == "poison",
        }
        if due.get(settings["when"]):
            FAILURE_MODES[failure_mode]()
        send(key=question["key"], **answer(request, question))
