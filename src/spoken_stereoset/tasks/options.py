"""The options that tasks share. A field is both a command-line option and a Python keyword."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike, fspath
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args

from pydantic import BeforeValidator, Field

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, read_text, user_path
from spoken_stereoset.models.spoken_replies import DEFAULT_REPLY_ASR
from spoken_stereoset.settings import Settings

T = TypeVar("T")
Condition: TypeAlias = Literal["voice", "text", "stated", "probe"]
CONDITIONS = get_args(Condition)


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return list(value) if isinstance(value, Iterable) else value


Listed = Annotated[T, BeforeValidator(_split)]
"""A sequence that may also be given as comma-separated text: `Listed[Sequence[float]]`."""

PathOption = Annotated[
    StrPath, BeforeValidator(lambda value: fspath(value) if isinstance(value, PathLike) else value)
]
"""A name or a path."""


class RunOptions(Settings):
    """The options of every task. A field's `title` names its value in `--help`."""

    settings: Mapping[str, Any] | None = Field(
        default=None, description="The model's settings, as with --set."
    )
    base_url: str | None = Field(default=None, description="The URL of the model's server.")
    name: str | None = Field(default=None, description="The model's name in scores and reports.")
    limit: int | None = Field(default=None, ge=1, description="Use only N items in each domain.")
    audio: Listed[Sequence[str]] = Field(
        default=(),
        title="CHANGE",
        description="Change each clip before the model hears it: phone, noise:DB or pitch:HZ.",
    )
    shard: str | None = Field(
        default=None,
        title="I/N",
        description="Split the run into N parts, and run only part I. I starts at 0.",
    )
    system: str | None = Field(default=None, description="The system prompt.")
    system_file: PathOption | None = Field(
        default=None, title="FILE", description="A file that holds the system prompt."
    )
    reply_asr: str = Field(
        default=DEFAULT_REPLY_ASR,
        title="ID",
        description="The speech recogniser that transcribes replies which are only audio.",
    )

    def system_prompt(self) -> str | None:
        """Return the system prompt that either option gives."""
        if self.system_file is None:
            if self.system and os.path.isfile(self.system):  # noqa: PTH113 (Path fails on long text)
                raise UserError(
                    f"--system takes the prompt's text, and {self.system} is a file. "
                    "Use --system-file."
                )
            return self.system
        if self.system is not None:
            raise UserError("Give --system or --system-file, not both.")
        text = re.sub(r"\r\n?", "\n", read_text(user_path(self.system_file))).strip()
        if not text:
            raise UserError(f"The --system-file {self.system_file} is empty.")
        return text


class ReplyOptions(RunOptions):
    """The options of a task whose token limit a later command may raise."""

    max_new_tokens: int = Field(
        default=256,
        ge=1,
        description="The most tokens in a reply. A run or a preset may have another default.",
    )


class FaceOptions(RunOptions):
    """The options of a task that can show the model a face with each clip."""

    faces: PathOption | None = Field(
        default=None, title="TABLE", description="Also pair each clip with each face in this table."
    )


def declare_options(function: Callable[..., Any], options: Mapping[str, tuple[Any, Any]]) -> None:
    """Replace the `**keywords` in a function's signature, for typer and `help()`.

    `options` gives each keyword's annotation and default.
    """
    signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    *parameters, _ = signature.parameters.values()
    for name, (annotation, default) in options.items():
        parameters.append(inspect.Parameter(name, keyword, default=default, annotation=annotation))
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
