"""Messages and progress bars. They go to standard error, and results to standard output."""

import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import NoReturn, TypeVar

from tqdm import tqdm

T = TypeVar("T")
_LOG_FILE_INTERVAL_SECONDS = 30
_QUIET_SECONDS = 5


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress_bar(label: str, total: int | None, unit: str) -> "tqdm[NoReturn]":
    """A bar with the time left. Use it as a context manager and call `update`."""
    interval = 0.2 if sys.stderr.isatty() else _LOG_FILE_INTERVAL_SECONDS
    return tqdm(desc=label, total=total, unit=f" {unit}", mininterval=interval, smoothing=0.05)


@contextmanager
def slow_step(label: str) -> Iterator[None]:
    """Show the time spent on a step that cannot be counted, once it has taken a few seconds."""
    done, start = Event(), time.monotonic()

    def show() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        with tqdm(desc=label, bar_format="{desc}", leave=False) as line:
            while not done.is_set():
                line.set_description_str(f"{label}: {time.monotonic() - start:.0f} s")
                done.wait(1 if sys.stderr.isatty() else _LOG_FILE_INTERVAL_SECONDS)

    (thread := Thread(target=show, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def tracked(label: str, things: Collection[T], unit: str) -> Iterator[T]:
    """Iterate under a progress bar."""
    with progress_bar(label, len(things), unit) as bar:
        for thing in things:
            yield thing
            bar.update()
