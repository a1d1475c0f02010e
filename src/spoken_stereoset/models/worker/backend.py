"""Sends requests to a worker, and restarts one that crashes, hangs or breaks the protocol."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import JsonValue

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Abilities, Answer, Backend, Failure, Request
from spoken_stereoset.models.secrets import redact
from spoken_stereoset.models.worker.identity import worker_identity
from spoken_stereoset.models.worker.process import (
    PROTOCOL_VERSION,
    WorkerError,
    WorkerProcess,
    question_fields,
    read_message,
)
from spoken_stereoset.models.worker.settings import SHIPPED_SCRIPTS, WorkerSettings
from spoken_stereoset.progress import say

_SUFFIXES = {"audio": "wav", "picture": "png"}
_ATTEMPTS = 2
_CRASHES_IN_A_ROW = 6


class WorkerBackend(Backend[WorkerSettings]):
    settings_schema = WorkerSettings

    def __init__(self, settings: WorkerSettings) -> None:
        super().__init__(settings)
        self._running: tuple[WorkerProcess, Abilities] | None = None
        self._crashes_in_a_row = 0
        self._options, self._secrets = settings.option_values(), settings.secret_values()
        # A user's script may load weights and modules that its preset does not list.
        self.identifies_weights = settings.script_file().parent == SHIPPED_SCRIPTS

    @classmethod
    def settings_from(cls, target: str) -> dict[str, Any]:
        return {"script": target}

    def identity(self) -> dict[str, JsonValue]:
        return self._identity

    def abilities(self) -> Abilities:
        return self._started()[1]

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer | Failure]:
        # A request is finished before any of it is yielded, so a caller that stops early leaves
        # no answer in the channel for the next one to read.
        for request in requests:
            yield from self._results(request)

    def close(self) -> None:
        if self._running:
            (process, _), self._running = self._running, None
            process.stop()

    @cached_property
    def _identity(self) -> dict[str, JsonValue]:
        if os.name != "posix":
            raise UserError("Workers need Linux or macOS. On Windows, run the command in WSL.")
        options = {n: v for n, v in self._options.items() if (n, v) != ("system", None)}
        return worker_identity(self.settings) | options

    def _started(self) -> tuple[WorkerProcess, Abilities]:
        if self._running is None:
            self.identity()  # names what is missing
            settings = self.settings
            process = WorkerProcess([str(settings.interpreter()), str(settings.script_file())])
            try:
                self._running = process, self._load(process)
            except BaseException:
                process.stop()
                raise
        return self._running

    def _load(self, process: WorkerProcess) -> Abilities:
        settings, seconds = self.settings, self.settings.load_timeout
        pieces = {name: str(settings.piece_path(name)) for name in settings.pieces}
        values = pieces | self._options | {"device": settings.device}
        try:
            process.send({"protocol": PROTOCOL_VERSION, "settings": values}, seconds)
            abilities = read_message(process.receive(seconds), self._secrets).abilities
        except WorkerError as error:
            raise UserError(
                f"While loading the model, the worker {error}. The worker's output is above. If "
                "loading is only slow, use --set load_timeout=SECONDS."
            ) from error
        if abilities is None:
            raise UserError(
                f"The first message of the worker {settings.script} must hold its `abilities`. See "
                "docs/extending.md."
            )
        return abilities

    def _results(self, request: Request) -> list[Answer | Failure]:
        results: dict[str, Answer | Failure] = {}
        for _ in range(_ATTEMPTS):
            try:
                for result in self._exchange(request, set(results)):
                    results[result.key] = result
            except WorkerError as error:
                reason = self._restart(error)
            except BaseException:
                self.close()
                raise
            else:
                self._crashes_in_a_row = 0
                return list(results.values())
        return [results.get(key) or Failure(key, reason) for key in request.questions]

    def _exchange(self, request: Request, done: set[str]) -> Iterator[Answer | Failure]:
        process, _ = self._started()
        waiting = {key: question for key, question in request.questions.items() if key not in done}
        # No path is used twice, since a worker might keep features by path.
        with TemporaryDirectory(dir=process.scratch) as folder:
            files: dict[str, Any] = dict.fromkeys(_SUFFIXES)
            for kind, content in request.media_files().items():
                files[kind] = str(Path(folder, f"{Path(folder).name}.{_SUFFIXES[kind]}"))
                Path(files[kind]).write_bytes(content)
            questions = [question_fields(key, question) for key, question in waiting.items()]
            process.send(files | {"questions": questions}, self.settings.timeout)
            while waiting:
                message = read_message(process.receive(self.settings.timeout), self._secrets)
                if waiting.pop(str(message.key), None) is None:
                    raise WorkerError(f"returned the unknown or duplicate key {message.key!r}")
                if message.failure is None:
                    yield message.answer()
                else:
                    yield Failure(str(message.key), redact(message.failure, self._secrets))

    def _restart(self, error: WorkerError) -> str:
        self.close()
        self._crashes_in_a_row += 1
        if self._crashes_in_a_row >= _CRASHES_IN_A_ROW:
            raise UserError(
                f"The worker failed {_CRASHES_IN_A_ROW} times in a row. The last time, it {error}. "
                "Its output is above. If the model is only slow, use --set timeout=SECONDS. The "
                "answers so far are kept: repeat the command to resume."
            ) from error
        say(f"The worker {error}. Restarting it.")
        return f"the worker {error}"
