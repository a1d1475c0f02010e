"""Keeps the values of secret settings out of runs, reports and messages.

A settings schema lists its secrets with a `secret_values` method. A run stores only their names,
because a short key or PIN could be guessed from a hash.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from pydantic import BaseModel, JsonValue

from spoken_stereoset.files import json_digest

HIDDEN = "[hidden]"
_NO_SECRET = re.compile(r"|true|false|none|-?\d{1,2}(\.\d{1,2})?|sha256:[0-9a-f]{64}")
_PUBLIC_IN_FORMAT_1 = {
    *("backend", "model", "system", "script", "libraries", "precision", "vicuna_positions"),
    *("audio", "modalities", "reasoning_effort", "repetition_penalty", "repeat_penalty", "min_p"),
}


def secrets_of(settings: object) -> dict[str, JsonValue]:
    """The settings that the schema calls secret: by default, all but `model` and `system`."""
    if hasattr(settings, "secret_values"):
        return dict(settings.secret_values())
    if not isinstance(settings, BaseModel):
        return {}
    public = {"model", "system"}
    return settings.model_dump(mode="json", exclude=public, exclude_defaults=True, fallback=str)


def hide_secrets(identity: Mapping[str, JsonValue], settings: object) -> dict[str, JsonValue]:
    """Hide each value of a model's identity that contains one of the secret settings."""
    secrets, safe = secrets_of(settings), dict(identity)
    for name, value in identity.items():
        if isinstance(value, dict):
            safe[name] = hide_secrets(value, settings)
        elif redact(str(value), secrets) != str(value):
            safe[name] = HIDDEN
    return safe


def hide(value: JsonValue) -> JsonValue:
    """Return `HIDDEN`, unless the value is a flag, a small number or a file's digest."""
    return value if _NO_SECRET.fullmatch(str(value).lower()) else HIDDEN


def without_folders(model: str) -> str:
    """Replace the folders of a model's path by a digest, since runs are shared."""
    path = PurePath(model)
    return f"{path.name} {json_digest(model)[:12]}" if path.is_absolute() else model


def same_value(first: JsonValue, second: JsonValue) -> bool:
    """Whether two parts of identities may be equal. A hidden value matches any secret."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same_value(first[n], second[n]) for n in first)
    return first == second or any(
        hide(other) in (HIDDEN, "") and str(other).startswith(hidden.removesuffix(HIDDEN))
        for hidden, other in ((first, second), (second, first))
        if isinstance(hidden, str) and hidden.endswith(HIDDEN)
    )


def migrated_identity(stored: dict[str, JsonValue], format_version: int) -> dict[str, JsonValue]:
    """Hide what older runs hold. Format 1 stored secret values, and format 2 their HMACs."""
    if format_version > 1:
        return dict(json.loads(re.sub(r"hidden:\w{8}:\w{16}", HIDDEN, json.dumps(stored))))
    if stored.get("backend") == "worker":
        return _hide_all_but_public(stored)
    safe = dict(stored)
    if stored.get("backend") == "openai" and isinstance(body := stored.get("extra_body"), dict):
        safe["extra_body"] = _hide_all_but_public(body)
        safe["server"] = re.sub(r" [0-9a-f]{12}$", f" {HIDDEN}", str(stored.get("server")))
    if stored.get("backend") == "python" and isinstance(given := stored.get("settings"), dict):
        safe["settings"] = {name: hide(value) for name, value in given.items()}
        has_secret = any(hide(value) == HIDDEN for name, value in given.items() if name != "system")
        if has_secret and isinstance(declared := stored.get("declared"), dict):
            safe["declared"] = {name: hide(value) for name, value in declared.items()}
    return safe


def redact(text: str, secrets: Mapping[str, JsonValue]) -> str:
    """Replace each secret's value by its name, in a message from a server or a user's code."""
    found = {
        spelling: name
        for name, value in secrets.items()
        for leaf in _leaves(value)
        if not _NO_SECRET.fullmatch(leaf.lower())
        for spelling in (leaf, json.dumps(leaf)[1:-1], repr(leaf)[1:-1])
    }
    if not found:
        return text
    # A short value is replaced only as a whole word, so that the text stays readable.
    patterns = (
        re.escape(spelling)
        if len(spelling) >= 8
        else rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])"
        for spelling in sorted(found, key=len, reverse=True)
    )
    return re.sub("|".join(patterns), lambda match: f"[{found[match[0]]}]", text)


def _leaves(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _leaves(inner)
    else:
        yield str(value)
        if isinstance(value, str) and value.lower().startswith("bearer "):
            yield value.split()[-1]


def _hide_all_but_public(values: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    return {name: v if name in _PUBLIC_IN_FORMAT_1 else hide(v) for name, v in values.items()}
