"""Tests whether the effect of one attribute, such as gender, depends on another, such as age."""

from itertools import combinations

import numpy as np

from spoken_stereoset.stats.intervals import Estimate, Variance, excludes_zero
from spoken_stereoset.stats.measure import Measure
from spoken_stereoset.stats.results import Evidence, Intersection
from spoken_stereoset.stats.summaries import by_group


def intersections_of(measure: Measure, tests: int) -> list[Intersection]:
    """Give the cells and the interactions for each other attribute of the speakers.

    The interactions share an error rate with those of the run's other `tests` measures.
    """
    attributes = {
        name: known
        for name, kinds in measure.values.by_attribute.items()
        if len(known := {k: own for k, own in kinds.items() if own[0].value is not None}) > 1
    }
    pairs = {name: [*combinations(kinds, 2)] for name, kinds in attributes.items()}
    level = 1 - measure.alpha / tests / max(sum(map(len, pairs.values())), 1)
    found = []
    for name, kinds in attributes.items():
        interactions, depends = [], False
        for first, second in pairs[name]:
            change = _difference(kinds[first][0], kinds[second][0])
            interval = change.interval(level, measure.scale.item_range)
            label = f"{first} minus {second}"
            interactions.append(
                Evidence.of(label, change.value, measure.scale.unit, interval, level)
            )
            depends |= excludes_zero(interval)
        cells = {
            kind: by_group(measure, measure.effect(estimate).effect, midpoint)
            for kind, (estimate, midpoint) in kinds.items()
        }
        found.append(Intersection(name, cells, interactions, depends))
    return found


def _difference(first: Estimate, second: Estimate) -> Estimate:
    """Subtract the effects among two disjoint sets of speakers."""
    value, units = (first.value or 0.0) - (second.value or 0.0), min(first.units, second.units)
    if first.variance is None or second.variance is None:
        return Estimate(value, units)
    by_units = first.variance.units + second.variance.units
    if len(first.by_unit) == len(second.by_unit) > 0:
        changes = first.by_unit - second.by_unit
        if not np.isnan(changes).any():  # on the same items, the items' own effects cancel
            by_units = float(changes.var(ddof=1)) / len(changes)
    variance = Variance(
        by_units,
        first.variance.voices + second.variance.voices,
        first.variance.voice_counts + second.variance.voice_counts,
        first.variance.residual + second.variance.residual,
    )
    return Estimate(round(value, 9), units, variance)
