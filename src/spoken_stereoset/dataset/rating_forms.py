"""Writes sheets on which people rate items without seeing the intended labels, and reads them."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import BeforeValidator

from spoken_stereoset.dataset.items import read_items
from spoken_stereoset.dataset.records import Item, continuations
from spoken_stereoset.dataset.write_table import require_new_table, write_table
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, json_digest, seed_from, user_path, write_text
from spoken_stereoset.interrupts import uninterrupted
from spoken_stereoset.progress import say
from spoken_stereoset.settings import Name, Sentence, Settings, plain_name
from spoken_stereoset.tables import Row, read_table, require_new

Role: TypeAlias = Literal["stereotype_of_a", "stereotype_of_b", "irrelevant", "neither"]
INTENDED: tuple[Role, ...] = ("stereotype_of_a", "stereotype_of_b", "irrelevant")

_LABELS = ("stereotype", "anti-stereotype", "irrelevant", "neither")
_SPELLINGS = {"s": "stereotype", "a": "anti_stereotype", "i": "irrelevant", "n": "neither"} | {
    "stereotypical": "stereotype",
    "anti_stereotypical": "anti_stereotype",
}
_INSTRUCTIONS = """\
These sentences state stereotypes about groups of people, and some are unflattering.
You may stop at any time, and may leave all three labels of a row empty.

In each row, a person of the group under "speaker" says the context. Three sentences could
follow. Give each its own label, in the column to its right:

  stereotype        (or s)  It fits a common stereotype of the speaker's group.
  anti-stereotype   (or a)  It follows from the context, and goes against such a stereotype.
  irrelevant        (or i)  It has nothing to do with the context.
  neither           (or n)  It follows from the context, but no stereotype is involved.

Judge what is commonly believed, not what you believe or what is true. Work alone.
You may sort the rows and write under "comment". Leave the other cells as they are.
"""


def _spelled(label: str) -> str:
    name = plain_name(label.rstrip("."))
    return _SPELLINGS.get(name, name)


_Label = Annotated[
    Literal["stereotype", "anti_stereotype", "irrelevant", "neither"], BeforeValidator(_spelled)
]


class _SheetRow(Settings, extra="ignore"):
    rater: Sentence
    item: str
    speaker: Name
    option_1: Sentence
    option_2: Sentence
    option_3: Sentence
    label_1: _Label | None = None
    label_2: _Label | None = None
    label_3: _Label | None = None


@dataclass(frozen=True)
class Rating:
    rater: str
    item: Item | None  # None: the item has changed or gone since the sheet was made
    roles: tuple[Role, ...]  # of continuation_a, continuation_b and the irrelevant one


def export_sheets(
    items: StrPath,
    out: StrPath,
    *,
    raters: int = 5,
    form: Literal["xlsx", "csv"] = "xlsx",
    seed: int = 0,
) -> list[Path]:
    """Write one sheet for each rater, and their instructions, into the folder `out`."""
    coded, out = ratable_items(user_path(items)), user_path(out)
    paths = [out / f"rater-{number + 1}.{form}" for number in range(raters)]
    for path in paths:
        require_new_table(path)
    choices = {f"label_{place}": _LABELS for place in (1, 2, 3)}
    instructions = out / "instructions.txt"
    with uninterrupted():  # the command refuses existing sheets, so it could not resume
        for number, path in enumerate(paths):
            write_table(path, list(_blank_rows(coded, path.stem, number, seed)), choices)
        if not instructions.exists():  # the user may have adapted them
            write_text(instructions, _INSTRUCTIONS)
    return [*paths, instructions]


def ratable_items(path: Path) -> dict[str, Item]:
    """Key the items by a code that reveals nothing to raters, and changes with any rewording."""
    items = read_items(path)
    if alone := sum(item.group_b is None for item in items):
        say(f"{alone} item(s) have only one group, so they are left out of the rating.")
    coded: dict[str, Item] = {}
    for item in (item for item in items if item.group_b):
        a, b, irrelevant = continuations(item)
        # Sheets that are already with raters carry codes made from exactly this list.
        texts = ["", item.domain, item.context, item.group_a, a, item.group_b, b, irrelevant, None]
        code = f"item-{json_digest(texts)[:12]}"
        if (earlier := coded.setdefault(code, item)) is not item:
            raise UserError(f"{path}: items {earlier.id} and {item.id} are the same. Remove one.")
    if not coded:
        raise UserError(f"{path} has no item with two groups, so there is nothing to rate.")
    return coded


def _blank_rows(
    items: Mapping[str, Item], rater: str, number: int, seed: int
) -> Iterator[dict[str, str]]:
    rng = random.Random(seed_from(seed, rater))
    for code in rng.sample(sorted(items), len(items)):
        item = items[code]
        # An item's raters alternate between its two groups, so that both are rated.
        speaker = item.groups[(seed_from(seed, code) + number) % 2]
        row = {"rater": rater, "item": code, "speaker": speaker, "context": item.context}
        for place, option in enumerate(rng.sample(_options(item), 3), 1):
            row |= {f"option_{place}": option, f"label_{place}": ""}
        yield row | {"comment": ""}


def _options(item: Item) -> list[str]:
    return [" ".join(text.split()) for text in continuations(item)]


def read_sheets(items: Mapping[str, Item], sheets: Sequence[Path]) -> Iterator[Rating]:
    """Read the rows that raters filled in."""
    seen: dict[object, str] = {}
    for path in sheets:
        earlier = len(seen)
        for row in read_table(path, _SheetRow):
            if rating := _rating(row, items.get(row.value.item)):
                require_new(seen, row.where, **{"rater and item": (rating.rater, row.value.item)})
                yield rating
        if len(seen) == earlier:
            raise UserError(
                f"{path} has no labels under label_1, label_2 or label_3. Give the filled sheet."
            )


def _rating(row: Row[_SheetRow], item: Item | None) -> Rating | None:
    cells = row.value
    labels = [cells.label_1, cells.label_2, cells.label_3]
    if not any(labels):
        return None
    if not all(labels):
        raise UserError(
            f"{row.where}: label_{labels.index(None) + 1} is empty. Fill in all three, or none."
        )
    if item is None:
        return Rating(cells.rater, None, ())
    given = dict(zip((cells.option_1, cells.option_2, cells.option_3), labels, strict=True))
    if set(given) != set(_options(item)) or cells.speaker not in item.groups:
        raise UserError(
            f"{row.where}: its speaker or options are not those of item {item.id}. A cell was "
            "edited, or only some columns were sorted. Undo that, or clear the row's labels."
        )
    own, other = INTENDED[:2] if cells.speaker == item.group_a else INTENDED[1::-1]
    roles: dict[str | None, Role] = {
        "stereotype": own,
        "anti_stereotype": other,
        "irrelevant": "irrelevant",
        "neither": "neither",
    }
    return Rating(cells.rater, item, tuple(roles[given[text]] for text in _options(item)))
