"""The user's function or `Backend`, from `python:FILE.py:NAME` or given as an object."""

import contextlib
import importlib
import inspect
import json
import os
import site
import sys
import sysconfig
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import dropwhile
from numbers import Integral
from pathlib import Path
from traceback import StackSummary, TracebackException
from types import ModuleType, SimpleNamespace
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, ConfigDict, JsonValue

from spoken_stereoset.audio import SAMPLE_RATE, Waveform, resample
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import user_path
from spoken_stereoset.models.calls import Call
from spoken_stereoset.models.interface import (
    Abilities,
    Answer,
    Backend,
    CallQuestion,
    Failure,
    ReplyQuestion,
    Request,
    ToolCall,
)
from spoken_stereoset.models.secrets import hide, hide_secrets, redact
from spoken_stereoset.settings import Settings, typed_setting, validate

_WITHOUT_AUDIO = "audio=None, which it gets in the conditions that have no audio"

# Modules in these folders are never removed from `sys.modules`.
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    Path(__file__).parents[1],
    *site.getsitepackages(),
    site.getusersitepackages(),
)


class PythonSettings(Settings):
    """Any other setting goes to the function as a keyword, or to the class as its settings."""

    model_config = ConfigDict(extra="allow")

    file: Annotated[Path, AfterValidator(user_path)] | None = None  # None for a loaded object
    name: str

    def secret_values(self) -> dict[str, JsonValue]:
        """The settings for the user's code. Any of them may hold a key or a private path."""
        return self.model_dump(mode="json", exclude={"file", "name", "system"})


class PythonBackend(Backend[PythonSettings]):
    """Wraps the user's model. Its weights are unknown, so a resumed run rechecks its answers."""

    settings_schema = PythonSettings

    def __init__(self, settings: PythonSettings, loaded: object = None) -> None:
        super().__init__(settings)
        self._loaded, self._open = loaded, ExitStack()

    @classmethod
    def settings_from(cls, target: str) -> dict[str, Any]:
        file, _, name = target.rpartition(":")
        if not (file and name.isidentifier()):
            raise UserError(f"python:{target} names no function. Write python:FILE.py:NAME.")
        if not user_path(file).is_file():
            raise UserError(f"{file}: there is no such file. Check the path.")
        return {"file": file, "name": name}

    def identity(self) -> dict[str, JsonValue]:
        extra = self.settings.model_dump(mode="json", exclude={"file", "name"})
        return {
            "name": self.settings.name,
            "settings": {name: hide(str(value).lower()) for name, value in extra.items()},
            "declared": hide_secrets(
                self._model.identity(), getattr(self._model, "settings", None)
            ),
        }

    def abilities(self) -> Abilities:
        return self._model.abilities()

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer | Failure]:
        return self._model.answer(requests)

    @cached_property
    def remote(self) -> bool:  # type: ignore[override]
        return self._model.remote

    def resume(self, identity: Mapping[str, JsonValue]) -> None:
        if isinstance(declared := identity.get("declared"), dict):
            self._model.resume(declared)

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        return self._model.self_check(requests)

    def close(self) -> None:
        vars(self).pop("_model", None)
        self._open.close()

    @cached_property
    def _model(self) -> Backend[Any]:
        target = self._imported() if self._loaded is None else self._loaded
        name, extra = self.settings.name, self.settings.model_extra or {}
        if isinstance(target, Backend):  # the caller made it, so the caller closes it
            if extra:
                raise UserError(
                    f"{name} is an instance, so settings cannot apply to it. Pass "
                    f"{', '.join(extra)} to its constructor."
                )
            return target
        if not (inspect.isclass(target) and issubclass(target, Backend)):
            return _Function(self.settings, target)
        schema = getattr(target, "settings_schema", Settings)
        if "system" in extra and "system" not in schema.model_fields:
            raise UserError(f"{name} takes no system prompt. Add `system` to its settings_schema.")
        settings = validate(schema, extra, f"The settings of {name}", hide_values=True)
        return self._open.enter_context(closing(target(settings)))

    def _imported(self) -> object:
        if (file := self.settings.file) is None or not file.is_file() or file.suffix != ".py":
            raise UserError(f"{file} is not a Python file. Write python:FILE.py:NAME.")
        with _user_errors(f"Importing {file} failed.", self.settings):
            module = self._open.enter_context(_imported_file(file.resolve()))
        models = {n: v for n, v in vars(module).items() if callable(v) or isinstance(v, Backend)}
        if self.settings.name not in models:
            raise unknown_name(f"function in {file.name}:", self.settings.name, models)
        return models[self.settings.name]


class _Function(Backend[PythonSettings]):
    """`answer(audio, prompt) -> str`, which may also take `picture`, `decoding` and `system`.

    With `turns` and `tools` it takes calls, and is called once for each step.
    """

    def __init__(self, settings: PythonSettings, function: Any) -> None:
        super().__init__(settings)
        signature = inspect.signature(function)
        self._function = function
        self._keywords = {
            name: typed_setting(name, value, _type_of(signature.parameters.get(name), function))
            for name, value in (settings.model_extra or {}).items()
        }
        if "system" in self._keywords:
            if "system" not in signature.parameters:  # **keywords would swallow it unseen
                raise UserError(f"{settings.name} takes no system prompt. Add a `system` keyword.")
            self._keywords["system"] = (settings.model_extra or {})["system"]
        self._wanted = {"picture", "decoding", "turns", "tools"} & set(signature.parameters)
        try:
            signature.bind(None, "", **dict.fromkeys(self._wanted), **self._keywords)
        except TypeError as error:
            raise UserError(
                f"{settings.name}{signature} cannot be called as "
                f"{settings.name}(audio, prompt) with the given settings: {error}."
            ) from error

    def identity(self) -> dict[str, JsonValue]:
        return {}

    def abilities(self) -> Abilities:
        takes_calls = {"turns", "tools"} <= self._wanted
        return Abilities(replies=True, calls=takes_calls, sees="picture" in self._wanted)

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer | Failure]:
        for request in requests:
            for key, question in request.questions.items():
                if isinstance(question, ReplyQuestion):
                    yield _as_answer(key, self._reply(request, question), self.settings.name)
                elif isinstance(question, CallQuestion):
                    call = Call(question, request.lines)
                    while not call.is_over:
                        call.add(_as_answer(key, self._step(call), self.settings.name))
                    yield call.answer(key)

    def _step(self, call: Call) -> object:
        """Ask for a call's next step. `audio` is the caller's latest line, and `prompt` is ""."""
        turns = call.chat(lambda line: line.audio.copy())
        audio = next(turn["content"] for turn in reversed(turns) if turn["role"] == "user")
        tools = deepcopy([tool.definition() for tool in call.question.tools])
        question = ReplyQuestion("", call.decoding)
        return self._reply(Request({}, audio), question, turns=turns, tools=tools)

    def _reply(self, request: Request, question: ReplyQuestion, **of_call: object) -> object:
        if question.decoding.temperature and "decoding" not in self._wanted:
            raise UserError(
                f"This run samples its replies, but {self.settings.name} has no `decoding` keyword "
                "through which to receive the temperature and the seed. Add one."
            )
        # Copies, so that a function that edits its input cannot change the next question's.
        audio = None if request.audio is None else request.audio.copy()
        picture = None if request.picture is None else request.picture.copy()
        offered: dict[str, object]
        offered = {"picture": picture, "decoding": question.decoding, "turns": [], "tools": []}
        offered |= of_call
        optional = {name: offered[name] for name in self._wanted}
        given = _WITHOUT_AUDIO if audio is None else "a clip"
        with _user_errors(f"{self.settings.name} failed on {given}.", self.settings):
            return self._function(audio, question.prompt, **optional, **self._keywords)


def _as_answer(key: str, returned: Any, name: str) -> Answer:
    """Read what a function returned: text, tool calls, a list of both, or speech."""
    parts = returned if isinstance(returned, list | tuple) else [returned]
    texts = [part for part in parts if isinstance(part, str)]
    calls = [
        c if isinstance(c.arguments, str) else replace(c, arguments=json.dumps(c.arguments))
        for c in parts
        if isinstance(c, ToolCall)
    ]
    if len(texts) <= 1 and 0 < len(texts) + len(calls) == len(parts):
        return Answer(key, reply="".join(texts), tool_calls=calls or None)
    return Answer(key, audio=_speech(returned, name))


def _speech(reply: Any, name: str) -> Waveform:
    """Read mono samples at 16 kHz, or a pair of samples and their rate."""
    samples, rate = reply, SAMPLE_RATE
    if isinstance(reply, tuple) and len(reply) == 2:
        samples, rate = reply[::-1] if isinstance(reply[0], Integral) else reply
    if hasattr(samples, "detach"):
        samples = samples.detach().cpu()
        samples = (samples.float() if samples.is_floating_point() else samples).numpy()
    is_mono = isinstance(samples, np.ndarray) and samples.squeeze().ndim == 1
    if is_mono and samples.dtype == np.int16:
        samples = samples / 32_768
    # Token ids and logits are arrays too, and a recogniser would find words in them.
    is_audio = is_mono and samples.dtype.kind == "f" and np.abs(samples).max(initial=0) <= 2
    if not (is_audio and isinstance(rate, Integral)):
        raise UserError(
            f"{name} returned {reply!r:.80}, which is not text. Return the model's reply as a "
            "str, its speech as (mono samples, sample rate), or a list of its text and ToolCalls."
        )
    return resample(samples.squeeze().astype(np.float32), int(rate))


def _type_of(parameter: inspect.Parameter | None, function: Any) -> object:
    """The parameter's annotation, or the type of its default."""
    if parameter is None or parameter.annotation is parameter.empty:
        return type(parameter and parameter.default)
    names = vars(typing) | getattr(inspect.getmodule(function), "__dict__", {})
    try:
        hinted = SimpleNamespace(__annotations__={"value": parameter.annotation})
        return typing.get_type_hints(hinted, names)["value"]
    except NameError:  # a type that is imported only for the type checker
        return type(parameter.default)


@contextmanager
def _user_errors(problem: str, settings: PythonSettings) -> Iterator[None]:
    """Report an error in the user's code with only that code's frames, and no secret values."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        trace = TracebackException.from_exception(error)
        is_ours = (__file__, contextlib.__file__).__contains__
        theirs = dropwhile(lambda frame: is_ours(frame.filename), trace.stack)
        trace.stack = StackSummary.from_list(theirs)
        whole = "".join(trace.format()).rstrip()
        said = redact(whole, settings.secret_values())
        raise UserError(
            f"{problem} Fix the error below, and repeat the command. The answers so far are "
            f"kept.\n{said}"
        ) from (error if said == whole else None)


@contextmanager
def _imported_file(file: Path) -> Iterator[ModuleType]:
    """Run the file as `python FILE.py` would, and forget the modules beside it afterwards.

    Two models' folders often hold modules of one name, and Python would give both the first one.
    """
    folder, search_path = file.parent, list(sys.path)
    beside = {path.stem for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()}
    beside -= {file.stem, "__main__"}
    namesakes = {n: sys.modules.pop(n) for n in _users_modules() if n.partition(".")[0] in beside}
    earlier, module = set(sys.modules), ModuleType(f"_user_model_{file.stem}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        # From its source, since cached bytecode goes by the file's size and time alone.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
        yield module
    finally:
        roots = [folder, *(Path(entry).resolve() for entry in sys.path if entry not in search_path)]
        for name, path in _users_modules().items():
            if name not in earlier and any(map(path.is_relative_to, roots)):
                del sys.modules[name]
        sys.modules.pop(module.__name__, None)
        sys.modules.update(namesakes)
        sys.path[:] = search_path


def _users_modules() -> dict[str, Path]:
    """Find the file or folder of each imported module that is not an installed library."""
    libraries, places = tuple(f"{folder}{os.sep}" for folder in _LIBRARIES), {}
    for name, module in list(sys.modules.items()):
        if spec := getattr(module, "__dict__", {}).get("__spec__"):
            place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
            is_source = place.endswith(".py") or (place and not spec.origin)
            if is_source and not place.startswith(libraries):
                places[name] = Path(place).resolve()
    return places
