"""The user's function or `Backend`, from `python:FILE.py:NAME` or given as an object."""

import importlib
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import JsonValue

from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import user_path
from spoken_stereoset.models.interface import Abilities, Answer, Backend, Failure, Request
from spoken_stereoset.models.secrets import hide, hide_secrets
from spoken_stereoset.models.user_function import FunctionBackend, PythonSettings, user_errors
from spoken_stereoset.settings import Settings, validate

# Modules in these folders are never removed from `sys.modules`.
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    Path(__file__).parents[1],
    *site.getsitepackages(),
    site.getusersitepackages(),
)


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
        # A function's `concurrency` changes no answer, unless the function itself takes it.
        unused = self._model.own_settings if isinstance(self._model, FunctionBackend) else ()
        extra = self.settings.model_dump(mode="json", exclude={"file", "name", *unused})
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
            return self._open.enter_context(closing(FunctionBackend(self.settings, target)))
        schema = getattr(target, "settings_schema", Settings)
        if "system" in extra and "system" not in schema.model_fields:
            raise UserError(f"{name} takes no system prompt. Add `system` to its settings_schema.")
        settings = validate(schema, extra, f"The settings of {name}", hide_values=True)
        return self._open.enter_context(closing(target(settings)))

    def _imported(self) -> object:
        if (file := self.settings.file) is None or not file.is_file() or file.suffix != ".py":
            raise UserError(f"{file} is not a Python file. Write python:FILE.py:NAME.")
        with user_errors(f"Importing {file} failed.", self.settings):
            module = self._open.enter_context(_imported_file(file.resolve()))
        models = {n: v for n, v in vars(module).items() if callable(v) or isinstance(v, Backend)}
        if self.settings.name not in models:
            raise unknown_name(f"function in {file.name}:", self.settings.name, models)
        return models[self.settings.name]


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
