"""Validates settings, YAML files and manifests against their schemas."""

import json
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin

import regex
import yaml
from more_itertools import duplicates_everseen
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    JsonValue,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import ErrorDetails

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import read_text, safe_join

Schema = TypeVar("Schema", bound=BaseModel)

MAX_TEXT_CHARACTERS = 2_000
MANIFEST = "manifest.json"


def without_invisibles(text: str) -> str:
    """Remove the soft hyphens and zero-width spaces of text from Word and the web."""
    return re.sub("[\u00ad\u200b\u2060\ufeff]", "", text)


def plain_name(text: str) -> str:
    """Normalise a name: `Young Adult` and `young-adult` become `young_adult`."""
    visible = unicodedata.normalize("NFKC", without_invisibles(text))
    return re.sub(r"[\s_\u2010-\u2015-]+", "_", visible.strip().casefold())


def _checked_name(text: str) -> str:
    name = plain_name(text)
    # Unlike `re`, `regex` counts vowel signs, such as Devanagari's, as part of a word.
    if not regex.fullmatch(r"\w[\w+]{0,63}", name):
        raise ValueError("a name must have 1 to 64 letters, digits, spaces, hyphens or plus signs")
    return name


def _one_line(text: str) -> str:
    # A line break inside an option would look like another option to the model.
    line = " ".join(unicodedata.normalize("NFC", text).split())
    if control := re.search(r"[\x00-\x1f\x7f-\x9f]", line):
        raise ValueError(f"remove the invisible control character {control[0]!r}")
    return line


Name = Annotated[str, AfterValidator(_checked_name)]
"""A domain or a group. It is safe as a folder's name."""

Sentence = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT_CHARACTERS),
    AfterValidator(_one_line),
]


class Settings(BaseModel):
    """Base of every schema. It is immutable, and an unknown field is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True
    )


def validate(schema: type[Schema], values: object, where: str, hide_values: bool = False) -> Schema:
    """Build `schema` from `values`, or raise a `UserError` that starts with `where`.

    With `hide_values`, or pydantic's `hide_input_in_errors`, no value is quoted: it may be a key.
    """
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        hide = hide_values or schema.model_config.get("hide_input_in_errors", False)
        problems = "; ".join(_describe(problem, schema, hide) for problem in error.errors()[:5])
    raise UserError(f"{where}: {problems}.")


def _describe(problem: ErrorDetails, schema: type[BaseModel], hide: bool) -> str:
    field = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"{field!r} is missing or empty, and needs a value"
    if problem["type"] == "extra_forbidden":
        known = f" (known: {', '.join(schema.model_fields)})" if len(problem["loc"]) == 1 else ""
        return f"{field!r} is not a known field{known}"
    message = problem["msg"].removeprefix("Value error, ")
    value = "not valid" if hide else f"{problem['input']!r:.80}"
    return f"{field!r} is {value}: {message}" if field else message


def typed_setting(name: str, value: JsonValue, annotation: object) -> JsonValue:
    """Convert the text of `--set` to a number, boolean or None, if `annotation` takes that."""
    is_union = get_origin(annotation) in (Union, UnionType)
    kinds = get_args(annotation) if is_union else (annotation,)
    if not isinstance(value, str):
        return value
    if is_union and NoneType in kinds and value.lower() == "none":
        return None
    for kind in (int, float, bool):
        if kind in kinds or (kind is float and int in kinds):
            with suppress(ValidationError):
                return cast(JsonValue, TypeAdapter(kind).validate_python(value))
    if all(kind in (int, float, bool, NoneType) for kind in kinds) and annotation is not NoneType:
        raise UserError(f"--set {name} must be {'true or false' if bool in kinds else 'a number'}.")
    return value if str in kinds else {"true": True, "false": False}.get(value.lower(), value)


class _Loader(yaml.SafeLoader):
    """Keeps `9:30`, `02134` and a listed `no` as text, and refuses a key that is given twice."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        node, is_value = super().compose_node(parent, index), isinstance(index, yaml.Node)
        if isinstance(node, yaml.ScalarNode):
            is_word = node.value.lower() in ("yes", "no", "on", "off") and not is_value
            if is_word or re.fullmatch(r"[-+]?(0\d+|\d+:[\d:.]+)", node.value):
                node.tag = self.DEFAULT_SCALAR_TAG
        elif isinstance(node, yaml.MappingNode):
            for key, _ in duplicates_everseen(node.value, key=lambda pair: str(pair[0].value)):
                raise ValueError(f"Line {key.start_mark.line + 1} repeats the key {key.value}.")
        return node


def read_yaml(path: Path, schema: type[Schema]) -> Schema:
    """Read a YAML file and validate it."""
    try:
        values = yaml.load(read_text(path), _Loader)
    except (yaml.YAMLError, ValueError) as error:  # a date that does not exist is a ValueError
        said = re.sub(r"(?m)^    .*\n +\^$", "", str(error))  # the quoted line may hold a key
        raise UserError(f"{path}: this is not valid YAML. {' '.join(said.split())}") from None
    return validate(schema, values, str(path))


def read_manifest(folder: Path, schema: type[Schema]) -> Schema:
    """Read a dataset's or run's manifest. Refuse another format, or a newer version of it."""
    expected = schema.model_fields["format"].default
    newest = schema.model_fields["format_version"].default
    path = safe_join(folder, MANIFEST)
    if not path.is_file():
        problem = f"it has no {MANIFEST} yet" if folder.is_dir() else "there is no such folder"
        raise UserError(f"{folder} is not a {expected}: {problem}. Check the path.")
    try:
        values = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    found = values.get("format") if isinstance(values, dict) else None
    if found != expected:
        raise UserError(f"{folder} is not a {expected}: its format is {found!r}. Check the path.")
    if isinstance(version := values.get("format_version"), int) and version > newest:
        raise UserError(
            f"{folder} has format version {version}, and this release reads up to version "
            f"{newest}. Upgrade spoken-stereoset."
        )
    return validate(schema, values, str(path))
