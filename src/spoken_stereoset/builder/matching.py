"""Draws matched sets from a corpus: one speaker of each group, with equal other attributes."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from more_itertools import interleave_longest, map_reduce, take

from spoken_stereoset.dataset.corpora.groups import Speakers
from spoken_stereoset.progress import say

MIN_SETS = 2  # an interval needs two speakers in each group
_ENOUGH_SETS = 10  # with fewer, one attribute fewer is matched
_MAX_GROUPS = 4  # for items that name none; a matched set needs a speaker of each


@dataclass(frozen=True)
class Candidates:
    """A contrast's speakers who may be drawn, with spares for those whose audio is unusable."""

    matched_on: list[str]
    not_matched_on: list[str]  # attributes on which too few speakers match
    # One entry for each set to draw. It lists, for each group, the free speakers who match.
    # Entries with the same attributes share those lists.
    slots: list[list[list[str]]]

    def speakers(self) -> Iterator[str]:
        return (speaker for slot in self.slots for pool in slot for speaker in pool)


def commonest_groups(known: Speakers, domain: str) -> tuple[str, ...]:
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


def draw_candidates(
    known: Speakers, domain: str, groups: Sequence[str], wanted: int, rng: random.Random
) -> Candidates:
    """Match `groups` on the other attributes, and draw evenly across their combinations."""
    sides = [known.eligible(domain, group) for group in groups]
    sides = [rng.sample(side, len(side)) for side in sides]
    present = {name for side in sides for speaker in side for name in known.groups[speaker]}
    # Gender and age are given up last.
    names = sorted(present - {domain}, key=lambda name: (name not in ("gender", "age"), name))
    enough = min(_ENOUGH_SETS, wanted, (min(map(len, sides)) + 1) // 2)
    while len(slots := _slots(known, sides, names, wanted)) < enough:
        names.pop()
    return Candidates(names, sorted(present - {domain, *names}), slots)


def _slots(
    known: Speakers, sides: Sequence[list[str]], names: Sequence[str], wanted: int
) -> list[list[list[str]]]:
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
