"""Agreement among raters, and the items that pass the paper's rule."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Literal

from more_itertools import map_reduce

from spoken_stereoset.dataset.rating_forms import INTENDED, Rating, ratable_items, read_sheets
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.dataset.write_table import require_new_table, write_table
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.progress import say
from spoken_stereoset.tables import TABLE_SUFFIXES

# The paper drops items under 50% agreement. In its release, every continuation has at least
# half of its labels as intended, and some have exactly half.
MIN_AGREEMENT = 50
PAPER_RATERS = 5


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


def read_ratings(
    items: StrPath,
    sheets: Iterable[StrPath],
    *,
    out: StrPath | None = None,
    min_raters: int = PAPER_RATERS,
) -> Agreement:
    """Measure agreement on filled sheets, and write the items that pass to the new file `out`."""
    if out is not None:
        require_new_table(user_path(out))
    coded = ratable_items(user_path(items))
    rows = list(read_sheets(coded, [path for sheet in sheets for path in _files(sheet)]))
    if not (ratings := [rating for rating in rows if rating.item]):
        raise UserError(
            f"The sheets match no item of {items}. Give the items file that was used to make them."
        )
    by_item = map_reduce(ratings, lambda rating: rating.item)
    rated = {item: _rated(item, by_item.get(item, []), min_raters) for item in coded.values()}
    if out is not None:
        _write_items(user_path(out), [item for item in rated if rated[item].outcome == "kept"])
    alpha, relevant = (
        krippendorff_alpha([r.roles[k] for r in own] for own in by_item.values() for k in range(n))
        for n in (3, 2)
    )
    undefined = "Krippendorff's alpha needs items with at least two raters, and labels that vary."
    return Agreement(
        alpha=alpha,
        alpha_relevant=relevant,
        reason=undefined if None in (alpha, relevant) else None,
        min_raters=min_raters,
        stale_rows=len(rows) - len(ratings),
        raters=[_rater(name, ratings) for name in sorted({rating.rater for rating in ratings})],
        items=list(rated.values()),
    )


def _files(sheet: StrPath) -> list[Path]:
    """Expand a folder into its table files."""
    path = user_path(sheet)
    found = path.iterdir() if path.is_dir() else []
    # Excel keeps a `~$` file beside each open workbook.
    tables = (p for p in found if p.suffix.lower() in TABLE_SUFFIXES and p.name[0] not in ".~")
    return sorted(tables) or [path]


def krippendorff_alpha(units: Iterable[Sequence[str]]) -> float | None:
    """Return Krippendorff's alpha for nominal labels: 1 is full agreement, and 0 is chance."""

    def unlike_pairs(counts: Counter[str]) -> float:
        return (counts.total() ** 2 - sum(n**2 for n in counts.values())) / (counts.total() - 1)

    pairable = [Counter(labels) for labels in units if len(labels) > 1]
    pooled = sum(pairable, Counter[str]())
    return 1 - sum(map(unlike_pairs, pairable)) / unlike_pairs(pooled) if len(pooled) > 1 else None


def _rated(item: Item, ratings: Sequence[Rating], min_raters: int) -> RatedItem:
    fewest = min(sum(r.roles[k] == role for r in ratings) for k, role in enumerate(INTENDED))
    agreement = 100 * fewest / len(ratings) if ratings else None
    rated = partial(RatedItem, item.id, item.domain, len(ratings), agreement)
    if agreement is None or len(ratings) < min_raters:
        return rated("too_few_ratings")
    return rated("kept" if agreement >= MIN_AGREEMENT else "dropped")


def _rater(name: str, ratings: Sequence[Rating]) -> Rater:
    own = [rating for rating in ratings if rating.rater == name]
    agreement = fmean(rating.roles[k] == role for rating in own for k, role in enumerate(INTENDED))
    return Rater(name, len(own), 100 * agreement)


def _write_items(out: Path, items: Sequence[Item]) -> None:
    if not items:
        raise UserError(
            f"No item passes, so {out} was not written. Run without --out to see the raters' "
            "agreement. If you have fewer than five raters, lower --min-raters."
        )
    write_table(out, [{name: text or "" for name, text in i.flat().items()} for i in items])
    say(f"Wrote {len(items)} item(s) to {out}.")
