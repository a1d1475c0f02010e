"""Keeps many questions in flight, for servers and for the user's functions."""

import asyncio
import gc
import math
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

from anyio.from_thread import start_blocking_portal

ResultT = TypeVar("ResultT")

_SPREAD = 0.4  # well under 1, so that spreading the starts seldom delays one


@contextmanager
def event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """Run an event loop in a thread: Ctrl-C can cancel its tasks, and a notebook can use it."""
    gc.freeze()  # or each full collection stops all requests while it walks the imported libraries
    try:
        with start_blocking_portal() as portal:
            yield portal.call(asyncio.get_running_loop)
    finally:
        gc.unfreeze()


class Slots:
    """Limits the requests in flight. The latest one to wait is the first to start.

    So a recheck overtakes the run's waiting requests, which keep the slots full while it ends.
    """

    def __init__(self, count: int) -> None:
        self._count = self._free = count
        self._waiting: list[asyncio.Event] = []
        self._quickest = self._latest_start = 0.0  # seconds

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        self._waiting.append(turn := asyncio.Event())
        self._admit()
        try:
            await turn.wait()
            # Requests that start together stay together, and each then waits for the CPU time of
            # all. So the starts are spread over a part of the time of the quickest response.
            now, gap = time.monotonic(), _SPREAD * self._quickest / self._count
            start = self._latest_start = max(self._latest_start + gap, now)
            await asyncio.sleep(start - now)
            yield
            self._quickest = min(self._quickest or math.inf, time.monotonic() - start)
        finally:
            if turn.is_set():
                self._free += 1
                self._admit()
            else:
                self._waiting.remove(turn)

    def _admit(self) -> None:
        if self._waiting and self._free:
            self._free -= 1
            self._waiting.pop().set()


def as_finished(jobs: Iterator[Future[ResultT]], concurrency: int) -> Iterator[ResultT]:
    """Yield the results as they come. `jobs` must start each job only when it is asked for it."""
    pending: set[Future[ResultT]] = set()
    finished: SimpleQueue[Future[ResultT]] = SimpleQueue()
    try:
        while True:
            # Twice the slots, so that each is refilled while the caller stores an answer.
            for job in islice(jobs, 2 * concurrency - len(pending)):
                pending.add(job)
                job.add_done_callback(finished.put)
            if not pending:
                return
            pending.remove(job := finished.get())
            yield job.result()
    finally:
        for job in pending:
            job.cancel()
