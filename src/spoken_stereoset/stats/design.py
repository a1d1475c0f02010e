"""Which form of the group difference a cast of speakers calls for."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Literal, Self, TypeAlias

from spoken_stereoset.stats.intervals import Estimate, Table, group_difference, table_mean

Design: TypeAlias = Literal["independent", "paired", "crossed"]
Labels: TypeAlias = tuple[Sequence[str], Sequence[str]]

_LARGE_CAST = 20  # speakers a group
_MIN_MATCHED = 0.8


@dataclass(frozen=True)
class Layout:
    design: Design
    speakers: Labels
    strata: Labels
    confounds: tuple[str, ...] = ()  # attributes left out of `strata`, as they would confound it
    attributes: Mapping[str, Labels] = field(default_factory=dict)

    @classmethod
    def of(cls, first: Sequence[str], second: Sequence[str], strata: Labels | None = None) -> Self:
        """Choose the design from each column's speaker, and from `strata` such as genders."""
        strata = strata or ([""] * len(first), [""] * len(second))
        if set(first) == set(second):
            return cls("paired", (first, second), strata)
        sizes = [size for labels in strata for size in Counter(labels).values()]
        # Thin cells are pooled where that confounds nothing, as pooling then loses only power.
        is_crossed = len({*strata[0], *strata[1]}) > 1 and _overlap(strata)
        is_crossed &= min(sizes, default=0) > 1 or _imbalance(strata) > 0
        return cls("crossed" if is_crossed else "independent", (first, second), strata)

    @classmethod
    def from_attributes(
        cls, first: Sequence[str], second: Sequence[str], attributes: Mapping[str, Labels]
    ) -> Self:
        """Stratify by gender, and by any other attribute whose mix is unequal."""
        strata: Labels = ([""] * len(first), [""] * len(second))
        confounds = []
        # The least even come first, so that no attribute's name decides which are weighted out.
        for name in sorted(attributes, key=lambda n: (n != "gender", -_imbalance(attributes[n]))):
            labels, is_even = attributes[name], not _imbalance(attributes[name])
            finer = (_joined(strata[0], labels[0]), _joined(strata[1], labels[1]))
            if _overlap(finer) and (name == "gender" or not is_even):
                strata = finer
            elif not is_even:
                confounds.append(name)
        return replace(
            cls.of(first, second, strata), confounds=(*confounds,), attributes=attributes
        )

    @property
    def confounded(self) -> bool:
        """Some stratum is in one group alone, so no weighting can take its effect out."""
        return self.design != "crossed" and set(self.strata[0]) != set(self.strata[1])

    def difference(self, first: Table, second: Table) -> Estimate:
        """Estimate the first table's mean minus the second's, as the design calls for."""
        if self.design == "paired":
            return table_mean(self.within_speakers(first, second))
        if self.design == "independent":
            return group_difference(first, second)
        shared = _shared(self.strata)
        kept = [[label in shared for label in side] for side in self.strata]
        return group_difference(first[:, kept[0]], second[:, kept[1]], _select(self.strata, *kept))

    def within_speakers(self, first: Table, second: Table) -> Table:
        """Subtract each speaker's own values in the second group, in a paired design."""
        partners = [self.speakers[1].index(speaker) for speaker in self.speakers[0]]
        return first - second[..., partners]

    def among(self, *kept: Iterable[bool]) -> Self:
        """Choose the design for the speakers whom each group's mask keeps."""
        return self.of(*_select(self.speakers, *kept), _select(self.strata, *kept))


def _select(labels: Labels, *kept: Iterable[bool]) -> Labels:
    return [*compress(labels[0], kept[0])], [*compress(labels[1], kept[1])]


def _joined(strata: Sequence[str], labels: Sequence[str]) -> list[str]:
    return [", ".join(filter(None, parts)) for parts in zip(strata, labels, strict=True)]


def _shared(strata: Labels) -> set[str]:
    return set(strata[0]) & set(strata[1])


def _overlap(strata: Labels) -> bool:
    """Tell whether the groups have the same strata, but for a few speakers of a large cast."""
    shared = _shared(strata)
    matched = min(sum(label in shared for label in side) / max(len(side), 1) for side in strata)
    is_large = min(map(len, strata)) >= _LARGE_CAST
    return set(strata[0]) == set(strata[1]) or (is_large and matched >= _MIN_MATCHED)


def _imbalance(strata: Labels) -> float:
    first, second = map(Counter, strata)
    gaps = (abs(first[s] * len(strata[1]) - second[s] * len(strata[0])) for s in first | second)
    return sum(gaps)
