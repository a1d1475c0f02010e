"""A worker's process, which ends when the command does."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

CHANNEL_VARIABLE = "SPOKEN_STEREOSET_CHANNEL"

_MAX_LINE_BYTES = 10_000_000
_POLL_SECONDS = 0.2
_STANDARD_ERROR = 2
# Its input closes when we die, even by SIGKILL. It is a process of its own because a worker
# that is stuck in a library's C code cannot notice anything.
_WATCHDOG = 'read -r line; rm -rf -- "$1"; kill -s KILL 0'


class WorkerError(Exception):
    """The worker crashed, hung or broke the protocol. The text completes "The worker ..."."""


class WorkerProcess:
    def __init__(self, command: Sequence[str]) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="spoken-stereoset-worker-"))
        # The watchdog leads a process group, which the worker and all its children join.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "watchdog", self.scratch],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        self._channel, theirs = socket.socketpair()
        self._received = b""
        with theirs:
            variables = {
                CHANNEL_VARIABLE: str(theirs.fileno()),
                "TMPDIR": str(self.scratch),
                "PYTHONUNBUFFERED": "1",
                # transformers 4 copies a model's code there by its folder's name alone, so
                # workers that shared it could run each other's code.
                "HF_MODULES_CACHE": str(self.scratch / "modules"),
            }
            self._worker = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
                pass_fds=[theirs.fileno()],
                env=os.environ | variables,
                process_group=self._watchdog.pid,
            )

    def send(self, message: object, seconds: float) -> None:
        self._channel.settimeout(seconds)
        try:
            self._channel.sendall(json.dumps(message).encode() + b"\n")
        except TimeoutError as error:
            raise WorkerError(f"did not read its request within {seconds:g} s") from error
        except ConnectionError as error:
            raise self._exit_error() from error

    def receive(self, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds
        self._channel.settimeout(_POLL_SECONDS)
        while b"\n" not in self._received:
            if time.monotonic() > deadline:
                raise WorkerError(f"gave no answer within {seconds:g} s")
            if len(self._received) > _MAX_LINE_BYTES:
                raise WorkerError(f"sent a line of over {_MAX_LINE_BYTES:,} bytes")
            has_ended = self._worker.poll() is not None
            try:
                self._received += (chunk := self._channel.recv(1 << 16))
                has_ended = not chunk
            except OSError as error:  # after a timeout, a dead worker's child may hold the channel
                has_ended |= isinstance(error, ConnectionError)
            if has_ended:
                raise self._exit_error()
        line, _, self._received = self._received.partition(b"\n")
        return line

    def stop(self) -> None:
        os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._worker.kill()  # it may have left the group
        self._worker.wait()
        self._watchdog.communicate()
        self._channel.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _exit_error(self) -> WorkerError:
        try:
            status = self._worker.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return WorkerError("closed its socket")
        if status == -signal.SIGKILL:
            return WorkerError("was killed, perhaps for lack of memory")
        if status < 0:
            return WorkerError(f"ended on a signal ({signal.strsignal(-status)})")
        return WorkerError(f"ended with status {status}")
