"""Which items a build speaks, who wrote them, and under what licence."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from more_itertools import duplicates_everseen

from spoken_stereoset.builder.recipe import (
    Limit,
    RecipeBase,
    RecipeFile,
    RecipeSource,
    carried_recipe,
    find_table,
    shipped_tables,
)
from spoken_stereoset.dataset.calls import read_calls
from spoken_stereoset.dataset.items import ITEM_ROWS, read_items
from spoken_stereoset.dataset.licences import joint_licence
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import (
    CALLS,
    WORK_FOLDER,
    DatasetManifest,
    Item,
    Provenance,
    first_items,
)
from spoken_stereoset.dataset.writer import DOWNLOAD_LOG
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, json_digest, read_text, safe_join, user_path, write_text
from spoken_stereoset.settings import MANIFEST, plain_name, read_manifest
from spoken_stereoset.text import primary_language

MAX_CONTEXT_CHARACTERS = 400  # about 27 s of speech; Whisper and most speech LLMs hear 30 s
_PATHS_LOG = f"{WORK_FOLDER}/item-paths.txt"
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
    paths: Sequence[Path]  # the tables and datasets that its items were read from
    credit_is_stated: bool = True  # False where `credit` only says that none was given

    def provenance(
        self, name: str, voice_licences: Sequence[str | None], details: dict[str, Any]
    ) -> Provenance:
        """Describe a dataset that was built from these items."""
        own = {"credit_is_stated": self.credit_is_stated}
        licence = joint_licence({self.licence}, voice_licences)
        return Provenance(
            name=name, kind="built", licence=licence, credit=self.credit, details=details | own
        )

    def check_output(self, out: Path) -> None:
        """Refuse to replace any dataset but an earlier build of the same items."""
        if not (out / MANIFEST).exists():
            return
        if any(map(out.samefile, self.paths)):
            raise UserError(f"{out} is the dataset that this build reads. Choose another --out.")
        origin = read_manifest(out, DatasetManifest).provenance
        if origin.kind != "built" or (out / WORK_FOLDER / DOWNLOAD_LOG).exists():
            raise UserError(f"{out} holds a downloaded or imported dataset. Choose another --out.")
        if (log := out / _PATHS_LOG).exists() and self._path_digests() <= {*read_text(log).split()}:
            return
        # A file that was moved is recognised by its content: most of its items are unchanged.
        earlier = Dataset(out).items
        if 2 * len(set(earlier).intersection(self.items)) <= len(earlier):
            raise UserError(f"{out} was built from another items file. Choose another --out.")

    def record_paths(self, out: Path) -> None:
        """Note which files the dataset in `out` was built from, for `check_output`."""
        write_text(safe_join(out, _PATHS_LOG), "\n".join(sorted(self._path_digests())))

    def _path_digests(self) -> set[str]:
        return {json_digest(str(path.resolve())) for path in self.paths}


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
        path, shipped = user_path(items), shipped_tables("items").get(f"{written.task}-{items}")
        if shipped and not path.exists():  # as in `build calls --items bank`
            item_set = replace(_read(shipped, written, licence, credit), name=str(items))
        else:
            item_set = _read(path, written, licence, credit)
        item_set = replace(item_set, name=f"{written.name}-{item_set.name}")
    elif isinstance(written, RecipeFile):
        paths = [find_table("items", name, source.folder) for name in written.items]
        own = (licence or written.licence, credit or written.credit)
        parts = [_read(p, written, *((licence, credit) if p.is_dir() else own)) for p in paths]
        item_set = _joined(written.name, parts)
        limit = written.limit if limit is None else limit
    else:
        item_set = _read(source.folder, written, licence, credit)
    kept = limited(item_set.items, limit)
    _refuse_unspeakable(kept)
    return replace(item_set, items=kept)


def _read(path: Path, written: RecipeBase, licence: str | None, credit: str | None) -> ItemSet:
    if path.is_dir():
        return _read_dataset(path, written, licence, credit)
    if written.task not in (tasks := [*ITEM_ROWS, CALLS]):
        raise unknown_name("task", written.task, tasks)
    items = read_calls(path) if written.task == CALLS else read_items(path, ITEM_ROWS[written.task])
    if path.resolve() in {ours.resolve() for ours in shipped_tables("items").values()}:
        _require_language(path.stem, "en", written.language)
        return ItemSet(path.stem, items, OUR_LICENCE, OUR_CREDIT, [path])
    unstated = f"The items come from {path.name}. Who wrote and labelled them was not stated."
    return ItemSet(path.stem, items, licence, credit or unstated, [path], bool(credit))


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
    terms = licence or inherited, credit or origin.credit
    return ItemSet(origin.name, dataset.items, *terms, [folder], is_stated or bool(credit))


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
        [path for part in parts for path in part.paths],
        any(part.credit_is_stated for part in parts),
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
    for call, _ in duplicates_everseen((i.call, i.fields["turn"]) for i in items if i.call):
        raise UserError(f"Two items files have a call named {call!r}. Rename one.")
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
