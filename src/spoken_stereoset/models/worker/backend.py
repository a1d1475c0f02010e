"""Sends requests to a worker, and restarts one that crashes, hangs or breaks the protocol."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import JsonValue, ValidationError

from spoken_stereoset.errors import UserError
from spoken_stereoset.models import interface
from spoken_stereoset.models.interface import Abilities, Answer, Backend, Failure, Request
from spoken_stereoset.models.secrets import redact
from spoken_stereoset.models.worker.process import WorkerError, WorkerProcess
from spoken_stereoset.models.worker.settings import SHIPPED_SCRIPTS, WorkerSettings
from spoken_stereoset.progress import say
from spoken_stereoset.settings import Settings

_PROTOCOL_VERSION = 1
_KINDS = {"LabelQuestion": "labels", "LikelihoodQuestion": "likelihoods", "ReplyQuestion": "reply"}
_SUFFIXES = {"audio": "wav", "picture": "png"}
_ATTEMPTS = 2
_CRASHES_IN_A_ROW = 6


class _Message(Settings):
    """Any line from a worker."""

    error: str | None = None
    abilities: Abilities | None = None
    key: str | None = None
    failure: str | None = None
    probabilities: list[float | None] | None = None
    log_likelihoods: list[float] | None = None
    token_counts: list[int] | None = None
    reply: str | None = None
    finish: interface.Finish | None = None
    details: dict[str, JsonValue] | None = None
    tool_calls: list[interface.ToolCall] | None = None

    def answer(self) -> Answer:
        values = {n: value for n, value in self if n not in ("error", "abilities", "failure")}
        if self.tool_calls and self.reply is None and self.probabilities is None:
            values["reply"] = ""
        return Answer(**values)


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
        options = {n: v for n, v in self._options.items() if (n, v) != ("system", None)}
        return self.settings.identity() | options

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
            process.send({"protocol": _PROTOCOL_VERSION, "settings": values}, seconds)
            abilities = self._receive(process, seconds).abilities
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
        return replace(abilities, calls=False)  # the protocol has no such question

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
            questions = [
                {"key": key, "kind": _KINDS[type(q).__name__], **asdict(q)}
                for key, q in waiting.items()
            ]
            process.send(files | {"questions": questions}, self.settings.timeout)
            while waiting:
                message = self._receive(process, self.settings.timeout)
                if waiting.pop(str(message.key), None) is None:
                    raise WorkerError(f"returned the unknown or duplicate key {message.key!r}")
                if message.failure is None:
                    yield message.answer()
                else:
                    yield Failure(str(message.key), redact(message.failure, self._secrets))

    def _receive(self, process: WorkerProcess, seconds: float) -> _Message:
        """Read a line, and raise the error that it may hold, without the options' values."""
        try:
            message = _Message.model_validate_json(line := process.receive(seconds))
        except ValidationError as error:
            problem = error.errors()[0]
            cause = " ".join([*map(str, problem["loc"]), problem["msg"]])
            said = redact(line[:2000].decode(errors="replace"), self._secrets)
            raise WorkerError(f"broke the protocol by sending {said[:120]!r} ({cause})") from None
        if message.error is not None:
            raise UserError(f"The worker stopped: {redact(message.error, self._secrets)}")
        return message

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
