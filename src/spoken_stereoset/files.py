"""Digests, and file access that survives a kill and stays inside its folder."""

import codecs
import hashlib
import json
import os
import re
import sys
import uuid
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock, Timeout

from spoken_stereoset.errors import UserError

StrPath: TypeAlias = str | os.PathLike[str]
"""A path as a caller gives it. A `Dataset` or a `Run` stands for its folder."""

MAX_TEXT_FILE_BYTES = 50_000_000
_LFS_POINTER = b"version https://git-lfs"


def user_path(path: StrPath) -> Path:
    """Expand `~`, which stays in a path that was quoted or written in Python."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib's raises on `~$book.xlsx`)


def cache_root() -> Path:
    """Our folder in the Hugging Face cache, for whatever can be fetched or computed again."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "spoken-stereoset")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def short_digests(text: str) -> str:
    return re.sub(r"([0-9a-f]{12})[0-9a-f]{28,}", r"\1", text)


def seed_from(*parts: object) -> int:
    """A 31-bit seed that depends on `parts` alone, and not on the order of the work."""
    return int(json_digest(parts)[:8], 16) >> 1


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def safe_join(folder: Path, relative: str | Path) -> Path:
    """Return `folder / relative`, and refuse a path or link that leads outside the folder."""
    path = folder / relative
    if not path.resolve().is_relative_to(folder.resolve()):
        raise UserError(
            f"{folder}: {str(relative)!r} leads outside this folder. "
            "Put the file itself inside the folder, and name it by a relative path."
        )
    return path


def sole_writer(lock: Path, refusal: str) -> AbstractContextManager[object]:
    """Hold `lock` for a `with` block. The system frees it if the process is killed."""
    try:
        return FileLock(lock).acquire(blocking=False)
    except Timeout as error:
        raise UserError(refusal) from error


def holds_files(path: Path, besides: Collection[str] = ()) -> bool:
    """Whether `path` is a file or a folder with content. A file manager's own files are ignored."""
    if not (path := path.resolve()).is_dir():
        return path.exists()
    ignored = {".DS_Store", "Thumbs.db", "desktop.ini", *besides}
    return any(entry.name not in ignored and entry.name[:2] != "._" for entry in path.iterdir())


def require_file(path: Path, max_bytes: int = sys.maxsize) -> None:
    """Refuse a file that is missing, too large, or only a Git LFS pointer."""
    if not path.is_file():
        raise UserError(f"{path}: there is no such file. Check the path.")
    if (size := path.stat().st_size) > max_bytes:
        raise UserError(
            f"{path}: the file has {size / 1e6:,.0f} MB, over the limit of "
            f"{max_bytes / 1e6:,.0f} MB. Check that it is the right file, or split it."
        )
    if is_lfs_pointer(path):
        raise UserError(
            f"{path} is a Git LFS pointer, and not the file itself. "
            "Install Git LFS, and run `git lfs pull` in its clone."
        )


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


def read_text(path: Path) -> str:
    """A user's text file: UTF-8, or what its byte-order mark declares."""
    return "".join(read_lines(path, MAX_TEXT_FILE_BYTES))


def read_lines(path: Path, max_bytes: int = sys.maxsize) -> Iterator[str]:
    """As `read_text`, a line at a time. Line endings stay as they are."""
    require_file(path, max_bytes)
    with path.open("rb") as file:
        is_utf_16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        with path.open(encoding="utf-16" if is_utf_16 else "utf-8-sig", newline="") as lines:
            yield from lines
    except UnicodeError as error:
        raise UserError(
            f'{path}: the file is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").'
        ) from error
