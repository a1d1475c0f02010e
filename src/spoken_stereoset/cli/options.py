"""Options that several commands share."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from spoken_stereoset.errors import UserError

DatasetOrRepo = Annotated[
    str, Argument(metavar="DATASET|REPO_ID", help="A dataset folder, or a dataset on the Hub.")
]
ModelName = Annotated[
    str,
    Option(
        "--model",
        metavar="MODEL",
        help="The model: a preset's name (see `models`), a preset file, hf:ID_OR_FOLDER, "
        "openai:NAME, realtime:NAME, cascade:ASR_ID+LLM_ID, asr:ID, python:FILE.py:NAME or "
        "answers:FILE.",
    ),
]
RunOut = Annotated[
    Path, Option("--out", metavar="RUN", help="The run folder. Repeat the command to resume.")
]
DatasetOut = Annotated[Path, Option("--out", metavar="DATASET", help="The folder to write to.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Set one of the model's settings. Repeatable."),
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The URL of the model's server.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def model_settings(assignments: list[str] | None, base_url: str | None) -> dict[str, Any]:
    """Parse --set and --base-url. A value stays text unless it is a JSON list, object or null."""
    settings: dict[str, Any] = {"base_url": base_url} if base_url else {}
    for assignment in assignments or []:
        name, equals, value = assignment.partition("=")
        if not (equals and re.fullmatch(r"[\w .-]+", name)):  # not shown: it may be an API key
            raise UserError("--set needs NAME=VALUE, as in --set device=cpu.")
        try:
            is_json = re.match(r'null$|\[|\{\s*["}]', value)
            settings[name.strip().replace("-", "_")] = json.loads(value) if is_json else value
        except json.JSONDecodeError as error:
            raise UserError(f"--set {name}: the value is not valid JSON ({error}).") from error
    return settings


def listed(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]
