"""What a dataset of real speakers stores in its manifest, so that it can be built again."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from spoken_stereoset.builder.item_set import ItemSet
from spoken_stereoset.dataset.corpora.corpus import CORE_COLUMNS, Corpus, CorpusOptions
from spoken_stereoset.dataset.corpora.groups import GroupRule
from spoken_stereoset.dataset.people import is_demographic
from spoken_stereoset.dataset.records import DatasetManifest, Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import user_path
from spoken_stereoset.settings import MANIFEST, Settings, plain_name, read_manifest, validate
from spoken_stereoset.tables import read_table

REBUILD = "rebuild"  # in `Provenance.details`
_USUAL_PARTS = {None, "train", "dev", "validation", "test"}


class Sampling(Settings):
    """The numbers that decide which speakers are drawn, and which items each gets."""

    speakers: int
    items_per_speaker: int | None
    seed: int


class Record(Settings):
    """The items are stored whole, because a corpus's terms may let only the manifest be shared."""

    sampling: Sampling
    columns: dict[str, str]
    subset: str | None
    split: str | None
    groups: list[GroupRule]
    withheld: list[str]  # the options that name something private, and must be given again
    corpus_licence: str | None
    corpus_credit: str
    items_name: str
    items_licence: str | None
    items: list[dict[str, str | None]]

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        given: CorpusOptions,
        sampling: Sampling,
        items: ItemSet,
        used: Sequence[Item],
    ) -> "Record":
        """Record a build, except for names of local folders and of columns that are not stored."""
        stored = {*CORE_COLUMNS, *(item.domain for item in used)}
        rows = read_table(user_path(given.groups), GroupRule) if given.groups else []
        is_public = corpus.name != Corpus.name
        options: dict[str, tuple[Any, bool]] = {
            "columns": (dict(given.columns), _are_public(given.columns, stored)),
            "subset": (given.subset, is_public or given.subset in _USUAL_PARTS),
            "split": (given.split, is_public or given.split in _USUAL_PARTS),
            "groups": (
                [r.value for r in rows],
                _are_public([r.value.attribute for r in rows], stored),
            ),
        }
        unset: dict[str, Any] = {"columns": {}, "subset": None, "split": None, "groups": []}
        return cls(
            sampling=sampling,
            **unset | {name: value for name, (value, is_safe) in options.items() if is_safe},
            withheld=[name for name, (_, is_safe) in options.items() if not is_safe],
            corpus_licence=corpus.licence,
            corpus_credit=corpus.credit,
            items_name=items.name,
            items_licence=items.licence,
            items=[item.flat() for item in used],
        )


def read_record(source: Path) -> tuple[DatasetManifest, Record, ItemSet]:
    """Read a dataset's folder, or only its manifest."""
    folder = source.parent if source.name == MANIFEST else source
    manifest = read_manifest(folder, DatasetManifest)
    origin = manifest.provenance
    if REBUILD not in origin.details:
        raise UserError(
            f"{source} does not record a draw of real speakers. Use `build speakers --corpus`."
        )
    record = validate(Record, origin.details[REBUILD], str(folder / MANIFEST))
    items = [Item.from_flat(row) for row in record.items]
    is_stated = origin.details.get("credit_is_stated") is not False
    terms = record.items_licence, origin.credit
    return manifest, record, ItemSet(record.items_name, items, *terms, [folder], is_stated)


def _are_public(attributes: Collection[str], stored: Collection[str]) -> bool:
    return all(name in stored or is_demographic(name) for name in map(plain_name, attributes))
