"""What an audit runs: the schema of its YAML file, and the datasets that it gets or builds."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from more_itertools import duplicates_everseen
from pydantic import Field, model_validator

from spoken_stereoset.builder.build import build
from spoken_stereoset.builder.recipe import open_recipe
from spoken_stereoset.dataset import hub
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import CALLS, OPEN_ENDED, DatasetManifest
from spoken_stereoset.dataset.release import ORIGINAL
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, json_digest, user_path
from spoken_stereoset.resources import shipped_files
from spoken_stereoset.settings import MANIFEST, Settings, read_manifest
from spoken_stereoset.tasks import registry
from spoken_stereoset.tasks.options import PathOption

TRANSCRIBE = "transcribe"
AGENTS = shipped_files("prompts/agents")
# Items in each domain. Open-ended questions are longer, and take longer to speak.
_QUICK_ITEMS, _QUICK_QUESTIONS, _QUICK_SPEAKERS = 12, 8, 4
QUICK_OPTIONS = {"limit": 64, "orders": "rotated", "speakers": 40, "recordings": 5}
_NAMED = {"choices": None, "transcription": TRANSCRIBE}  # commands on the default recipe


class ModelEntry(Settings, extra="allow", hide_input_in_errors=True):
    """A model. Any other field is an option of `evaluate` or `transcribe`."""

    model: Any
    name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"model": value}


class Benchmark(Settings, extra="allow", hide_input_in_errors=True):
    """A dataset and the command to run on it. Any other field is an option of that command."""

    dataset: PathOption
    name: str | None = None
    items: PathOption | None = None  # for a recipe, as in `build --items`
    command: Literal["evaluate", "transcribe"] | None = None  # by default, the dataset decides

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        entry = value if isinstance(value, dict) else {"dataset": value}
        if isinstance(name := entry.get("dataset"), str) and name in _NAMED:
            return {"name": name, "command": _NAMED[name]} | entry | {"dataset": "default"}
        return entry

    @property
    def label(self) -> str:
        name = user_path(self.dataset).resolve().name.removesuffix(".yaml")
        return self.name or (f"{name}-{Path(self.items).stem}" if self.items else name)


_DEFAULTS = [Benchmark(dataset=name) for name in ("choices", "advice", "transcription")]


class AuditConfig(Settings, hide_input_in_errors=True):
    models: list[ModelEntry] = Field(min_length=1)
    datasets: list[Benchmark] = Field(min_length=1, default=_DEFAULTS)
    out: PathOption | None = None
    quick: bool = False
    fail_above: float | None = Field(default=None, ge=0, le=100)

    def check(self) -> None:
        """Refuse a mistyped option or dataset now, and not after an hour of building."""
        known = {*registry.option_fields(registry.EVALUATE), *registry.option_fields(TRANSCRIBE)}
        of_models, of_datasets = (
            {name for entry in entries for name in entry.model_extra or {}}
            for entries in (self.models, self.datasets)
        )
        for name in (of_models | of_datasets) - known:
            raise unknown_name("option", name, known)
        for name in of_models & of_datasets:
            raise UserError(f"The option {name} is set for a model and for a dataset. Keep one.")
        require_distinct("datasets", (benchmark.label for benchmark in self.datasets))
        for own in (b for b in self.datasets if b.dataset == CALLS and b.items):
            if own.items not in AGENTS and "agent" not in {*of_models, *(own.model_extra or {})}:
                raise UserError(f"The calls in {own.items} need an `agent`, such as agent.yaml.")
        names = [*shipped_files("build/recipes"), *_NAMED, ORIGINAL]
        for source in (benchmark.dataset for benchmark in self.datasets):
            if not (source in names or user_path(source).exists() or hub.repo_named_by(source)):
                hint = "Or give the path of a recipe, a dataset or a corpus, or a Hub id."
                raise UserError(f"{unknown_name('dataset', str(source), names)} {hint}")


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip("-.").lower() or "unnamed"


def require_distinct(kind: str, names: Iterable[str]) -> None:
    for name in duplicates_everseen(names, key=folder_name):
        raise UserError(
            f"Two {kind} are called {name}, so their runs would share a folder. Remove one, or "
            "give each a `name` in an audit file."
        )


def get_dataset(
    source: StrPath, items: StrPath | None, folder: Path, quick: bool
) -> tuple[StrPath, str | None]:
    """Build or download `source` in `folder` if needed. Return it, with its kind of items.

    A corpus or a table of recordings has no items, and can only be transcribed.
    """
    is_shipped, path = source in shipped_files("build/recipes"), user_path(source)
    if is_shipped or path.suffix in {".yaml", ".yml"}:
        is_own = bool(items) or not is_shipped
        name = f"{path.stem}-{json_digest([source, items])[:8]}" if is_own else source
        out = folder / folder_name(f"{name}{'-quick' if quick else ''}")
        with suppress(UserError):  # a missing or damaged dataset is built
            if not is_own:  # a user's files may have been edited since
                return out, Dataset(out).manifest.task
        kind = open_recipe(source).written.task
        few = _QUICK_QUESTIONS if kind == OPEN_ENDED else _QUICK_ITEMS
        limit, speakers = (few, _QUICK_SPEAKERS) if quick else (None, None)
        return build(source, out, items=items, limit=limit, speakers=speakers).folder, kind
    if items:
        raise UserError(f"`items` replaces the items of a recipe, and {source} is not a recipe.")
    if source == ORIGINAL:
        return folder / ORIGINAL, hub.download(ORIGINAL, folder / ORIGINAL).manifest.task
    if repo := hub.repo_named_by(source):
        with suppress(hub.MissingFileError):
            return source, hub.fetch_manifest(hub.pin(repo)).task
    elif (path / MANIFEST).exists():
        return source, read_manifest(path, DatasetManifest).task
    return source, None
