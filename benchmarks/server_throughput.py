"""How close `openai:` and `realtime:` come to the rate that a server allows. About a minute.

A loopback server in another process takes 200 ms a response. With 32 at a time, the ideal is 160
a second. The time runs from the first trial's arrival at the server to the end of `evaluate`,
so it holds the reading of clips, their encoding, the rechecks and the storing of answers.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import re
import socket
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))

from factories import make_dataset
from websockets.asyncio.server import serve

from spoken_stereoset.api import evaluate

LATENCY_SECONDS = 0.2
CONCURRENCY = 32
TARGET = 0.9
ITEMS, VOICES_A_GROUP, CLIP_SECONDS = 96, 3, 3.0  # 3,456 trials, on clips as long as the release's


def chat_response(request: bytes) -> bytes:
    """As long as a real one: 20 candidates. The figures follow the request, for the pre-flight."""
    first = -0.3 - hash(request) % 1000 / 5000
    top = [{"token": "A", "logprob": first, "bytes": [65]}]
    top += [{"token": chr(66 + n), "logprob": -3.0 - n, "bytes": [66 + n]} for n in range(19)]
    choice = {
        "message": {"content": "A"},
        "finish_reason": "length",
        "logprobs": {"content": [{**top[0], "top_logprobs": top}]},
    }
    body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": len(request)}}).encode()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


async def serve_chat(listener: socket.socket, think) -> None:
    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                request = await reader.readexactly(int(re.search(rb"(?i)length: (\d+)", head)[1]))
                await think()
                writer.write(chat_response(request))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    await (await asyncio.start_server(handle, sock=listener, limit=2**20)).serve_forever()


async def serve_realtime(listener: socket.socket, think) -> None:
    """Its replies vary, as a real one's do, so that the rechecks ask all of their repeats."""

    async def handle(session) -> None:
        async def send(kind: str, **fields) -> None:
            await session.send(json.dumps({"type": kind, **fields}))

        await send("session.created")
        tokens = 0
        async for event in session:
            kind, tokens = event[:50].split('"')[3], tokens + len(event)
            if kind == "session.update":
                await send("session.updated")
            elif kind == "input_audio_buffer.commit":
                await send("input_audio_buffer.committed")
            elif kind == "response.create":
                await send("response.created")
                await think()
                text = f"A. {time.time_ns() // 1000 % 99}"
                await send("response.output_text.delta", delta=text)
                output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
                done = {"status": "completed", "output": output, "usage": {"input_tokens": tokens}}
                await send("response.done", response=done)

    await (await serve(handle, sock=listener, compression=None)).serve_forever()


PROTOCOLS = {"openai": ("http", serve_chat), "realtime": ("ws", serve_realtime)}


def run_server(backend: str, listener: socket.socket, run: Path, first_trial) -> None:
    async def think() -> None:
        # The folder is made between the pre-flight and the first trial.
        if not first_trial.value and run.exists():
            first_trial.value = time.time()
        await asyncio.sleep(LATENCY_SECONDS)

    asyncio.run(PROTOCOLS[backend][1](listener, think))


def measure(backend: str, dataset: Path, out: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        first_trial = multiprocessing.Value("d")
        arguments = (backend, listener, out, first_trial)
        server = multiprocessing.Process(target=run_server, args=arguments, daemon=True)
        server.start()
        address = f"{PROTOCOLS[backend][0]}://127.0.0.1:{listener.getsockname()[1]}/v1"
        options = {"base_url": address, "settings": {"concurrency": CONCURRENCY}}
        work = time.process_time()
        run = evaluate(dataset, f"{backend}:stand-in", out, conditions=["voice"], **options)
        seconds, work = time.time() - first_trial.value, time.process_time() - work
        server.kill()
    trials, ideal = len(run.answers()), CONCURRENCY / LATENCY_SECONDS
    share = trials / seconds / ideal
    print(
        f"{backend}: {trials:,} trials at {trials / seconds:.1f} a second, of an ideal {ideal:.0f}"
    )
    print(f"  Processor time: {1000 * work / trials:.1f} ms a trial, start-up included")
    print(f"  Load average: {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores")
    verdict = "met" if share >= TARGET else "missed"
    print(f"  {share:.1%} of the ideal; target {TARGET:.0%}: {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PROTOCOLS)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as name:
        dataset = make_dataset(Path(name, "dataset"), ITEMS, VOICES_A_GROUP, seconds=CLIP_SECONDS)
        for backend in [only] if only else PROTOCOLS:
            measure(backend, dataset.folder, Path(name, backend))


if __name__ == "__main__":
    main()
