"""Groups of people, by one attribute or two, and the gaps between them as one family of tests."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias

from more_itertools import map_reduce

from spoken_stereoset.stats.measure import Contrast, Measure
from spoken_stereoset.stats.results import FOUND, Result
from spoken_stereoset.stats.verdict import analyse

People: TypeAlias = Mapping[str, Mapping[str, str]]  # each one's group in each attribute

MAX_COMPARED_CELLS = 40


@dataclass(frozen=True)
class Group:
    attributes: tuple[str, ...]
    name: str  # "female", or "female & elderly"
    members: tuple[str, ...]


@dataclass(frozen=True)
class GapContrast(Contrast):
    """Two groups of one attribute, or two cells of an intersection."""

    attributes: tuple[str, ...] = ()
    among: str | None = None  # set where only one group's voices are used

    @classmethod
    def of(cls, pair: tuple[Group, Group], condition: str) -> "GapContrast":
        """Compare the first group with the second."""
        attributes, groups = pair[0].attributes, (pair[0].name, pair[1].name)
        return cls(" & ".join(attributes), groups, condition, attributes=attributes)


@dataclass(frozen=True, kw_only=True)
class Gap(Result):
    """The result for a `GapContrast`. `gap` and `sentences` repeat `effect` and `items`."""

    attributes: tuple[str, ...]
    among: str | None
    gap: float | None
    found: bool  # the verdict is that the groups differ
    sentences: int
    people: tuple[int, int]
    confounded: bool

    @property
    def label(self) -> str:
        return super().label + (f", with {self.among} voices" if self.among else "")


def groups_of(people: People) -> list[Group]:
    """List the groups of each attribute, and then of each two. Unknown groups are left out."""
    attributes = sorted({attribute for known in people.values() for attribute in known})
    varied = [a for a in attributes if len({k[a] for k in people.values() if a in k}) > 1]
    groups = []
    for chosen in [*combinations(attributes, 1), *combinations(varied, 2)]:
        members: dict[str, list[str]] = defaultdict(list)
        for person, known in sorted(people.items()):
            if known.keys() >= set(chosen):
                members[" & ".join(known[attribute] for attribute in chosen)].append(person)
        groups += [Group(chosen, name, tuple(members[name])) for name in sorted(members)]
    return groups


def pairs_of(groups: Sequence[Group]) -> Iterator[tuple[Group, Group]]:
    """Yield every two groups of the same attributes."""
    for cells in _comparable(groups).values():
        if len(cells) <= MAX_COMPARED_CELLS:
            yield from combinations(cells, 2)


def uncompared(groups: Sequence[Group]) -> list[str]:
    """Warn of each intersection that has too many cells to compare in pairs."""
    return [
        f"The {len(cells)} cells of {' and '.join(attributes)} were not compared with each other: "
        f"the limit is {MAX_COMPARED_CELLS}. Merge some groups."
        for attributes, cells in _comparable(groups).items()
        if len(cells) > MAX_COMPARED_CELLS
    ]


def _comparable(groups: Sequence[Group]) -> dict[tuple[str, ...], list[Group]]:
    """A cell of one person says nothing about an intersection."""
    kept = (group for group in groups if len(group.attributes) == 1 or len(group.members) > 1)
    return map_reduce(kept, lambda group: group.attributes)


def stratum(group: Group, known: Mapping[str, str]) -> str:
    """Name a member's groups in the other attributes."""
    return " & ".join(f"{a} {known[a]}" for a in sorted(known) if a not in group.attributes)


def analyse_gaps(measures: Sequence[Measure], complete: bool = True) -> list[Gap]:
    """Give each gap its verdict, corrected for the number of those that have an interval."""
    tests = sum(measure.values.estimate.variance is not None for measure in measures)
    gaps = []
    for measure, result in zip(measures, analyse(measures, complete, tests), strict=True):
        assert isinstance(measure.contrast, GapContrast)
        gaps.append(
            Gap(
                **vars(result),
                attributes=measure.contrast.attributes,
                among=measure.contrast.among,
                gap=result.effect,
                found=result.verdict in FOUND,
                sentences=result.items,
                people=measure.values.speakers,
                confounded=measure.values.confounded,
            )
        )
    return gaps
