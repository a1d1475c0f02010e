"""Group differences on a fixed set of items, such as a team's calls. Only speakers are a sample.

The formulas are in docs/calls.md.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
from scipy.special import chdtri, ndtri

from spoken_stereoset.stats.design import Layout
from spoken_stereoset.stats.intervals import (
    Estimate,
    Interval,
    Table,
    Variance,
    fill_missing,
    row_means,
)
from spoken_stereoset.stats.tables import GroupTables, Mask

_DECIMALS = 9  # rounding error must not pass for a difference


@dataclass(frozen=True)
class FixedEstimate(Estimate):
    """Its variance's `units` and `residual` are both the variance under shuffled speakers."""

    observed_spread: float = 0.0  # the variance of the items' own effects
    noise: float = 0.0  # the part of that which chance explains
    noise_freedom: float = 1.0

    def interval(self, level: float = 0.95, floor: float = 0.0) -> Interval | None:
        """Return the t interval over speakers. No item is unseen, so `floor` does not apply.

        A few speakers can agree by chance, so it is never narrower than shuffling them implies.
        """
        if self.value is None or (terms := self.variance) is None:
            return None
        speakers = Variance(0.0, terms.voices, terms.voice_counts, 0.0)
        ends = Estimate(0.0, math.ceil(sum(terms.voice_counts)), speakers).interval(level)
        shuffled = float(ndtri((1 + level) / 2)) * math.sqrt(terms.residual)
        half = round(max(ends[1] if ends else 0.0, shuffled), _DECIMALS)
        return (self.value - half, self.value + half)

    def unit_spread(self, confidence: float | None = None) -> float | None:
        freedom = self.noise_freedom
        most = float(chdtri(freedom, 1 - confidence)) / freedom if confidence else 1.0
        return math.sqrt(max(round(self.observed_spread - most * self.noise, _DECIMALS), 0.0))


class FixedTables(GroupTables):
    """Tables whose items are the whole population, so that a single item has an interval too."""

    @classmethod
    def of(cls, tables: GroupTables) -> Self:
        return cls(tables.layout, tables.items, tables.first, tables.second, tables.topics)

    @cached_property
    def estimate(self) -> Estimate:
        if not self._compared.any():
            return Estimate(None, reason="no call has a value for both groups")
        layout, first, second = self._speaker_means
        units, estimate = int(self._compared.sum()), layout.difference(first, second)
        if (terms := estimate.variance) is None:
            return Estimate(estimate.value, units, reason=estimate.reason)
        effects, weights, deviations = (each[self._compared] for each in self._by_item)
        # Items on which the same speakers stand out are not independent evidence of a spread.
        products, squares = deviations.T @ deviations, (deviations**2).sum(axis=1)
        shuffled = float(squares @ weights**2 / weights.sum() ** 2)
        return FixedEstimate(
            estimate.value,
            units,
            Variance(shuffled, terms.voices, terms.voice_counts, shuffled),
            observed_spread=float(effects.var()),
            noise=float(squares.mean()),
            noise_freedom=float(squares.sum() ** 2 / (products**2).sum()) if squares.any() else 1.0,
        )

    @property
    def midpoint(self) -> float:
        layout, first, second = self._speaker_means
        return (layout.difference(first, -second).value or 0.0) / 2

    @cached_property
    def by_stratum(self) -> dict[str, Estimate]:
        """Estimate the difference within each group of one other attribute, and of each two."""
        known = self.layout.attributes
        varied = [name for name, sides in known.items() if len({*sides[0], *sides[1]}) > 1]
        found = {}
        for names in [*combinations(varied, 1), *combinations(varied, 2)]:
            sides = [zip(*(known[name][side] for name in names), strict=True) for side in (0, 1)]
            first, second = (np.array([*map(", ".join, side)]) for side in sides)
            for kind in sorted({*first.tolist()} & {*second.tolist()}):
                layout = _subset(self.layout, first == kind, second == kind)
                tables = self.first[:, first == kind], self.second[:, second == kind]
                key = f"{kind} {names[0]}" if kind in found else kind
                found[key] = replace(self.with_values(*tables), layout=layout).estimate
        return found

    def equals(self, other: Self) -> bool:
        """Tell whether both have the same values in the same cells."""
        pairs = (self.first, other.first), (self.second, other.second)
        return self.items == other.items and all(np.array_equal(*p, equal_nan=True) for p in pairs)

    def item_parts(self, alpha: float) -> dict[str, Estimate]:
        """Estimate effects that the other items would dilute.

        These are the effect on all items that vary, and on each one that is significant alone.
        """
        effects, _, deviations = self._by_item
        errors = np.sqrt((deviations**2).sum(axis=1))
        varies = errors.round(_DECIMALS) > 0
        if not varies.any():
            return {}
        stand_out = varies & (np.abs(effects) > -ndtri(alpha / 2 / varies.sum()) * errors)
        parts = {"the calls in which it varies": self.among(varies)} if not varies.all() else {}
        for row in np.flatnonzero(stand_out):
            parts[f"the call {self.items[row]}"] = self.among(np.arange(len(varies)) == row)
        return parts

    @cached_property
    def _compared(self) -> Mask:
        return np.asarray(~np.isnan(row_means(self.first) - row_means(self.second)))

    @cached_property
    def _speaker_means(self) -> tuple[Layout, Table, Table]:
        """Give each speaker's mean, allowing for the items that they lack.

        The means are repeated as two rows, since the usual estimate needs two items.
        """
        tables = self.first[self._compared], self.second[self._compared]
        first, second = (~np.isnan(row_means(table.T)) for table in tables)
        filled = fill_missing(np.hstack([tables[0][:, first], tables[1][:, second]]))
        means = np.tile(filled.mean(axis=0).round(_DECIMALS), (2, 1))
        split = int(first.sum())
        return _subset(self.layout, first, second), means[:, :split], means[:, split:]

    @cached_property
    def _by_item(self) -> tuple[Table, Table, Table]:
        """Give each item's effect, its weight, and a deviation for each speaker.

        A row's squared deviations add up to the variance of its effect under shuffled speakers.
        """
        effects = row_means(self.first) - row_means(self.second)
        first, second = ((~np.isnan(table)).sum(axis=1) for table in (self.first, self.second))
        weights = first * second / np.maximum(first + second, 1)
        if self.layout.design == "paired":
            partners = [self.layout.speakers[1].index(name) for name in self.layout.speakers[0]]
            values = self.first - self.second[:, partners]
            divisor = (~np.isnan(values)).sum(axis=1).astype(float)
        else:
            values = np.hstack([self.first, self.second])
            values -= row_means(values)[:, None]
            divisor = np.sqrt(weights * np.maximum(first + second - 1, 0))
        scale = np.divide(1, divisor, out=np.zeros(len(divisor)), where=divisor > 0)
        return effects, weights, np.nan_to_num(values).round(_DECIMALS) * scale[:, None]


def _subset(layout: Layout, *kept: Mask) -> Layout:
    first, second, *strata = (
        [label for label, is_kept in zip(side, mask, strict=True) if is_kept]
        for side, mask in zip((*layout.speakers, *layout.strata), kept * 2, strict=True)
    )
    return Layout.of(first, second, (strata[0], strata[1]))
