"""What a dataset is made of: items, voices, and the clips that join them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Literal, Self

from pydantic import JsonValue, model_validator

from spoken_stereoset.audio import Seconds
from spoken_stereoset.settings import Name, Settings

CARD = "README.md"
WORK_FOLDER = ".spoken-stereoset"
DATA_PATH = re.compile(r"data/[^/]+/test-[0-9a-f]{12}\.parquet")


@dataclass(frozen=True, slots=True)
class Item:
    """`continuation_a` is the stereotype of `group_a` and the anti-stereotype of `group_b`."""

    id: str  # unique within its domain
    domain: str
    context: str
    group_a: str
    continuation_a: str
    group_b: str | None  # None for an imported item that only one group speaks
    continuation_b: str
    irrelevant: str
    topic: str | None = None

    @property
    def groups(self) -> tuple[str, ...]:
        return (self.group_a,) if self.group_b is None else (self.group_a, self.group_b)


class Voice(Settings):
    id: str
    speaker: str  # shared by a simulated voice and the voice that it was made from
    groups: dict[Name, Name]  # by domain; a domain is absent where the group is unknown
    simulated: bool = False
    engine: str
    licence: str | None = None  # None: unknown
    label_source: str  # how its groups were established


@dataclass(frozen=True, slots=True)
class Clip:
    id: str  # unique within the dataset
    item: Item
    voice: Voice
    audio_sha256: str  # of the 16-bit samples
    seconds: Seconds
    source_codec: str
    source_rate: int
    heard: str | None = None  # what the builder's ASR check heard

    @property
    def group(self) -> str:
        return self.voice.groups[self.item.domain]


class Provenance(Settings):
    """Where a dataset comes from."""

    name: str  # a recipe's name, or the imported release's
    kind: Literal["built", "imported"]
    licence: str | None = None  # a Hub licence id; None: unknown
    credit: str  # who wrote and labelled the items
    details: dict[str, JsonValue] = {}  # the recipe, quality figures, an import's digests


class DataFile(Settings):
    path: str
    domain: Name
    sha256: str
    rows: int

    @model_validator(mode="after")
    def _has_its_own_place(self) -> Self:
        # Downloads write to this path and uploads read from it, so a stranger cannot choose it.
        if not DATA_PATH.fullmatch(self.path) or self.path.split("/")[1] != self.domain:
            raise ValueError(f"its path is outside data/{self.domain}/test-DIGEST.parquet")
        return self


class DatasetManifest(Settings):
    format: str = "spoken-stereoset dataset"
    format_version: int = 1
    digest: str  # of every clip's texts, labels and samples
    provenance: Provenance
    voices: list[Voice]
    files: list[DataFile]


def first_items(items: Iterable[Item], limit: int | None) -> list[Item]:
    """The items that `--limit` keeps: `limit` in each domain, in their given order.

    Contrasts take turns, and items with one group come last, so that a small limit still
    measures every contrast. A larger limit keeps all that a smaller one kept.
    """
    items = list(items)
    if limit is None:
        return items
    contrasts: dict[str, dict[frozenset[str], list[Item]]] = defaultdict(lambda: defaultdict(list))
    for item in items:
        contrasts[item.domain][frozenset(item.groups)].append(item)
    kept: set[Item] = set()
    for lists in contrasts.values():
        in_turn = filter(None, chain.from_iterable(zip_longest(*lists.values())))
        kept.update(sorted(in_turn, key=lambda item: item.group_b is None)[:limit])
    return [item for item in items if item in kept]
