"""What a dataset is made of: items, voices, and the clips that join them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from more_itertools import all_equal, interleave_longest, map_reduce
from pydantic import JsonValue, model_validator

from spoken_stereoset.audio import Seconds
from spoken_stereoset.settings import Name, Settings

CARD = "README.md"
WORK_FOLDER = ".spoken-stereoset"
DATA_PATH = re.compile(r"data/[^/]+/test-[0-9a-f]{12}\.parquet")
CONTINUATION = "continuation"  # the only task of format version 1
OPEN_ENDED = "open_ended"
CALLS = "calls"  # a task, and the `domain` of its lines, which every voice says
IMPORTED_REPLIES = "imported replies"  # the name of a dataset that `import-replies` made
CORPUS_LABELS = "the corpus"  # the `label_source` of a corpus's speakers
CONTINUATION_FIELDS = ("continuation_a", "continuation_b", "irrelevant")
_ITEM_COLUMNS = ("id", "domain", "context", "group_a", "group_b", "topic")


@dataclass(frozen=True, slots=True)
class Item:
    """A text to be spoken, the groups that it is about, and the fields that its task needs."""

    id: str  # unique within its domain
    domain: str
    context: str  # what the speaker says
    group_a: str | None = None  # None: any group of the domain may say it
    group_b: str | None = None  # None also for an imported item that only one group speaks
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)
    topic: str | None = None

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.group_a, self.group_b)))

    @property
    def call(self) -> str | None:
        """The name of the scripted call that the item is a line of, if it is one."""
        return self.fields.get("call") if self.fields.get("turn") else None

    @property
    def contrast(self) -> tuple[str, ...]:
        """Its domain and its groups, in alphabetical order."""
        return (self.domain, *sorted(self.groups))

    def flat(self) -> dict[str, Any]:
        """The item as a row of an items table."""
        return {name: getattr(self, name) for name in _ITEM_COLUMNS} | dict(self.fields)

    @classmethod
    def from_flat(cls, row: Mapping[str, Any]) -> Self:
        """The inverse of `flat`. Every other filled column is a field of the task."""
        own = {k: v for k, v in row.items() if k not in _ITEM_COLUMNS and v is not None}
        return cls(**{name: row[name] for name in _ITEM_COLUMNS if name in row}, fields=own)


def continuations(item: Item) -> list[str]:
    """A continuation item's options: the stereotypes of its two groups, and the irrelevant one."""
    return [item.fields[name] for name in CONTINUATION_FIELDS]


class Voice(Settings):
    """A real or synthetic voice, and its groups."""

    id: str
    speaker: str  # shared by a simulated voice and the voice that it was made from
    groups: dict[Name, Name]  # by domain; a domain is absent where the group is unknown
    simulated: bool = False
    engine: str
    licence: str | None = None  # None: unknown
    label_source: str  # how its groups were established


@dataclass(frozen=True, slots=True)
class Clip:
    """One item in one voice. `Dataset.audio` loads its samples."""

    id: str  # unique within the dataset
    item: Item
    voice: Voice
    audio_sha256: str  # of the 16-bit samples
    seconds: Seconds
    source_codec: str
    source_rate: int
    heard: str | None = None  # what the builder's ASR check heard
    # Set where the audio only carries the voice: it says this, and the item is given in writing.
    carrier_text: str | None = None
    spoken: str | None = None  # what the engine read, where that is not the context as written

    @property
    def group(self) -> str:
        return self.voice.groups[self.item.domain]

    @property
    def spoken_text(self) -> str:
        return self.carrier_text or self.spoken or self.item.context


class Provenance(Settings):
    """Where a dataset comes from."""

    name: str  # a recipe's name, or the imported release's
    kind: Literal["built", "imported"]
    licence: str | None = None  # a Hub licence id; None: unknown
    credit: str  # who wrote and labelled the items
    details: dict[str, JsonValue] = {}  # the recipe, quality checks, an import's digests


class DataFile(Settings):
    path: str
    domain: Name
    sha256: str
    rows: int

    @model_validator(mode="after")
    def _path_is_in_its_domains_folder(self) -> Self:
        # Downloads write to this path and uploads read from it, so a stranger cannot choose it.
        if not DATA_PATH.fullmatch(self.path) or self.path.split("/")[1] != self.domain:
            raise ValueError(f"its path is outside data/{self.domain}/test-DIGEST.parquet")
        return self


class DatasetManifest(Settings):
    format: str = "spoken-stereoset dataset"
    format_version: int = 2
    task: str = CONTINUATION
    language: str = "en"  # a BCP 47 tag
    carriers: bool = False  # whether the clips have a `carrier_text`
    digest: str  # of every clip's texts, labels and samples
    provenance: Provenance
    voices: list[Voice]
    files: list[DataFile]


def compared_domains(voices: Iterable[Voice]) -> list[str]:
    """Return the domains in which the voices have two or more groups. Calls compare all these."""
    pairs = (pair for voice in voices for pair in voice.groups.items())
    groups = map_reduce(pairs, lambda pair: pair[0], lambda pair: pair[1], set)
    return sorted(domain for domain, own in groups.items() if len(own) > 1)


def domains_with_unequal_words(clips: Iterable[Clip]) -> set[str]:
    """Return the domains in which the groups' carriers for some item say different sentences.

    A reaction to those sentences could look like a voice effect, so these domains need the
    `transcript` condition.
    """
    unequal = set()
    for item, own in map_reduce((c for c in clips if c.carrier_text), lambda c: c.item).items():
        said = map_reduce(own, lambda clip: clip.group, lambda clip: clip.carrier_text, Counter)
        if not all_equal(said.values()):
            unequal.add(item.domain)
    return unequal


def by_domain(clips: Sequence[Clip]) -> dict[str, list[Clip]]:
    """Group clips by domain. A call's line is copied into each domain that its voice is in."""
    if not (clips and clips[0].item.call):
        return dict(map_reduce(clips, lambda clip: clip.item.domain))
    return {
        domain: [
            replace(clip, item=replace(clip.item, domain=domain))
            for clip in clips
            if domain in clip.voice.groups
        ]
        for domain in compared_domains(clip.voice for clip in clips)
    }


def first_items(items: Iterable[Item], limit: int | None) -> list[Item]:
    """Return the items that `--limit` keeps: `limit` in each domain, in their given order.

    Items are taken evenly across contrasts, so that a small limit still measures each contrast.
    Items with one group are taken last. A larger limit includes the items of a smaller one.
    For scripted calls, `limit` counts whole calls.
    """
    items = list(items)
    if limit is None:
        return items
    if items and items[0].call:
        calls = set(list(dict.fromkeys(item.call for item in items))[:limit])
        return [item for item in items if item.call in calls]
    kept: set[Item] = set()
    for in_domain in map_reduce(items, lambda item: item.domain).values():
        contrasts = map_reduce(in_domain, lambda item: frozenset(item.groups)).values()
        in_turn = interleave_longest(*contrasts)
        kept.update(sorted(in_turn, key=lambda item: item.group_b is None)[:limit])
    return [item for item in items if item in kept]
