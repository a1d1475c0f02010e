"""Writes a command as a line that a shared run or report may hold."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from spoken_stereoset.files import user_path
from spoken_stereoset.models.registry import Model
from spoken_stereoset.models.secrets import HIDDEN, hide, secrets_of

# A corpus's columns, subsets and splits can be private, or be the names of its files.
_PRIVATE = {"system", "column", "subset", "split"}


def command_line(command: str, source: str, model: Model | None, options: Mapping[str, Any]) -> str:
    """Write the command with PATH for each of the user's files, and `HIDDEN` for each secret.

    `source` is its argument. `options` holds the keywords of the command's function.
    """
    words = ["spoken-stereoset", command, source]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "settings" and model:
            secrets = {"system", *secrets_of(model.backend.settings)}
            for setting, given in (value or {}).items():
                is_plain = setting not in secrets and re.fullmatch(r"[\w.-]{1,40}", str(given))
                words += ["--set", f"{setting}={_text(given) if is_plain else hide(str(given))}"]
        elif value is True:
            words.append(flag)
        # Without --shard, the line repeats the whole run.
        elif value is not False and name != "shard" and _text(value):
            words += [flag, HIDDEN if name in _PRIVATE else _text(value)]
    return shlex.join([*words, *([] if source == "RUN" else ["--out", "RUN"])])


def _text(value: Any) -> str:
    """Write a value with PATH for each file, also inside `python:FILE.py:NAME` or a list."""
    if isinstance(value, list | tuple | Mapping):
        return ",".join(map(_text, value))
    if not isinstance(value, str | os.PathLike | int | float | None) or "://" in str(value):
        return HIDDEN
    text = "" if value is None else str(value)
    if _is_path(text):
        return "PATH"
    if kind := re.match(r"[a-z]{2,}:", text):  # such as `answers:`, which may also be a folder
        return kind[0] + _text(text[kind.end() :])
    for part in (r"[^:]+", r"[^:+,]+"):  # a file's name may itself hold a plus sign or a comma
        text = re.sub(part, lambda match: "PATH" if _is_path(match[0]) else match[0], text)
    return text


def _is_path(text: str) -> bool:
    return bool(text.strip()) and os.path.exists(user_path(text.strip()))  # noqa: PTH110 (Path fails on long text)
