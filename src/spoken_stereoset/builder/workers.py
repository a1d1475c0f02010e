"""Runs jobs in single-threaded processes, so that results are the same for any --workers."""

import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from threading import Thread
from typing import Any, TypeVar

from spoken_stereoset.errors import UserError, needs_extra

Result = TypeVar("Result")

_JOBS_WORTH_A_WORKER = 8  # starting one takes seconds
_IDLE_SECONDS = 30  # then a worker ends, and frees its models


def worker_count(jobs: int, bytes_each: int) -> int:
    """Return as many workers as the cores, the free memory and the number of jobs allow."""
    with needs_extra("tts", "Building"):
        import joblib
        import psutil

    room = psutil.virtual_memory().available // bytes_each
    return max(1, int(min(joblib.cpu_count(), room, jobs // _JOBS_WORTH_A_WORKER)))


def run_jobs(
    work: Callable[..., Result], arguments: Iterable[tuple[Any, ...]], workers: int
) -> Iterator[Result]:
    """Call `work` with each tuple of arguments, and yield the results in order."""
    with needs_extra("tts", "Building"):
        from joblib import Parallel, delayed, parallel_config

    with parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=_IDLE_SECONDS):
        pool = Parallel(workers, return_as="generator", initializer=_start, initargs=(os.getpid(),))
    try:
        yield from pool(delayed(_on_one_thread)(work, *each) for each in arguments)
    except BrokenExecutor as error:
        raise UserError(
            "A worker process died, perhaps because it ran out of memory. Finished clips are "
            "kept, so repeat the command with fewer --workers."
        ) from error


def stop_workers() -> None:
    """Stop the idle workers, to free the memory that their models use."""
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor(reuse=True).shutdown()


def _start(parent: int) -> None:
    from joblib.externals.loky import process_executor

    def end_with_parent() -> None:  # also when the parent is killed
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    # loky would mistake a newly loaded model for a memory leak, and restart the worker.
    process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")


def _on_one_thread(work: Callable[..., Result], *arguments: Any) -> Result:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return work(*arguments)
    finally:
        torch.set_num_threads(before)
