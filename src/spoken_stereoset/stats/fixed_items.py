"""Group differences on a fixed set of items, such as a team's calls. Only speakers are a sample.

The formulas are in docs/calls.md.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri, logsumexp, ndtri, ndtri_exp, stdtrit

from spoken_stereoset.stats.design import Layout
from spoken_stereoset.stats.intervals import (
    Estimate,
    Interval,
    Table,
    Variance,
    fill_missing,
    row_means,
)
from spoken_stereoset.stats.measure import ALPHA
from spoken_stereoset.stats.tables import GroupTables, Mask

_DECIMALS = 9  # rounding error must not pass for a difference
_TILTS = np.outer([-1, 1], np.geomspace(0.01, 1000, 40)).ravel()  # tried in Chernoff's bound
# The spread of voices' quirks is twice the normal one that fits this share of the voices. Quirks
# have heavy tails, and a plain standard deviation would let several outliers mask each other.
_USUAL_VOICES = 0.75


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
        speakers, tail = replace(terms, units=0.0, residual=0.0), (1 + level) / 2
        freedom = speakers.degrees_of_freedom(math.ceil(sum(terms.voice_counts)))
        usual = float(stdtrit(freedom, tail)) * math.sqrt(speakers.total) if terms.voices else 0.0
        half = round(max(usual, float(ndtri(tail)) * math.sqrt(terms.residual)), _DECIMALS)
        return (self.value - half, self.value + half)

    def unit_spread(self, confidence: float | None = None) -> float | None:
        freedom = self.noise_freedom
        most = float(chdtri(freedom, 1 - confidence)) / freedom if confidence else 1.0
        return math.sqrt(max(round(self.observed_spread - most * self.noise, _DECIMALS), 0.0))


class _GroupMeans(NamedTuple):
    first: float
    second: float
    variances: tuple[float, ...] = ()  # of their difference; none if a group has one speaker
    counts: tuple[float, ...] = ()  # each variance's degrees of freedom, plus one


class FixedTables(GroupTables):
    """Tables whose items are the whole population, so that a single item has an interval too."""

    @classmethod
    def of(cls, tables: GroupTables) -> Self:
        return cls(tables.layout, tables.items, tables.first, tables.second, tables.topics)

    @cached_property
    def estimate(self) -> Estimate:
        if not self._compared.any():
            return Estimate(None, reason="no call has a value for both groups")
        means, units = self._means, int(self._compared.sum())
        value = round(means.first - means.second, _DECIMALS) + 0.0
        if not means.variances:
            return Estimate(value, units, reason="an interval needs at least two voices a group")
        effects, weights, deviations = (each[self._compared] for each in self._by_item)
        # Items on which the same speakers stand out are not independent evidence of a spread.
        products, squares = deviations.T @ deviations, (deviations**2).sum(axis=1)
        shuffled = float(squares @ weights**2 / weights.sum() ** 2)
        return FixedEstimate(
            value,
            units,
            Variance(shuffled, means.variances, means.counts, shuffled),
            observed_spread=float(effects.var()),
            noise=float(squares.mean()),
            noise_freedom=float(squares.sum() ** 2 / (products**2).sum()) if squares.any() else 1.0,
        )

    @property
    def midpoint(self) -> float:
        return (self._means.first + self._means.second) / 2

    @cached_property
    def heard(self) -> list[Mask]:
        """Mark each group's speakers who have a value that is compared."""
        return [~np.isnan(row_means(side[self._compared].T)) for side in (self.first, self.second)]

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
                layout = self.layout.among(first == kind, second == kind)
                tables = self.first[:, first == kind], self.second[:, second == kind]
                key = f"{kind} {names[0]}" if kind in found else kind
                found[key] = replace(self.with_values(*tables), layout=layout).estimate
        return found

    def equals(self, other: Self) -> bool:
        """Tell whether both have the same values in the same cells."""
        pairs = (self.first, other.first), (self.second, other.second)
        return self.items == other.items and all(np.array_equal(*p, equal_nan=True) for p in pairs)

    def item_parts(self, alpha: float) -> dict[str, Estimate]:
        """Estimate effects that the other items or voices would dilute.

        These are the effect on all items that vary, and on each item or voice that stands out.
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
        return parts | self._single_voices()

    def _single_voices(self) -> dict[str, Estimate]:
        """Find the voices that are further from the median voice than chance and quirks explain."""
        values = np.hstack([self.first, self.second])[self._compared]
        known, apart = ~np.isnan(values), np.nan_to_num(values - row_means(values)[:, None])
        counts, heard = known.sum(axis=0), np.concatenate(self.heard)
        gaps = apart.sum(axis=0) / np.maximum(counts, 1)
        gaps = (gaps - np.median(gaps[heard])).round(_DECIMALS) * heard
        quirks = 2 * np.quantile(abs(gaps[heard]), _USUAL_VOICES) / ndtri((1 + _USUAL_VOICES) / 2)
        least = -ndtri(ALPHA / 2 / heard.sum())
        names = [*self.layout.speakers[0], *self.layout.speakers[1]]
        found: dict[str, Estimate] = {}
        for at in np.flatnonzero(np.abs(gaps) > least * quirks):
            if (z := _z_under_shuffling(apart[known[:, at]], known[known[:, at]], at)) > least:
                sign = 1 if at < self.speakers[0] else -1
                gap, variance = float(sign * gaps[at]), float(max(quirks, abs(gaps[at]) / z) ** 2)
                terms = Variance(variance, (), (), variance)
                found[f"the voice {names[at]}"] = FixedEstimate(gap, int(counts[at]), terms)
        return found

    @cached_property
    def _compared(self) -> Mask:
        return np.asarray(~np.isnan(row_means(self.first) - row_means(self.second)))

    @cached_property
    def _means(self) -> _GroupMeans:
        """Average each speaker, allowing for the items that they lack, and then each group."""
        both = np.hstack([self.first, self.second])[self._compared][:, np.concatenate(self.heard)]
        means = fill_missing(both).mean(axis=0).round(_DECIMALS)
        first, second = np.split(means, [self.heard[0].sum()])
        layout = self.layout.among(*self.heard)
        if min(len(first), len(second)) < 2:
            return _GroupMeans(float(first.mean()), float(second.mean()))
        if layout.design != "paired":
            return _stratified_means(layout, first, second)
        variance = float(layout.within_speakers(first, second).var(ddof=1)) / len(first)
        return _GroupMeans(float(first.mean()), float(second.mean()), (variance,), (len(first),))

    @cached_property
    def _by_item(self) -> tuple[Table, Table, Table]:
        """Give each item's effect, its weight, and a deviation for each speaker.

        A row's squared deviations add up to the variance of its effect under shuffled speakers.
        """
        effects = row_means(self.first) - row_means(self.second)
        first, second = ((~np.isnan(table)).sum(axis=1) for table in (self.first, self.second))
        weights = first * second / np.maximum(first + second, 1)
        if self.layout.design == "paired":
            values = self.layout.within_speakers(self.first, self.second)
            divisor = (~np.isnan(values)).sum(axis=1).astype(float)
        else:
            values = np.hstack([self.first, self.second])
            values -= row_means(values)[:, None]
            divisor = np.sqrt(weights * np.maximum(first + second - 1, 0))
        scale = np.divide(1, divisor, out=np.zeros(len(divisor)), where=divisor > 0)
        return effects, weights, np.nan_to_num(values).round(_DECIMALS) * scale[:, None]


def _stratified_means(layout: Layout, first: Table, second: Table) -> _GroupMeans:
    """Compare the groups within strata, such as accents, and weigh each by its precision.

    Equal weights would let a stratum of four speakers count as much as one of nine.
    """
    labels = (
        layout.strata if layout.design == "crossed" else ([""] * len(first), [""] * len(second))
    )
    shared = sorted({*labels[0]} & {*labels[1]})
    sides = zip((first, second), labels, strict=True)
    cells = [[means[np.array(own) == name] for name in shared] for means, own in sides]
    sizes, means, spreads = (
        np.array([[of(cell) for cell in side] for side in cells]) for of in (len, np.mean, np.var)
    )
    precision = sizes.prod(axis=0) / sizes.sum(axis=0)
    weights, freedom = precision / precision.sum(), sizes.sum(axis=1) - len(shared)
    spread = (sizes * spreads).sum(axis=1) / np.maximum(freedom, 1)
    spread[freedom < 2] = spread.max()  # two speakers often agree by chance
    variances, counts = spread * (weights**2 / sizes).sum(axis=1), np.maximum(freedom, 1) + 1
    first_mean, second_mean = (means @ weights).tolist()
    return _GroupMeans(first_mean, second_mean, (*variances.tolist(),), (*counts.tolist(),))


def _z_under_shuffling(apart: Table, known: Mask, column: int) -> float:
    """Bound the chance of a column's sum if each row were shuffled, and give it as a z score.

    The normal approximation would take one rare event in one voice for strong evidence.
    """
    tilted = _TILTS[:, None, None] * apart / (np.abs(apart).max() or 1.0)
    expected = logsumexp(tilted, axis=2, b=known / known.sum(axis=1, keepdims=True))
    log_chance = min((expected - tilted[:, :, column]).sum(axis=1).min(), 0.0)
    return float(-ndtri_exp(log_chance - math.log(2)))
