"""Which items a build speaks, who wrote them, and under what licence."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from more_itertools import duplicates_everseen, map_reduce

from spoken_stereoset.builder import recipe
from spoken_stereoset.builder.recipe import Limit, RecipeBase, RecipeFile, RecipeSource
from spoken_stereoset.dataset.calls import read_calls
from spoken_stereoset.dataset.items import ITEM_ROWS, read_items
from spoken_stereoset.dataset.licences import joint_licence, licence_id
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import (
    CALLS,
    WORK_FOLDER,
    DatasetManifest,
    Item,
    Provenance,
    Voice,
    first_items,
)
from spoken_stereoset.dataset.writer import DOWNLOAD_LOG, NewClip, write_dataset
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
    task: str
    language: str
    paths: Sequence[Path]  # the tables and datasets that its items were read from
    licence: str | None
    credit: str
    credit_is_stated: bool = True  # False where `credit` only says that none was given

    @classmethod
    def stored(cls, items: Sequence[Item], folder: Path, licence: str | None) -> Self:
        """Describe the items of the dataset in `folder` as its manifest does."""
        manifest = read_manifest(folder, DatasetManifest)
        origin, task, language = manifest.provenance, manifest.task, manifest.language
        is_stated = origin.details.get("credit_is_stated") is not False
        return cls(origin.name, items, task, language, [folder], licence, origin.credit, is_stated)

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

    def write(
        self, out: Path, clips: Iterable[NewClip], voices: Sequence[Voice], details: dict[str, Any]
    ) -> Dataset:
        """Write a dataset of these items, and note their files for `check_output`."""
        licence = joint_licence({self.licence}, [voice.licence for voice in voices])
        details = details | {"credit_is_stated": self.credit_is_stated}
        origin = Provenance(
            name=self.name, kind="built", licence=licence, credit=self.credit, details=details
        )
        dataset = write_dataset(out, clips, voices, origin, self.task, self.language)
        write_text(safe_join(out, _PATHS_LOG), "\n".join(sorted(self._path_digests())))
        return dataset

    def _path_digests(self) -> set[str]:
        return {json_digest(str(path.resolve())) for path in self.paths}


def load_item_set(
    source: RecipeSource,
    items: StrPath | None = None,
    limit: Limit | None = None,
    licence: str | None = None,
    credit: str | None = None,
) -> ItemSet:
    """Load the recipe's items, or else `items`, to which the recipe's licence does not apply."""
    written, name, licence = source.written, source.written.name, licence and licence_id(licence)
    if items is not None:
        path, ours = user_path(items), recipe.shipped_tables("items").get(f"{written.task}-{items}")
        path = ours if ours and not path.exists() else path  # as in `build calls --items bank`
        parts = [_read(path, written, licence, credit)]
        name += f"-{items if path == ours else parts[0].name}"
    elif isinstance(written, RecipeFile):
        paths = [recipe.find_table("items", each, source.folder) for each in written.items]
        own = (licence or written.licence, credit or written.credit)
        parts = [_read(p, written, *((licence, credit) if p.is_dir() else own)) for p in paths]
        limit = written.limit if limit is None else limit
    else:
        parts = [_read(source.folder, written, licence, credit)]
    for part in parts:
        if primary_language(part.language) != primary_language(written.language):
            raise UserError(
                f"The items of {part.name} are in {part.language}, and the recipe's language is "
                f"{written.language}. Give items in that language, or set `language` in the recipe."
            )
        if part.task != written.task:
            raise UserError(f"The items of {part.name} need a recipe with `task: {part.task}`.")
    _refuse_unspeakable(kept := limited([item for part in parts for item in part.items], limit))
    return ItemSet(
        name,
        kept,
        written.task,
        written.language,
        [path for part in parts for path in part.paths],
        joint_licence({part.licence for part in parts}),
        " ".join(dict.fromkeys(part.credit for part in parts)),
        any(part.credit_is_stated for part in parts),
    )


def _read(path: Path, written: RecipeBase, licence: str | None, credit: str | None) -> ItemSet:
    if path.is_dir():
        return _read_dataset(Dataset(path), licence, credit)
    if (task := written.task) not in (tasks := [*ITEM_ROWS, CALLS]):
        raise unknown_name("task", task, tasks)
    items = read_calls(path) if task == CALLS else read_items(path, ITEM_ROWS[task])
    if path.resolve() in {ours.resolve() for ours in recipe.shipped_tables("items").values()}:
        return ItemSet(path.stem, items, task, "en", [path], OUR_LICENCE, OUR_CREDIT)
    unstated = f"The items come from {path.name}. Who wrote and labelled them was not stated."
    terms = licence, credit or unstated, bool(credit)
    return ItemSet(path.stem, items, task, written.language, [path], *terms)


def _read_dataset(dataset: Dataset, licence: str | None, credit: str | None) -> ItemSet:
    """Load a dataset's items. `licence` and `credit` apply only if the dataset states none."""
    folder, carried = dataset.folder, recipe.carried_recipe(dataset)
    inherited = carried.items_licence if carried else dataset.manifest.provenance.licence
    if licence and inherited not in {None, "unknown", licence}:
        raise UserError(f"The items of {folder} have the licence {inherited}. Leave out --licence.")
    stored = ItemSet.stored(dataset.items, folder, licence or inherited)
    if credit and credit != stored.credit and stored.credit_is_stated:
        raise UserError(f"The items of {folder} already have a credit. Leave out --credit.")
    return replace(stored, credit=credit, credit_is_stated=True) if credit else stored


def limited(items: Sequence[Item], limit: Limit | None) -> list[Item]:
    """Apply `--limit`, and sort the items by domain, as `write_dataset` needs."""
    domains = sorted({item.domain for item in items})
    given = limit if isinstance(limit, Mapping) else dict.fromkeys(domains, limit)
    limits = {plain_name(domain): count for domain, count in given.items()}
    for domain, count in limits.items():
        if domain not in domains:
            raise unknown_name("domain", domain, domains)
        if count is not None and count < 1:
            raise UserError(f"--limit must be at least 1, and is {count}.")
    by_domain = map_reduce(items, lambda item: item.domain)
    return [item for name in domains for item in first_items(by_domain[name], limits.get(name))]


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
