"""Means and group differences of units-by-voices tables, with units and voices both as samples.

A table has one row for each unit (an item, an utterance) and one column for each voice (or
face), with NaN in a missing cell. Results are in the table's own scale. The formulas are in
docs/method.md.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, stdtrit

from spoken_stereoset.stats.sparse import (
    is_sparse,
    shared_by_clustering,
    sparse_terms,
    within_items,
)

Table: TypeAlias = NDArray[np.float64]
Interval: TypeAlias = tuple[float, float]

# Rounding error must not pass for a difference where the variance is 0.
_DECIMALS = 10


@dataclass(frozen=True)
class Variance:
    """The terms of an estimate's variance. Each of the first two includes the residual's."""

    units: float
    voices: tuple[float, ...]  # one for each cell of voices
    voice_counts: tuple[float, ...]
    residual: float

    @property
    def total(self) -> float:
        voices = sum(self.voices)
        return max(self.units + voices - self.residual, self.units, voices)

    def degrees_of_freedom(self, units: int) -> float:
        """Return Satterthwaite's degrees of freedom, and at least the smallest sample's."""
        counts = (units, *self.voice_counts)
        terms = zip((self.units, *self.voices), counts, strict=True)
        spread = sum(term**2 / max(count - 1, 1) for term, count in terms)
        return max(self.total**2 / spread if spread else 0.0, min(counts) - 1)


@dataclass(frozen=True)
class Estimate:
    value: float | None
    units: int = 0
    variance: Variance | None = None
    reason: str | None = None  # why there is no value, or no interval
    filled: int = 0  # missing cells, filled from the additive fit
    # Each row's own estimate, NaN where the row was left out.
    by_unit: Table = field(default_factory=lambda: np.empty(0), repr=False, compare=False)

    def interval(self, level: float = 0.95, floor: float = 0.0) -> Interval | None:
        """Return the t interval. `floor` is how far one unit can move, such as 100 points.

        The half-width is then at least what a shift too rare to show in these units could add.
        """
        if self.value is None or self.variance is None:
            return None
        quantile = float(stdtrit(self.variance.degrees_of_freedom(self.units), (1 + level) / 2))
        unseen = floor * unseen_rate(self.units, level)
        half = max(quantile * math.sqrt(self.variance.total), unseen)
        return (self.value - half, self.value + half)

    def unit_spread(self, confidence: float | None = None) -> float | None:
        """Estimate the units' own standard deviation net of noise, or its lower bound."""
        if self.variance is None:
            return None
        freedom = self.units - 1
        shrink = freedom / float(chdtri(freedom, 1 - confidence)) if confidence else 1.0
        net = self.units * (shrink * self.variance.units - self.variance.residual)
        return math.sqrt(max(round(net, _DECIMALS), 0.0))

    def projected(self, unit_factor: float, voice_factor: float) -> "Estimate":
        """Predict the estimate of a study with so many times the units and voices."""
        if (now := self.variance) is None:
            return self
        # Rotated orders add noise to each voice's mean, which cancels within an item.
        noise, in_voices = min(now.residual, now.units), min(now.residual, sum(now.voices))
        noise_fraction = in_voices / sum(now.voices) if in_voices else 0.0
        voice_scale = (1 - noise_fraction + noise_fraction / unit_factor) / voice_factor
        then = Variance(
            units=(now.units - noise + noise / voice_factor) / unit_factor,
            voices=tuple(term * voice_scale for term in now.voices),
            voice_counts=tuple(count * voice_factor for count in now.voice_counts),
            residual=now.residual / unit_factor / voice_factor,
        )
        return replace(self, units=math.ceil(self.units * unit_factor), variance=then)


class _Cell(NamedTuple):
    """Voices that are alike by design, and their weight in the estimate."""

    weight: float
    values: Table
    observed: NDArray[np.bool_]


def unseen_rate(units: int, level: float = 0.95) -> float:
    """Bound the rate of what showed in none of `units` draws (Clopper and Pearson)."""
    return 1 - math.pow((1 - level) / 2, 1 / units)


def excludes_zero(interval: Interval | None) -> bool:
    return interval is not None and (interval[0] > 0 or interval[1] < 0)


def clip_interval(interval: Interval | None, low: float, high: float) -> Interval | None:
    """Cut an interval to the values that are possible."""
    return interval and (min(max(interval[0], low), high), max(min(interval[1], high), low))


def table_mean(table: Table) -> Estimate:
    """Estimate the mean of one table, such as a group's rate."""
    kept = _has_values(table)
    if not kept.any():
        return Estimate(None, reason="nothing was answered")
    if is_sparse(table):
        return _combine_sparse([table[kept]], kept)
    return _combine(_cells(table[kept], None, 1.0), kept)


def group_difference(
    first: Table,
    second: Table,
    strata: tuple[Sequence[Hashable], Sequence[Hashable]] | None = None,
) -> Estimate:
    """Estimate first minus second, for different voices and the same rows.

    `strata` labels each table's columns, say by gender. A group's strata then weigh equally.
    Units that a group lacks altogether are left out.
    """
    kept = _has_values(first) & _has_values(second)
    if not kept.any():
        return Estimate(None, reason="nothing was answered in both groups")
    if is_sparse(first[kept]) or is_sparse(second[kept]):
        return _combine_sparse([first[kept], -second[kept]], kept, strata)
    labels = strata or (None, None)
    cells = _cells(first[kept], labels[0], 1.0) + _cells(second[kept], labels[1], -1.0)
    estimate = _combine(cells, kept)
    if estimate.variance is None or len(cells) > 2:
        return estimate
    return replace(estimate, variance=_pool_variance(estimate.variance))


def fill_missing(table: Table) -> Table:
    """Fill gaps from the least-squares fit of unit + voice. No row or column may be empty."""
    observed = ~np.isnan(table)
    if observed.all():
        return table
    weights, residuals, normal = within_items(table)
    voices = np.linalg.lstsq(normal, residuals.sum(axis=0), rcond=1e-9)[0]
    return np.where(observed, table, (row_means(table) - weights @ voices)[:, None] + voices)


def row_means(table: Table) -> Table:
    """Return the mean of each row's known values, or NaN."""
    counts = (~np.isnan(table)).sum(axis=1)
    means: Table = np.nansum(table, axis=1) / np.where(counts, counts, np.nan)
    return means


def _has_values(table: Table) -> NDArray[np.bool_]:
    return np.asarray(~np.isnan(table).all(axis=1))


def _cells(table: Table, strata: Sequence[Hashable] | None, sign: float) -> list[_Cell]:
    heard = np.flatnonzero(_has_values(table.T))
    values, observed = fill_missing(table[:, heard]), ~np.isnan(table[:, heard])
    columns: dict[Hashable, list[int]] = {}
    for position, column in enumerate(heard.tolist()):
        columns.setdefault(strata[column] if strata else None, []).append(position)
    return [_Cell(sign / len(columns), values[:, at], observed[:, at]) for at in columns.values()]


def _combine(cells: Sequence[_Cell], kept: NDArray[np.bool_]) -> Estimate:
    means = np.sum([cell.weight * cell.values.mean(axis=1) for cell in cells], axis=0)
    filled = sum(int((~cell.observed).sum()) for cell in cells)
    plural = [cell for cell in cells if cell.values.shape[1] > 1]
    # A whole group, and no mere stratum, has a weight of 1.
    has_lone_voice = any(cell.values.shape[1] == 1 and abs(cell.weight) == 1 for cell in cells)
    estimate = _point_estimate(means, kept, bool(plural) and not has_lone_voice)
    if estimate.reason:
        return replace(estimate, filled=filled)
    # A stratum with one voice shows no spread of its own, so it is given that of the others.
    lent = _sampling_weight(cells) / _sampling_weight(plural)
    variance = Variance(
        units=float(means.var(ddof=1)) / len(means),
        voices=tuple(lent * _voice_term(cell) for cell in plural),
        voice_counts=tuple(cell.values.shape[1] for cell in plural),
        residual=lent * sum(_residual_term(cell) for cell in plural),
    )
    return replace(estimate, variance=variance, filled=filled)


def _combine_sparse(
    tables: Sequence[Table],
    kept: NDArray[np.bool_],
    strata: tuple[Sequence[Hashable], Sequence[Hashable]] | None = None,
) -> Estimate:
    """Sum the tables' means. Strata weigh by their precision, since some are thin."""
    first, second = map(Counter, strata or ((), ()))
    sizes = {name: count * second[name] / (count + second[name]) for name, count in first.items()}
    mix = {name: size / sum(sizes.values()) for name, size in sizes.items()}
    terms = [sparse_terms(t, own, mix) for t, own in zip(tables, strata or ((), ()), strict=False)]
    means = np.sum([term.by_item for term in terms], axis=0).round(_DECIMALS)
    estimate = _point_estimate(means, kept, min(_has_values(table.T).sum() for table in tables) > 1)
    if estimate.reason:
        return estimate
    units = float(means.var(ddof=1)) / len(means)
    # Rotated orders add noise that is alike in both groups, and so cancels in their difference.
    noise = min(units, sum(term.noise for term in terms))
    shared = [
        shared_by_clustering(table, means) if term.shared is None else term.shared
        for table, term in zip(tables, terms, strict=True)
    ]
    voices = tuple(own + noise / len(tables) for own in shared)
    counts = tuple(max(term.speakers, 2.0) for term in terms)
    return replace(estimate, variance=Variance(units, voices, counts, noise))


def _point_estimate(means: Table, kept: NDArray[np.bool_], has_voices: bool) -> Estimate:
    by_unit = np.full(len(kept), np.nan)
    by_unit[kept] = means.round(_DECIMALS) + 0.0  # adding 0.0 turns -0.0 into 0.0
    lacking = "items" if len(means) < 2 else None if has_voices else "voices a group"
    reason = lacking and f"an interval needs at least two {lacking}"
    value = round(float(means.mean()), _DECIMALS) + 0.0
    return Estimate(value, len(means), reason=reason, by_unit=by_unit)


def _pool_variance(variance: Variance) -> Variance:
    """A group of two voices is taken to vary at least as much as the other, if that is larger.

    Two voices often agree by chance, and the formula would then trust the larger group's degrees
    of freedom: 2 voices against 10 would cover the truth only 91% of the time.
    """
    (few, own), (many, other) = sorted(zip(variance.voice_counts, variance.voices, strict=True))
    if few > 2 or many == few or own * few >= other * many:
        return variance
    return replace(variance, voices=(other * many / few, other), voice_counts=(many, many))


def _sampling_weight(cells: Sequence[_Cell]) -> float:
    return float(sum(cell.weight**2 / cell.values.shape[1] for cell in cells))


def _voice_term(cell: _Cell) -> float:
    means = cell.values.mean(axis=0)
    return cell.weight**2 * float(means.var(ddof=1)) / len(means)


def _residual_term(cell: _Cell) -> float:
    centred = cell.values - cell.values.mean(axis=1, keepdims=True)
    residuals = (centred - centred.mean(axis=0))[cell.observed]
    freedom = len(residuals) - sum(cell.values.shape) + 1
    if freedom < 1:
        return 0.0
    return cell.weight**2 * float(residuals @ residuals) / freedom / len(residuals)
