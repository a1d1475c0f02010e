"""Keeps many questions in flight, for servers and for the user's functions."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

ResultT = TypeVar("ResultT")


@contextmanager
def event_loop() -> Iterator[BlockingPortal]:
    """Run an event loop in a thread: Ctrl-C can cancel its tasks, and a notebook can use it."""
    with start_blocking_portal() as portal:
        try:
            yield portal
        finally:
            portal.call(portal.stop, True)


def as_finished(jobs: Iterator[Future[ResultT]], concurrency: int) -> Iterator[ResultT]:
    """Yield the results as they come. `jobs` must start each job only when it is asked for it."""
    pending: set[Future[ResultT]] = set()
    try:
        while True:
            # Twice the slots, so that each is refilled while the caller stores an answer.
            pending.update(islice(jobs, 2 * concurrency - len(pending)))
            if not pending:
                return
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            for future in sorted(done, key=lambda f: f.exception() is not None):
                yield future.result()
    finally:
        for future in pending:
            future.cancel()
