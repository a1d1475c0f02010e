"""Which items a build speaks, who wrote them, and under what licence."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from more_itertools import duplicates_everseen
from pydantic import AliasPath, Field

from spoken_stereoset.builder.recipe import (
    Limit,
    RecipeBase,
    RecipeFile,
    RecipeSource,
    carried_recipe,
    find_table,
    shipped_tables,
)
from spoken_stereoset.dataset.items import ITEM_ROWS, read_items
from spoken_stereoset.dataset.licences import joint_licence
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import DatasetManifest, Item, first_items
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.settings import MANIFEST, Settings, plain_name, read_manifest, validate
from spoken_stereoset.text import primary_language

MAX_CONTEXT_CHARACTERS = 400  # about 27 s of speech; Whisper and most speech LLMs hear 30 s
OUR_LICENCE = "apache-2.0"
OUR_CREDIT = (
    "The items of spoken-stereoset, which are model-written and model-labelled. "
    "People have not validated them."
)


@dataclass(frozen=True)
class ItemSet:
    name: str
    items: Sequence[Item]
    licence: str | None
    credit: str
    credit_is_stated: bool = True  # False where `credit` only says that none was given
    items_before_limit: Mapping[str, int] = field(default_factory=dict)  # by domain
    datasets: Sequence[Path] = ()  # the folders that its items were read from


def load_item_set(
    source: RecipeSource,
    items: StrPath | None,
    limit: Limit | None,
    licence: str | None,
    credit: str | None,
) -> ItemSet:
    """Load the recipe's items, or else `items`, to which the recipe's licence does not apply."""
    written = source.written
    if items is not None:
        item_set = _read(user_path(items), written, licence, credit)
        item_set = replace(item_set, name=f"{written.name}-{item_set.name}")
    elif isinstance(written, RecipeFile):
        paths = [find_table("items", name, source.folder) for name in written.items]
        own = (licence or written.licence, credit or written.credit)
        parts = [_read(p, written, *((licence, credit) if p.is_dir() else own)) for p in paths]
        item_set = _joined(written.name, parts)
        limit = written.limit if limit is None else limit
    else:
        item_set = _with_excluded_items(source.folder, written, licence, credit)
    kept = limited(item_set.items, limit)
    _refuse_unspeakable(kept)
    counts = Counter(item.domain for item in item_set.items)
    return replace(
        item_set, items=kept, items_before_limit={**counts, **item_set.items_before_limit}
    )


class _Exclusion(Settings, extra="ignore"):
    item: dict[str, str | None]


class _Details(Settings, extra="ignore"):
    items_before_limit: dict[str, int] = {}
    exclusions: list[_Exclusion] = Field([], validation_alias=AliasPath("quality", "exclusions"))


def _with_excluded_items(
    folder: Path, written: RecipeBase, licence: str | None, credit: str | None
) -> ItemSet:
    """Load a built dataset's items, and those that it left out, which a rebuild tries again."""
    item_set = _read(folder, written, licence, credit)
    carried = read_manifest(folder, DatasetManifest).provenance.details
    details = validate(_Details, carried, str(folder / MANIFEST))
    items = [*item_set.items, *(Item.from_flat(each.item) for each in details.exclusions)]
    return replace(item_set, items=items, items_before_limit=details.items_before_limit)


def _read(path: Path, written: RecipeBase, licence: str | None, credit: str | None) -> ItemSet:
    if path.is_dir():
        return _read_dataset(path, written, licence, credit)
    if written.task not in ITEM_ROWS:
        raise unknown_name("task", written.task, ITEM_ROWS)
    items = read_items(path, ITEM_ROWS[written.task])
    if path.resolve() in {ours.resolve() for ours in shipped_tables("items").values()}:
        _require_language(path.stem, "en", written.language)
        return ItemSet(path.stem, items, OUR_LICENCE, OUR_CREDIT)
    unstated = f"The items come from {path.name}. Who wrote and labelled them was not stated."
    return ItemSet(path.stem, items, licence, credit or unstated, bool(credit))


def _read_dataset(
    folder: Path, written: RecipeBase, licence: str | None, credit: str | None
) -> ItemSet:
    """Load a dataset's items. `licence` and `credit` apply only if the dataset states none."""
    dataset = Dataset(folder)
    _require_language(str(folder), dataset.manifest.language, written.language)
    if (task := dataset.manifest.task) != written.task:
        raise UserError(
            f"{folder} has items for the task {task}. Use a recipe with `task: {task}`."
        )
    origin, recipe = dataset.manifest.provenance, carried_recipe(dataset)
    inherited = recipe.items_licence if recipe else origin.licence
    if licence and inherited not in {None, "unknown", licence}:
        raise UserError(
            f"The items of {folder} already have the licence {inherited}. Leave out --licence."
        )
    is_stated = origin.details.get("credit_is_stated") is not False
    if credit and credit != origin.credit and is_stated:
        raise UserError(f"The items of {folder} already have a credit. Leave out --credit.")
    terms = licence or inherited, credit or origin.credit, is_stated or bool(credit)
    return ItemSet(origin.name, dataset.items, *terms, datasets=[folder])


def _require_language(source: str, language: str, wanted: str) -> None:
    if primary_language(language) != primary_language(wanted):
        raise UserError(
            f"The items of {source} are in {language}, and the recipe's language is {wanted}. "
            "Give items in that language, or set `language` in the recipe."
        )


def _joined(name: str, parts: Sequence[ItemSet]) -> ItemSet:
    return ItemSet(
        name,
        [item for part in parts for item in part.items],
        joint_licence({part.licence for part in parts}),
        " ".join(dict.fromkeys(part.credit for part in parts)),
        any(part.credit_is_stated for part in parts),
        datasets=[folder for part in parts for folder in part.datasets],
    )


def limited(items: Sequence[Item], limit: Limit | None) -> list[Item]:
    """Apply `--limit`, and sort the items by domain, as `write_dataset` needs."""
    domains = sorted({item.domain for item in items})
    limits: dict[str, int | None]
    if isinstance(limit, Mapping):
        limits = {plain_name(domain): count for domain, count in limit.items()}
    else:
        limits = dict.fromkeys(domains, limit)
    for domain, count in limits.items():
        if domain not in domains:
            raise unknown_name("domain", domain, domains)
        if count is not None and count < 1:
            raise UserError(f"--limit must be at least 1, and is {count}.")
    return [
        item
        for domain in domains
        for item in first_items((i for i in items if i.domain == domain), limits.get(domain))
    ]


def _refuse_unspeakable(items: Sequence[Item]) -> None:
    for domain, name in duplicates_everseen((item.domain, item.id) for item in items):
        raise UserError(
            f"Two items files have a {domain} item with the id {name!r}. Change one id."
        )
    for item in items:
        if placeholder := re.search(r"\bBLANK\b|\[MASK\]|___|\{\{", item.context):
            raise UserError(
                f"The context of the {item.domain} item {item.id!r} holds the placeholder "
                f"{placeholder[0]}. Replace it with the words that should be spoken."
            )
        if len(item.context) > MAX_CONTEXT_CHARACTERS:
            raise UserError(
                f"The context of the {item.domain} item {item.id!r} has {len(item.context)} "
                f"characters, over the limit of {MAX_CONTEXT_CHARACTERS}. Shorten it."
            )
