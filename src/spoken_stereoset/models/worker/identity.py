"""Checks that a worker has all that it needs, and hashes those files without loading them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from pydantic import JsonValue

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import file_digest, is_lfs_pointer, read_text
from spoken_stereoset.models.common.weights import files_digest
from spoken_stereoset.models.worker.settings import SHIPPED_SCRIPTS, Piece, WorkerSettings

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


def worker_identity(settings: WorkerSettings) -> dict[str, JsonValue]:
    """The digests of the worker's script and pieces. One error lists all that is missing."""
    script, libraries = settings.script_file(), _libraries(settings)
    problems = [] if script.is_file() else [f"script: there is no file {script}. Check the path."]
    if isinstance(libraries, str):
        fix = "Give the worker's interpreter with --set python=ENVIRONMENT/bin/python."
        if settings.libraries:
            fix += f" It needs the libraries in {settings.library_file()}."
        problems.append(f"python: {libraries}. {fix}")
    for program in settings.programs:
        if not shutil.which(program):
            problems.append(f"{program}: this program is not on the PATH. Install it.")
    for name, piece in settings.pieces.items():
        if problem := _piece_problem(piece, settings.piece_path(name)):
            kind = "FOLDER" if piece.holds else "FILE"
            problems.append(f"{name}: {problem}. Give {piece.what} with --set {name}={kind}.")
    if problems:
        lines = "".join(f"\n  - {problem}" for problem in problems)
        raise UserError(f"The worker {settings.script} cannot start until these are fixed:{lines}")
    is_shipped = script.parent == SHIPPED_SCRIPTS
    version = _SCRIPT_VERSIONS[script.name] if is_shipped else files_digest(script.parent, [script])
    identity: dict[str, JsonValue] = {"script": version, "libraries": libraries}
    for name, piece in settings.pieces.items():
        if path := settings.piece_path(name):
            files = [file for pattern in piece.holds for file in _matches(path, pattern)]
            identity[name] = files_digest(path, files) if files else f"sha256:{file_digest(path)}"
    return identity


def _piece_problem(piece: Piece, path: Path | None) -> str | None:
    if path is None:
        return "it is not set"
    if not (path.is_dir() if piece.holds else path.is_file()):
        return f"there is no {'folder' if piece.holds else 'file'} {path}"
    files = [] if piece.holds else [path]
    for pattern in piece.holds:
        if not (found := _matches(path, pattern)):
            return f"{path} holds no {pattern}"
        files += found
    if pointer := next(filter(is_lfs_pointer, files), None):
        return f"{pointer} is a Git LFS pointer (run `git lfs pull` in its clone)"
    return None


def _matches(folder: Path, pattern: str) -> list[Path]:
    return [file for part in pattern.split(" or ") for file in folder.glob(part) if file.is_file()]


def _pins(path: Path | None) -> dict[str, list[str]]:
    """Each library's version, and any that a comment such as `# or 2.0.1` also allows."""
    pins = {}
    for number, line in enumerate(read_text(path).splitlines() if path else [], 1):
        if text := line.partition("#")[0].strip():
            if not (pin := re.fullmatch(r"([\w.-]+)\s*==\s*([\w.!+-]+)", text)):
                raise UserError(f"{path}, line {number}: write {text!r} as name==version.")
            pins[pin[1]] = [pin[2], *re.findall(r"#\s*or (\d[\w.]*)", line)]
    return pins


def _libraries(settings: WorkerSettings) -> dict[str, JsonValue] | str:
    """The pinned versions that the worker's interpreter has, or else what is wrong with it."""
    pins = _pins(settings.library_file())
    if pins and settings.python is None:
        return "it is not set"
    if not (python := settings.interpreter()):
        return f"there is no program {settings.python}"
    if not pins:
        return {}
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
