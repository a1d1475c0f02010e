"""Effects within parts of a study, which its mean can hide: kinds of speaker, and single ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from spoken_stereoset.stats.design import Labels, Layout
from spoken_stereoset.stats.intervals import Estimate, Table, Variance, excludes_zero, row_means

_OWN_VARIANCE_SPEAKERS = 4  # a kind with fewer borrows the spread of the attribute's other kinds


def by_kind(layout: Layout, first: Table, second: Table) -> dict[str, Estimate]:
    """Estimate the difference within each value of each attribute, and within each stratum.

    A value that only one group has is compared with the whole of the other group.
    """
    found: dict[str, Estimate] = {}
    attributes = dict(layout.attributes)
    if _partition(layout.strata) not in map(_partition, attributes.values()):
        attributes[""] = layout.strata
    uses = Counter(kind for sides in attributes.values() for kind in {*sides[0], *sides[1]})
    for name, labels in attributes.items():
        if all(len(set(side)) < 2 for side in labels):
            continue
        pooled = _pooled_variance((first, second), labels)
        for kind in sorted({*labels[0], *labels[1]}):
            at = [[i for i, label in enumerate(side) if label == kind] for side in labels]
            if sum(map(len, at)) > 1:  # a lone speaker is left to `outlying_speakers`
                at = [own or [*range(len(side))] for own, side in zip(at, labels, strict=True)]
                key = f"{kind or 'unlabelled'} {name}".strip() if uses[kind] > 1 else kind
                found[key] = _within(layout, (first, second), at, pooled)
    return found


def outlying_speakers(
    layout: Layout, first: Table, second: Table, alpha: float, floor: float, distance: float
) -> dict[str, Estimate]:
    """Find speakers who stand out from their group, each with their effect against the other.

    They must do so both against the spread of the other speakers (Grubbs's test) and over items,
    and by more than `distance`.
    """
    sides = (first - row_means(second)[:, None], row_means(first)[:, None] - second)
    effects = [row_means(side.T) for side in sides]
    level = 1 - alpha / max(sum(map(len, effects)), 1)
    found = {}
    for side, at in _extremes(effects, level):
        peers = row_means(np.delete(sides[side], at, axis=1))
        apart = over_items(sides[side][:, at] - peers)
        if abs(apart.value or 0) > distance and excludes_zero(apart.interval(level, floor)):
            found[layout.speakers[side][at]] = over_items(sides[side][:, at])
    return found


def _extremes(effects: Sequence[Table], level: float) -> Iterator[tuple[int, int]]:
    for side, values in enumerate(effects):
        known = np.flatnonzero(~np.isnan(values))
        own, other = values[known], effects[1 - side][~np.isnan(effects[1 - side])]
        freedom = len(own) + len(other) - 3
        if len(own) < 2 or not len(other) or freedom < 1:
            continue
        # Each speaker's distance from the rest of the group, and the rest's sum of squares.
        inflation = len(own) / (len(own) - 1)
        distance = (own - own.mean()) * inflation
        rest = np.maximum(len(own) * own.var() - distance**2 / inflation, 0.0)
        pooled = (rest + len(other) * other.var()) / freedom
        variance = np.maximum(pooled, rest / max(len(own) - 2, 1)) * inflation
        is_far = np.abs(distance) > stdtrit(freedom, (1 + level) / 2) * np.sqrt(variance)
        yield from ((side, int(at)) for at in known[is_far])


def over_items(values: Table) -> Estimate:
    """Estimate one speaker's mean, with the items alone as samples."""
    known = values[~np.isnan(values)]
    variance = Variance(known.var(ddof=1) / len(known), (), (), 0.0) if len(known) > 1 else None
    return Estimate(float(known.mean()) if len(known) else None, len(known), variance)


def _partition(labels: Labels) -> list[int]:
    both = [*labels[0], *labels[1]]
    return [both.index(label) for label in both]


def _pooled_variance(tables: Sequence[Table], labels: Labels) -> tuple[float, int]:
    """Return the variance of speakers of one kind and group, and its degrees of freedom."""
    squares, freedom = 0.0, 0
    for table, side in zip(tables, labels, strict=True):
        means = row_means((table - row_means(table)[:, None]).T)
        for kind in sorted(set(side)):
            own = means[(np.array([*side]) == kind) & ~np.isnan(means)]
            if len(own) > 1:
                squares, freedom = squares + len(own) * float(own.var()), freedom + len(own) - 1
    return squares / max(freedom, 1), freedom


def _within(
    layout: Layout, tables: Sequence[Table], at: Sequence[list[int]], pooled: tuple[float, int]
) -> Estimate:
    names = [[layout.speakers[side][i] for i in at[side]] for side in (0, 1)]
    estimate = Layout.of(names[0], names[1]).difference(tables[0][:, at[0]], tables[1][:, at[1]])
    spread, freedom = pooled
    is_enough = min(map(len, at)) >= _OWN_VARIANCE_SPEAKERS
    if is_enough or estimate.units < 2 or not freedom:
        return estimate
    if layout.design == "paired" and estimate.variance:
        return estimate
    units = float(np.nanvar(estimate.by_unit, ddof=1)) / estimate.units
    voices = spread * sum(1 / len(own) for own in at)
    return replace(estimate, variance=Variance(units, (voices,), (freedom + 1,), 0.0), reason=None)
