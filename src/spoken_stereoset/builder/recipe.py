"""Recipes: the YAML file that a user writes, and the full form that a dataset stores."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, PositiveInt

from spoken_stereoset.builder.ages import AgeRanges, read_ages
from spoken_stereoset.builder.cast import Licence, Speaker, read_cast
from spoken_stereoset.builder.engines import with_engine_licence
from spoken_stereoset.dataset.levels import LANGUAGES
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import CALLS, CONTINUATION, Item
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, safe_join, user_path
from spoken_stereoset.models.common.weights import Precision
from spoken_stereoset.resources import find_file, shipped, shipped_files
from spoken_stereoset.settings import MANIFEST, Name, Sentence, Settings, read_yaml, validate

Limit: TypeAlias = int | Mapping[str, int]
"""The number of items to keep: one number for all domains, or a number for each."""


def _supported_language(tag: str) -> str:
    primary, *rest = tag.strip().replace("_", "-").split("-")
    if primary.lower() not in LANGUAGES or not all(re.fullmatch(r"\w{2,8}", r) for r in rest):
        raise ValueError(
            f"{tag!r} is not a supported language. Give a BCP 47 tag, such as es or pt-BR, "
            f"of one of these: {', '.join(sorted(LANGUAGES))}"
        )
    return "-".join([primary.lower(), *rest])


class ClipChecks(Settings):
    """Settings of the check in which a recogniser confirms each clip's words."""

    asr: str | None = "openai/whisper-base"  # None: the words are not checked
    revision: str | None = None
    precision: Precision | Literal["auto"] = "float32"
    # Try a quick pass first. Without it, a cascade with this recogniser reuses every transcript.
    screen: bool = True
    max_cer: float = Field(default=20, ge=0)  # percent of the letters
    attempts: int = Field(default=3, ge=1, le=9)


class RecipeBase(Settings):
    """The fields of a recipe file that a dataset stores unchanged."""

    name: Sentence
    language: Annotated[str, AfterValidator(_supported_language)] = "en"
    task: str = CONTINUATION  # which columns the items have
    age_evidence: Sentence | None = None  # what tests of the simulated ages showed, for the card
    seed: int = 0
    check: ClipChecks = ClipChecks()


class RecipeFile(RecipeBase):
    items: Annotated[
        list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x), Field(min_length=1)
    ]
    limit: PositiveInt | dict[Name, PositiveInt] | None = None
    # Of the user's own items.
    licence: Licence | None = Field(None, validation_alias=AliasChoices("licence", "license"))
    credit: Sentence | None = None
    cast: str
    ages: str | None = None  # by default, the shipped table for the task


class Recipe(RecipeBase):
    """Everything but the items that is needed to rebuild a dataset. It holds no absolute path."""

    credit: str
    items_licence: str | None
    cast: list[Speaker] = Field(min_length=1)
    ages: list[AgeRanges] = []


@dataclass(frozen=True)
class RecipeSource:
    """A recipe, and the file or built dataset that it was read from."""

    written: RecipeFile | Recipe
    folder: Path  # the recipe's paths must stay inside this folder
    dataset: Dataset | None = None

    def cast(self, items: Sequence[Item]) -> list[Speaker]:
        cast = self.written.cast
        if isinstance(cast, str):
            cast = read_cast(find_table("cast", cast, self.folder), items)
        return [with_engine_licence(speaker) for speaker in cast]

    def ages(self) -> list[AgeRanges]:
        if isinstance(self.written, Recipe):
            return self.written.ages
        name = self.written.ages or ("adults" if self.written.task == CALLS else "ages")
        return read_ages(find_table("table of ages", name, self.folder))


def is_dataset(recipe: StrPath) -> bool:
    """Whether `recipe` names a folder. `demo` means the built-in recipe, and `./demo` a folder."""
    return recipe not in shipped_files("build/recipes") and user_path(recipe).is_dir()


def open_recipe(recipe: StrPath) -> RecipeSource:
    """Read a recipe by its shipped name, from a file, or from a built dataset."""
    if not is_dataset(recipe):
        path = find_file("recipe", recipe, "build/recipes")
        return RecipeSource(read_yaml(path, RecipeFile), path.parent)
    dataset = Dataset(recipe)
    if (carried := carried_recipe(dataset)) is None:
        if dataset.manifest.carriers:
            raise UserError(f"{recipe} has real speakers. To rebuild it, name their --corpus.")
        raise UserError(
            f"{recipe} has no recipe to rebuild it from. To synthesise its items, run: "
            f"spoken-stereoset build default --items {recipe} --out DATASET"
        )
    return RecipeSource(carried, dataset.folder, dataset)


def carried_recipe(dataset: Dataset) -> Recipe | None:
    carried = dataset.manifest.provenance.details.get("recipe")
    return None if carried is None else validate(Recipe, carried, str(dataset.folder / MANIFEST))


def shipped_tables(kind: str) -> dict[str, Path]:
    folder = {"items": "items", "cast": "casts", "table of ages": "casts/simulated"}[kind]
    return {path.stem: path for path in shipped(f"build/{folder}").glob("*.csv")}


def find_table(kind: str, name: str, folder: Path) -> Path:
    """Find a built-in table by its name, or a file in the recipe's folder."""
    known = shipped_tables(kind)
    if name in known:
        return known[name]
    path = safe_join(folder, name)
    if not path.suffix and not path.exists():
        raise unknown_name(kind, name, known)
    return path
