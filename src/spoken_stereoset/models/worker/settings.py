"""What a worker's preset declares, and what the user sets."""

import shutil
import sys
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, JsonValue, model_validator

from spoken_stereoset.errors import unknown_name
from spoken_stereoset.files import user_path
from spoken_stereoset.resources import shipped
from spoken_stereoset.settings import Settings, typed_setting

SHIPPED_SCRIPTS = Path(__file__).parents[1] / "worker-scripts"


class Piece(Settings):
    """A file or folder that the user brings."""

    what: str
    # For a folder: patterns that must each match, with " or " between alternatives. The files
    # that they match are the piece's identity. With no pattern, the piece is one file.
    holds: list[str] = []


class WorkerSettings(Settings):
    """Each of `pieces` and `options` is also a setting under its own name."""

    model_config = ConfigDict(extra="allow")

    script: str  # a file, or the name of a shipped one
    python: str | None = None  # the interpreter; by default our own
    libraries: str | None = None  # a file of `name==version` lines, or the name of a shipped one
    programs: list[str] = []
    pieces: dict[str, Piece] = {}
    options: dict[str, JsonValue] = {}  # with their defaults
    device: str | None = None
    timeout: float = Field(300, gt=0, allow_inf_nan=False)  # seconds for one answer
    load_timeout: float = Field(1800, gt=0, allow_inf_nan=False)

    @model_validator(mode="after")
    def _names_are_declared(self) -> Self:
        names = [*type(self).model_fields, *self.pieces, *self.options]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two settings have the name {twice[0]!r}. Rename the piece or option")
        for name in self.model_extra or {}:
            if name == "system" and name not in self.options:
                raise ValueError(
                    "the worker takes no system prompt: its preset has no option `system`"
                )
            if name not in names:
                raise unknown_name("setting", name, names)
        return self

    def secret_values(self) -> dict[str, JsonValue]:
        """The options whose meaning is unknown. Any of them may hold a key."""
        public = ("model", "system", "precision", "vicuna_positions")
        return {name: value for name, value in self.option_values().items() if name not in public}

    def script_file(self) -> Path:
        return _shipped_or_path(SHIPPED_SCRIPTS / f"{self.script}_worker.py", self.script)

    def library_file(self) -> Path | None:
        ours = shipped("evaluate") / "environments" / f"{self.libraries}.txt"
        return _shipped_or_path(ours, self.libraries) if self.libraries else None

    def interpreter(self) -> str | None:
        """The interpreter's path, if any. A link is not followed, as it leads out of the venv."""
        found = shutil.which(user_path(self.python or sys.executable))
        return found and str(Path(found).absolute())

    def piece_path(self, name: str) -> Path | None:
        value = (self.model_extra or {}).get(name)
        return user_path(str(value)).absolute() if value else None

    def option_values(self) -> dict[str, JsonValue]:
        values = self.options | (self.model_extra or {})
        return {
            name: typed_setting(name, values[name], str if name == "system" else type(default))
            for name, default in self.options.items()
        }


def _shipped_or_path(ours: Path, name: str) -> Path:
    return ours if ours.is_file() else user_path(name).absolute()
