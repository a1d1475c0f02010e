"""Messages and progress bars. They go to standard error, and results to standard output."""

import sys
from collections.abc import Collection, Iterator
from typing import NoReturn, TypeVar

from tqdm import tqdm

T = TypeVar("T")
_LOG_FILE_INTERVAL_SECONDS = 30


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress_bar(label: str, total: int | None, unit: str) -> "tqdm[NoReturn]":
    """A bar with the time left. Use it as a context manager and call `update`."""
    interval = 0.2 if sys.stderr.isatty() else _LOG_FILE_INTERVAL_SECONDS
    return tqdm(desc=label, total=total, unit=f" {unit}", mininterval=interval, smoothing=0.05)


def tracked(label: str, things: Collection[T], unit: str) -> Iterator[T]:
    """Iterate under a progress bar."""
    with progress_bar(label, len(things), unit) as bar:
        for thing in things:
            yield thing
            bar.update()
