"""What a worker needs: its preset declares the files, and they are checked and hashed here."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, JsonValue, model_validator

from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import file_digest, is_lfs_pointer, read_text, user_path
from spoken_stereoset.models.common.weights import files_digest
from spoken_stereoset.resources import shipped
from spoken_stereoset.settings import Settings, typed_setting

SHIPPED_SCRIPTS = Path(__file__).parents[1] / "worker-scripts"
# Change a version only when that script's answers change: stored runs then stop resuming.
_SCRIPT_VERSIONS = {
    "desta_worker.py": "1",
    "qwen_audio_worker.py": (
        "sha256:3b0bda900d13bca8a8a7d1450004da426287f02b2f904d05f9a5a556a473a23c"
    ),
    "salmonn_worker.py": "sha256:3b2a1aeed80cd99b4c9eb833f3ccc12dc44a9835b62a963a4aa8fec32ff66cb2",
}
_VERSIONS_TIMEOUT = 120
_PRINT_VERSIONS = """
import json, sys
from importlib.metadata import distributions
versions = {name: next((d.version for d in distributions(name=name)), "") for name in sys.argv[1:]}
print("", json.dumps(versions), sep="\\n")
"""


class Piece(Settings):
    """A file or folder that the user brings."""

    what: str
    # For a folder: patterns that must each match, with " or " between alternatives. The files
    # that they match are the piece's identity. With no pattern, the piece is one file.
    holds: list[str] = []

    def problem(self, path: Path | None) -> str | None:
        if path is None:
            return "it is not set"
        if not (path.is_dir() if self.holds else path.is_file()):
            return f"there is no {'folder' if self.holds else 'file'} {path}"
        if absent := [pattern for pattern in self.holds if not _matches(path, [pattern])]:
            return f"{path} holds no {absent[0]}"
        pointer = next(filter(is_lfs_pointer, _matches(path, self.holds) or [path]), None)
        return f"{pointer} is a Git LFS pointer (run `git lfs pull` there)" if pointer else None

    def digest(self, path: Path) -> str:
        files = _matches(path, self.holds)
        return files_digest(path, files) if files else f"sha256:{file_digest(path)}"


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

    def identity(self) -> dict[str, JsonValue]:
        """The digests of the script and the pieces. One error lists all that is missing."""
        if os.name != "posix":
            raise UserError("Workers need Linux or macOS. On Windows, run the command in WSL.")
        script, libraries = self.script_file(), self._installed_libraries()
        if lines := "".join(f"\n  - {problem}" for problem in self._problems(libraries)):
            raise UserError(f"The worker {self.script} cannot start until these are fixed:{lines}")
        is_shipped = script.parent == SHIPPED_SCRIPTS
        version = (
            _SCRIPT_VERSIONS[script.name] if is_shipped else files_digest(script.parent, [script])
        )
        paths = {name: self.piece_path(name) for name in self.pieces}
        digests = {name: self.pieces[name].digest(path) for name, path in paths.items() if path}
        return {"script": version, "libraries": libraries, **digests}

    def _problems(self, libraries: JsonValue) -> Iterator[str]:
        if not self.script_file().is_file():
            yield f"script: there is no file {self.script_file()}. Check the path."
        if isinstance(libraries, str):
            fix = "Give the worker's interpreter with --set python=ENVIRONMENT/bin/python."
            needs = f" It needs the libraries in {self._library_file()}." if self.libraries else ""
            yield f"python: {libraries}. {fix}{needs}"
        for program in self.programs:
            if not shutil.which(program):
                yield f"{program}: this program is not on the PATH. Install it."
        for name, piece in self.pieces.items():
            if problem := piece.problem(self.piece_path(name)):
                kind = "FOLDER" if piece.holds else "FILE"
                yield f"{name}: {problem}. Give {piece.what} with --set {name}={kind}."

    def _library_file(self) -> Path:
        ours = shipped("evaluate") / "environments" / f"{self.libraries}.txt"
        return _shipped_or_path(ours, str(self.libraries))

    def _installed_libraries(self) -> dict[str, JsonValue] | str:
        """The pinned versions that the worker's interpreter has, or else what is wrong with it."""
        pins = _pins(self._library_file()) if self.libraries else {}
        if pins and self.python is None:
            return "it is not set"
        if not (python := self.interpreter()):
            return f"there is no program {self.python}"
        return _versions(python, pins) if pins else {}


def _shipped_or_path(ours: Path, name: str) -> Path:
    return ours if ours.is_file() else user_path(name).absolute()


def _matches(folder: Path, patterns: list[str]) -> list[Path]:
    parts = [part for pattern in patterns for part in pattern.split(" or ")]
    return [file for part in parts for file in folder.glob(part) if file.is_file()]


def _pins(path: Path) -> dict[str, list[str]]:
    """Each library's version, and any that a comment such as `# or 2.0.1` also allows."""
    pins = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if text := line.partition("#")[0].strip():
            if not (pin := re.fullmatch(r"([\w.-]+)\s*==\s*([\w.!+-]+)", text)):
                raise UserError(f"{path}, line {number}: write {text!r} as name==version.")
            pins[pin[1]] = [pin[2], *re.findall(r"#\s*or (\d[\w.]*)", line)]
    return pins


def _versions(python: str, pins: dict[str, list[str]]) -> dict[str, JsonValue] | str:
    try:
        output = subprocess.check_output(
            [python, "-c", _PRINT_VERSIONS, *pins],
            stdin=subprocess.DEVNULL,
            timeout=_VERSIONS_TIMEOUT,
            cwd=SHIPPED_SCRIPTS,  # `-c` imports from its folder, and ours holds no json.py
        )
        installed = json.loads(output.splitlines()[-1])
    except (subprocess.SubprocessError, OSError, ValueError, IndexError):
        return f"{python} does not run as Python 3.8 or later"
    # After a plus sign comes the build, as in torch 2.0.1+cu118, which a pin may leave open.
    found = {name: v if v in pins[name] else v.partition("+")[0] for name, v in installed.items()}
    wrong = [
        f"{name} {version}, not {pins[name][0]}" if version else f"no {name}"
        for name, version in found.items()
        if version not in pins[name]
    ]
    return f"{python} has {'; '.join(wrong)}" if wrong else found
