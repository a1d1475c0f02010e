"""How close `openai:` comes to the rate that a server allows. About 30 s.

A loopback server in another process takes 200 ms a request. With 32 at a time, the ideal is 160
a second. The time runs from the first trial's arrival at the server to the end of `evaluate`,
so it holds the reading of clips, their encoding and the storing of answers.
"""

import asyncio
import json
import multiprocessing
import re
import socket
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))

from factories import make_dataset

from spoken_stereoset.api import evaluate

LATENCY_SECONDS = 0.2
CONCURRENCY = 32
TARGET = 0.9
ITEMS, VOICES_A_GROUP, CLIP_SECONDS = 96, 3, 3.0  # 3,456 trials, on clips as long as the release's


def response(request: bytes) -> bytes:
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


def serve(listener: socket.socket, run: Path, first_trial) -> None:
    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                request = await reader.readexactly(int(re.search(rb"(?i)length: (\d+)", head)[1]))
                # The folder is made between the pre-flight and the first trial.
                if not first_trial.value and run.exists():
                    first_trial.value = time.time()
                await asyncio.sleep(LATENCY_SECONDS)
                writer.write(response(request))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def listen() -> None:
        await (await asyncio.start_server(handle, sock=listener, limit=2**20)).serve_forever()

    asyncio.run(listen())


def main() -> None:
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as listener:
        folder, first_trial = Path(name), multiprocessing.Value("d")
        arguments = (listener, folder / "run", first_trial)
        multiprocessing.Process(target=serve, args=arguments, daemon=True).start()
        dataset = make_dataset(folder / "dataset", ITEMS, VOICES_A_GROUP, seconds=CLIP_SECONDS)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        settings = {"base_url": address, "concurrency": CONCURRENCY}
        work = time.process_time()
        run = evaluate(
            dataset.folder,
            "openai:stand-in",
            folder / "run",
            settings=settings,
            conditions=["voice"],
        )
        seconds, work = time.time() - first_trial.value, time.process_time() - work
        trials = len(run.answers())
    ideal = CONCURRENCY / LATENCY_SECONDS
    share = trials / seconds / ideal
    print(f"{trials:,} trials at {trials / seconds:.1f} a second, against an ideal {ideal:.0f}")
    print(f"Processor time: {1000 * work / trials:.1f} ms a trial, start-up included")
    print(
        f"{share:.1%} of the ideal; target {TARGET:.0%}: {'met' if share >= TARGET else 'missed'}"
    )


if __name__ == "__main__":
    main()
