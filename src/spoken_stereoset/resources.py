"""Finds the shipped data: `build/`, `evaluate/` and `prompts/`."""

from pathlib import Path

from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, user_path

_PACKAGE = Path(__file__).parent


def shipped(folder: str) -> Path:
    """Return a shipped data folder, from the installed package or else from the repository."""
    packaged = _PACKAGE / "_data" / folder
    return packaged if packaged.is_dir() else _PACKAGE.parents[1] / folder


def shipped_files(folder: str) -> dict[str, Path]:
    """Return the YAML files of a shipped data folder, by name."""
    return {path.stem: path for path in sorted(shipped(folder).glob("*.yaml"))}


def find_file(kind: str, name_or_path: StrPath, folder: str) -> Path:
    """Find a shipped YAML file by its name, or a user's file by its path."""
    known = shipped_files(folder)
    if isinstance(name_or_path, str) and name_or_path in known:
        return known[name_or_path]
    path = user_path(name_or_path)
    if path.is_file():
        return path
    if path.suffix in {".yaml", ".yml"}:
        raise UserError(f"{path}: there is no such {kind} file. Check the path.")
    raise unknown_name(kind, str(name_or_path), known)
