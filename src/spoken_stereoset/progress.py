"""Messages and progress bars. They go to standard error, and results to standard output."""

import sys
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from threading import Event, Thread
from typing import NoReturn, TypeVar

from tqdm import tqdm

T = TypeVar("T")
_LOG_FILE_INTERVAL_SECONDS = 30
_QUIET_SECONDS = 5
_steps: list[str] = []  # the labels of those under way, the innermost last
_bars: list[str] = []
_status = ""  # what the terminal's last line shows


def say(message: str) -> None:
    _show_status("")
    tqdm.write(message, file=sys.stderr)


@contextmanager
def progress_bar(label: str, total: int | None, unit: str) -> Iterator["tqdm[NoReturn]"]:
    """Show a bar with the time left. Call its `update`."""
    interval = 0.2 if sys.stderr.isatty() else _LOG_FILE_INTERVAL_SECONDS
    _show_status("")
    bar = tqdm(desc=label, total=total, unit=f" {unit}", mininterval=interval, smoothing=0.05)
    with bar, _listed(label, _bars):
        yield bar


@contextmanager
def slow_step(label: str) -> Iterator[None]:
    """Show the time spent on a step that cannot be counted, once it has taken a few seconds.

    Steps nest: they share one line, which names the innermost and gives way to any bar.
    """
    with ExitStack() as stack:
        stack.enter_context(_listed(label, _steps))
        if len(_steps) == 1:
            done = Event()
            (timer := Thread(target=_show_time, args=[done], daemon=True)).start()
            stack.callback(timer.join)
            stack.callback(done.set)
        yield


@contextmanager
def _listed(label: str, labels: list[str]) -> Iterator[None]:
    labels.append(label)
    try:
        yield
    finally:
        labels.remove(label)


def _show_time(done: Event) -> None:
    start, pause = time.monotonic(), _QUIET_SECONDS
    while not done.wait(pause):
        pause = 1 if sys.stderr.isatty() else _LOG_FILE_INTERVAL_SECONDS
        for label in [] if _bars else _steps[-1:]:
            text = f"{label}: {time.monotonic() - start:.0f} s"
            (_show_status if sys.stderr.isatty() else say)(text)
    _show_status("")


def _show_status(text: str) -> None:
    """Replace the terminal's status line. The cursor goes back, so that a bar overwrites it."""
    global _status
    if text or _status:
        print(text.ljust(len(_status)), end="\r", file=sys.stderr, flush=True)
    _status = text


def tracked(label: str, things: Collection[T], unit: str) -> Iterator[T]:
    """Iterate under a progress bar."""
    with progress_bar(label, len(things), unit) as bar:
        for thing in things:
            yield thing
            bar.update()
