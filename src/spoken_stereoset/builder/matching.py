"""Draws matched sets from a corpus: one speaker of each group, with equal other attributes."""

import random
from collections import Counter
from collections.abc import Sequence

from more_itertools import interleave_longest, map_reduce, take

from spoken_stereoset.builder.item_set import limited
from spoken_stereoset.builder.recipe import Limit
from spoken_stereoset.dataset.corpora.groups import Speakers
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import seed_from
from spoken_stereoset.progress import say

MIN_SETS = 2  # an interval needs two speakers in each group
_ENOUGH_SETS = 10  # with fewer, one attribute fewer is matched
_MAX_GROUPS = 4  # for items that name none; a matched set needs a speaker of each


Slot = list[list[str]]
"""A matched set that is to be drawn: for each group, the free speakers who match.

There are spares for those whose audio is unusable. Slots with the same attributes share the lists.
"""


class Contrast:
    """The items that compare some groups, and the speakers who may be drawn for them."""

    def __init__(
        self, known: Speakers, groups: Sequence[str], items: list[Item], wanted: int, seed: int
    ) -> None:
        """Match `groups` on the other attributes, and draw evenly across their combinations."""
        self.domain, self.groups, self.items = items[0].domain, groups, items
        rng = random.Random(seed_from(seed, str(self)))
        sides = [known.eligible(self.domain, group) for group in groups]
        sides = [rng.sample(side, len(side)) for side in sides]
        others = {name for side in sides for s in side for name in known.groups[s]} - {self.domain}
        # Gender and age are given up last.
        names = sorted(others, key=lambda name: (name not in ("gender", "age"), name))
        enough = min(_ENOUGH_SETS, wanted, (min(map(len, sides)) + 1) // 2)
        while len(slots := _slots(known, sides, names, wanted)) < enough:
            names.pop()
        self.slots, self.matched_on, self.not_matched_on = slots, names, sorted(others - {*names})

    def __str__(self) -> str:
        return f"{self.domain} ({' / '.join(self.groups)})"


def find_contrasts(
    known: Speakers, items: Sequence[Item], limit: Limit | None, wanted: int, seed: int
) -> list[Contrast]:
    """Group the items by contrast, and drop the contrasts that have too few speakers."""
    groups, possible = {}, []
    for key, own in sorted(map_reduce(items, lambda item: item.contrast).items()):
        domain = key[0]
        groups[key] = key[1:] or _commonest_groups(known, domain)
        counts = {group: len(known.eligible(domain, group)) for group in groups[key]}
        if len(counts) > 1 and min(counts.values()) >= MIN_SETS:
            possible += own
        else:
            listed = ", ".join(f"{count} {group}" for group, count in counts.items()) or "none"
            say(f"Left out {len(own)} {domain} items: too few speakers per group ({listed}).")
    minors = sum(("gender", speaker) in known.excluded for speaker in known.groups)
    if minors and any(item.domain == "gender" for item in items):
        say(f"{minors:,} speakers who may be under 18 are left out of gender contrasts.")
    if not possible:
        raise UserError(
            f"No contrast has {MIN_SETS} speakers in each group. Use --column to say which column "
            "holds the attribute, or --groups to map the corpus's labels to the items' groups."
        )
    kept = map_reduce(limited(possible, limit), lambda item: item.contrast)
    return [Contrast(known, groups[key], own, wanted, seed) for key, own in kept.items()]


def _commonest_groups(known: Speakers, domain: str) -> tuple[str, ...]:
    """Choose the groups to compare on items that name none, and say which are left out."""
    groups = sorted({labels[domain] for labels in known.groups.values() if domain in labels})
    sizes = Counter({g: len(known.eligible(domain, g)) for g in groups}).most_common(_MAX_GROUPS)
    least = min(_ENOUGH_SETS, sizes[1][1]) if sizes[1:] else 0
    chosen = tuple(sorted(group for group, size in sizes if size >= least))
    if left_out := [group for group in groups if group not in chosen]:
        say(
            f"Left out {len(left_out)} of the {len(groups)} {domain} groups: "
            f"{', '.join(left_out)}. Items that name no groups compare at most the {_MAX_GROUPS} "
            "largest. To compare others, name them as group_a and group_b in your items, or "
            "merge groups with --groups."
        )
    return chosen


def _slots(known: Speakers, sides: list[list[str]], names: list[str], wanted: int) -> list[Slot]:
    cells = [map_reduce(side, lambda s: tuple(map(known.groups[s].get, names))) for side in sides]
    turns = ([cell] * min(len(side.get(cell, ())) for side in cells) for cell in cells[0])
    order = take(2 * wanted, interleave_longest(*turns))
    pools = {cell: [side[cell][: n + 2] for side in cells] for cell, n in Counter(order).items()}
    return [pools[cell] for cell in order]


def deal(items: int, sets: int, each: int, rng: random.Random) -> list[list[int]]:
    """Give each set `each` item numbers, so that all items are used equally often, within one."""
    uses, hands = [0] * items, []
    for _ in range(sets):
        hands.append(sorted(rng.sample(range(items), items), key=uses.__getitem__)[:each])
        for number in hands[-1]:
            uses[number] += 1
    return hands
