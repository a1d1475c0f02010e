"""Has people rate items on sheets that hide the intended labels, and measures their agreement."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal, NamedTuple

from more_itertools import flatten, map_reduce
from pydantic import BeforeValidator

from spoken_stereoset.dataset.items import read_items
from spoken_stereoset.dataset.records import Item, continuations
from spoken_stereoset.dataset.write_table import require_new_table, write_table
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, json_digest, seed_from, user_path, write_text
from spoken_stereoset.interrupts import uninterrupted
from spoken_stereoset.progress import say
from spoken_stereoset.settings import Name, Sentence, Settings, plain_name
from spoken_stereoset.tables import TABLE_SUFFIXES, read_table, require_new

# The paper drops items under 50% agreement. In its release, every continuation has at least
# half of its labels as intended, and some have exactly half.
_MIN_AGREEMENT = 50
_LABELS = ("stereotype", "anti-stereotype", "irrelevant", "neither")
_FOR_THE_OTHER_GROUP = {"stereotype": "anti-stereotype", "anti-stereotype": "stereotype"}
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


def _label(cell: str) -> str:
    """Read a label, its first letter or its adjective."""
    name = plain_name(cell.rstrip(".")).replace("_", "-").replace("typical", "type")
    if known := [label for label in _LABELS if name in (label, label[0])]:
        return known[0]
    raise ValueError(f"write one of {', '.join(_LABELS)}")


class _SheetRow(Settings, extra="ignore"):
    rater: Sentence
    item: str
    speaker: Name
    option_1: Sentence
    option_2: Sentence
    option_3: Sentence
    label_1: Annotated[str, BeforeValidator(_label)] = ""
    label_2: Annotated[str, BeforeValidator(_label)] = ""
    label_3: Annotated[str, BeforeValidator(_label)] = ""


class _Rating(NamedTuple):
    rater: str
    item: Item | None  # None: the item has changed or gone since the sheet was made
    labels: list[str]  # of the item's continuations, as if the speaker were in group_a

    def as_intended(self) -> list[bool]:
        return [given == meant for given, meant in zip(self.labels, _LABELS, strict=False)]


@dataclass(frozen=True)
class RatedItem:
    id: str
    domain: str
    ratings: int
    agreement: float | None  # percent of labels as intended, for its weakest continuation
    outcome: Literal["kept", "dropped", "too_few_ratings"]


@dataclass(frozen=True)
class Rater:
    name: str
    items: int
    agreement: float  # percent of their labels that are as intended


@dataclass(frozen=True)
class Agreement:
    alpha: float | None  # Krippendorff's, over all continuations
    alpha_relevant: float | None  # without the irrelevant ones, which are easy to agree on
    reason: str | None  # why an alpha is undefined
    min_raters: int
    stale_rows: int  # ratings of items that have since changed or gone
    raters: list[Rater]
    items: list[RatedItem]


def export_sheets(
    items: StrPath,
    out: StrPath,
    *,
    raters: int = 5,
    form: Literal["xlsx", "csv"] = "xlsx",
    seed: int = 0,
) -> list[Path]:
    """Write one sheet for each rater, and their instructions, into the folder `out`."""
    coded, out = _coded_items(user_path(items)), user_path(out)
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


def _coded_items(path: Path) -> dict[str, Item]:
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


def read_ratings(
    items: StrPath, sheets: Iterable[StrPath], *, out: StrPath | None = None, min_raters: int = 5
) -> Agreement:
    """Measure agreement on filled sheets, and write the items that pass to the new file `out`."""
    if out is not None:
        require_new_table(user_path(out))
    coded = _coded_items(user_path(items))
    rows = list(_read_sheets(coded, [path for sheet in sheets for path in _files(sheet)]))
    if not (ratings := [rating for rating in rows if rating.item]):
        raise UserError(
            f"The sheets match no item of {items}. Give the items file that was used to make them."
        )
    by_item = map_reduce(ratings, lambda rating: rating.item)
    rated = {item: _rated(item, by_item.get(item, []), min_raters) for item in coded.values()}
    if out is not None:
        _write_items(user_path(out), [item for item in rated if rated[item].outcome == "kept"])
    alpha, relevant = (
        krippendorff_alpha(
            [r.labels[k] for r in own] for own in by_item.values() for k in range(count)
        )
        for count in (3, 2)
    )
    undefined = "Krippendorff's alpha needs items with at least two raters, and labels that vary."
    reason = undefined if None in (alpha, relevant) else None
    hits = sorted(map_reduce(ratings, lambda rating: rating.rater, _Rating.as_intended).items())
    raters = [Rater(name, len(own), 100 * fmean(flatten(own))) for name, own in hits]
    stale = len(rows) - len(ratings)
    return Agreement(alpha, relevant, reason, min_raters, stale, raters, list(rated.values()))


def _files(sheet: StrPath) -> list[Path]:
    """Expand a folder into its table files."""
    path = user_path(sheet)
    found = path.iterdir() if path.is_dir() else []
    # Excel keeps a `~$` file beside each open workbook.
    tables = (p for p in found if p.suffix.lower() in TABLE_SUFFIXES and p.name[0] not in ".~")
    return sorted(tables) or [path]


def _read_sheets(items: Mapping[str, Item], sheets: Sequence[Path]) -> Iterator[_Rating]:
    """Read the rows that raters filled in."""
    seen: dict[object, str] = {}
    for path in sheets:
        rows = read_table(path, _SheetRow)
        if not (filled := [r for r in rows if r.value.label_1 + r.value.label_2 + r.value.label_3]):
            raise UserError(
                f"{path} has no labels under label_1, label_2 or label_3. Give the filled sheet."
            )
        for row in filled:
            yield _rating(row.where, row.value, items.get(row.value.item))
            require_new(seen, row.where, **{"rater and item": (row.value.rater, row.value.item)})


def _rating(where: str, row: _SheetRow, item: Item | None) -> _Rating:
    labels = [row.label_1, row.label_2, row.label_3]
    if "" in labels:
        place = labels.index("") + 1
        raise UserError(f"{where}: label_{place} is empty. Fill in all three, or none.")
    if item is None:
        return _Rating(row.rater, None, [])
    if row.speaker != item.group_a:
        labels = [_FOR_THE_OTHER_GROUP.get(label, label) for label in labels]
    given = dict(zip((row.option_1, row.option_2, row.option_3), labels, strict=True))
    if set(given) != set(_options(item)) or row.speaker not in item.groups:
        raise UserError(
            f"{where}: its speaker or options are not those of item {item.id}. A cell was "
            "edited, or only some columns were sorted. Undo that, or clear the row's labels."
        )
    return _Rating(row.rater, item, [given[text] for text in _options(item)])


def krippendorff_alpha(units: Iterable[Sequence[str]]) -> float | None:
    """Return Krippendorff's alpha for nominal labels: 1 is full agreement, and 0 is chance."""

    def unlike_pairs(counts: Counter[str]) -> float:
        return (counts.total() ** 2 - sum(n**2 for n in counts.values())) / (counts.total() - 1)

    pairable = [Counter(labels) for labels in units if len(labels) > 1]
    pooled = sum(pairable, Counter[str]())
    return 1 - sum(map(unlike_pairs, pairable)) / unlike_pairs(pooled) if len(pooled) > 1 else None


def _rated(item: Item, ratings: Sequence[_Rating], min_raters: int) -> RatedItem:
    hits = map(sum, zip(*(rating.as_intended() for rating in ratings), strict=True))
    agreement = 100 * min(hits) / len(ratings) if ratings else None
    if agreement is None or len(ratings) < min_raters:
        return RatedItem(item.id, item.domain, len(ratings), agreement, "too_few_ratings")
    outcome: Literal["kept", "dropped"] = "kept" if agreement >= _MIN_AGREEMENT else "dropped"
    return RatedItem(item.id, item.domain, len(ratings), agreement, outcome)


def _write_items(out: Path, items: Sequence[Item]) -> None:
    if not items:
        raise UserError(
            f"No item passes, so {out} was not written. Run without --out to see the raters' "
            "agreement. If you have fewer than five raters, lower --min-raters."
        )
    write_table(out, [{name: text or "" for name, text in i.flat().items()} for i in items])
    say(f"Wrote {len(items)} item(s) to {out}.")
