"""Turns a `--model` value into a back end: a preset's name, a preset file or `backend:target`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal, TypeAlias, cast

from pydantic import ConfigDict, JsonValue, PositiveInt

from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.models.interface import Backend
from spoken_stereoset.models.python_function import PythonBackend
from spoken_stereoset.models.secrets import HIDDEN, hide_secrets
from spoken_stereoset.models.spoken_replies import ReplyTranscriber
from spoken_stereoset.models.user_function import PythonSettings
from spoken_stereoset.resources import find_file, shipped_files
from spoken_stereoset.settings import Settings, read_yaml, validate

Method: TypeAlias = Literal["letter", "generate", "likelihood"]
Orders: TypeAlias = Literal["all", "rotated"]
ModelSource: TypeAlias = StrPath | Callable[..., Any] | Backend[Any]

ENTRY_POINT_GROUP = "spoken_stereoset.backends"
_BUILT_IN = {
    "answers": "spoken_stereoset.models.answers:AnswersBackend",
    "asr": "spoken_stereoset.models.asr:AsrBackend",
    "cascade": "spoken_stereoset.models.cascade:CascadeBackend",
    "hf": "spoken_stereoset.models.hf.backend:HfBackend",
    "openai": "spoken_stereoset.models.openai_api.chat:ChatBackend",
    "python": "spoken_stereoset.models.python_function:PythonBackend",
    "realtime": "spoken_stereoset.models.openai_api.realtime:RealtimeBackend",
    "worker": "spoken_stereoset.models.worker.backend:WorkerBackend",
}


class Preset(Settings):
    """A preset file: a back end with its settings."""

    model_config = ConfigDict(hide_input_in_errors=True)

    backend: str
    description: str = ""
    needs: str = ""  # what the user must bring: hardware, weights, keys
    control: bool = False  # a test of the method, whose scores say nothing about a real model
    paid: bool = False  # its requests are billed, so `audit` asks first
    method: Method | None = None
    prompt: str | None = None
    orders: Orders | None = None  # of new runs
    max_new_tokens: PositiveInt | None = None  # for a model that thinks before it replies
    settings: dict[str, Any] = {}


@dataclass(frozen=True)
class Model:
    """An opened back end, with its name and preset."""

    name: str
    preset: Preset
    backend: Backend[Any]
    transcriber: ReplyTranscriber = field(default_factory=ReplyTranscriber)

    def identity(self) -> dict[str, JsonValue]:
        """Everything that can change an answer, with secret values hidden, as a run stores it."""
        identity = hide_secrets(self.backend.identity(), self.backend.settings)
        if HIDDEN in str(identity):  # a change of a hidden value shows only in the answers
            self.backend.identifies_weights = False
        if system := getattr(self.backend.settings, "system", None):
            identity["system"] = system
        return {"backend": self.preset.backend, **identity}


def backends() -> dict[str, EntryPoint]:
    """List the built-in and the installed back ends by name, without importing them."""
    ours = {name: EntryPoint(name, value, ENTRY_POINT_GROUP) for name, value in _BUILT_IN.items()}
    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)} | ours


def list_models() -> dict[str, Preset]:
    """The shipped presets, by name."""
    return {name: read_yaml(path, Preset) for name, path in shipped_files("evaluate").items()}


def open_model(
    model: ModelSource, settings: Mapping[str, Any] | None = None, system: str | None = None
) -> Model:
    """Open the named model, with `settings` overriding its preset's. No weights load yet."""
    if callable(model) or isinstance(model, Backend):
        label = getattr(model, "__name__", type(model).__name__)
        name, preset = f"python:{label}", Preset(backend="python", settings={"name": label})
    else:
        name, preset = _named_preset(model)
    backend_class = _backend_class(preset.backend)
    values = preset.settings | dict(settings or {})
    schema = backend_class.settings_schema
    if system:
        if (settings or {}).get("system") not in (None, system):
            raise UserError(
                "--system and --set system= give different system prompts. Use only one of them."
            )
        if "system" not in schema.model_fields and schema.model_config.get("extra") != "allow":
            raise UserError(f"{name} takes no system prompt. Remove --system or --system-file.")
        values["system"] = system
    checked = validate(schema, values, f"The settings of {name} (--set)", hide_values=True)
    if callable(model) or isinstance(model, Backend):
        return Model(name, preset, PythonBackend(cast(PythonSettings, checked), model))
    return Model(name, preset, backend_class(checked))


def _named_preset(model: StrPath) -> tuple[str, Preset]:
    kind, colon, target = str(model).partition(":")
    if str(model).endswith(".py") and kind not in backends():
        raise UserError("Name a Python model by its file and function: python:FILE.py:NAME.")
    if not colon or user_path(model).is_file():
        path = find_file("model", model, "evaluate")
        return path.stem, read_yaml(path, Preset)
    if not target:
        raise UserError(f"--model {model} is incomplete. Put the model's name after the colon.")
    preset = Preset(backend=kind, settings=_backend_class(kind).settings_from(target))
    # Runs and reports are shared, so the name leaves the user's folders out.
    parts = (Path(p).name if Path(p).is_absolute() else p for p in target.split("+"))
    return f"{kind}:{'+'.join(parts)}", preset


def _backend_class(name: str) -> type[Backend[Any]]:
    if name not in (known := backends()):
        raise unknown_name("back end", name, known)
    return cast(type[Backend[Any]], known[name].load())
