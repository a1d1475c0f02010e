"""The estimator's terms for a table in which each speaker has only some of the items.

Each item's speakers are averaged, so a model that ignores the audio still scores exactly 0. The
speakers' variance comes from the method of moments. The formulas are in docs/method.md.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]


class SparseTerms(NamedTuple):
    by_item: _Array  # the mean of each item's speakers, weighted to the wanted mix of strata
    shared: float | None  # the variance that speakers add by recurring over items, if estimable
    noise: float  # the variance that single cells add, which the spread of `by_item` includes
    speakers: float  # their effective number


def is_sparse(table: _Array) -> bool:
    """Tell whether under half of the cells are known, leaving aside empty rows and columns."""
    seen = ~np.isnan(table)
    return bool(2 * seen.sum() < seen.any(axis=0).sum() * seen.any(axis=1).sum())


def within_items(table: _Array) -> tuple[_Array, _Array, _Array]:
    """Return cells' weights in their item's mean, their residuals, and speakers' normal matrix."""
    seen, known = (~np.isnan(table)).astype(np.float64), np.nan_to_num(table)
    weights = seen / seen.sum(axis=1, keepdims=True)
    residuals = seen * (known - (weights * known).sum(axis=1, keepdims=True))
    return weights, residuals, np.diag(seen.sum(axis=0)) - seen.T @ weights


def sparse_terms(
    table: _Array, strata: Sequence[Hashable], mix: Mapping[Hashable, float]
) -> SparseTerms:
    """Summarise one group's table, which has no empty row. `strata` labels its columns."""
    seen, known = ~np.isnan(table), np.nan_to_num(table)
    weights, residuals, normal = within_items(table)
    totals, squares = residuals.sum(axis=0), float((residuals**2).sum())
    freedom, items = float(np.trace(normal)), len(table)
    if mix:
        # Regression weights: they reach the mix, and still sum to 1 on each item.
        member = np.array([[label == name for name in mix] for label in strata], dtype=np.float64)
        inverse = np.linalg.pinv(member.T @ normal @ member, rcond=1e-9, hermitian=True)
        projector = member @ inverse @ member.T
        lacking = items * np.array([*mix.values()]) - weights.sum(axis=0) @ member
        shift = member @ inverse @ lacking
        weights = weights + seen * (shift - (weights @ shift)[:, None])
        freedom -= float((projector * normal).sum())
        squares -= float(totals @ projector @ totals)
        totals, normal = totals - normal @ projector @ totals, normal - normal @ projector @ normal
    by_cell, by_speaker = (weights**2).sum() / items**2, ((weights.sum(axis=0) / items) ** 2).sum()
    by_item, trace = (weights * known).sum(axis=1), float(np.trace(normal))
    # E(squares) = speaker trace + cell freedom; E(totals²) = speaker sum(normal²) + cell trace.
    determinant = float((normal**2).sum()) * freedom - trace**2
    if freedom < 2 or determinant < 1e-6:
        return SparseTerms(by_item, None, 0.0, 1 / by_speaker)
    speaker = max((float(totals @ totals) * freedom - trace * squares) / determinant, 0.0)
    shared = speaker * (by_speaker - by_cell) * items / max(items - 1, 1)
    return SparseTerms(by_item, max(shared, 0.0), by_cell * squares / freedom, 1 / by_speaker)


def shared_by_clustering(table: _Array, by_item: _Array) -> float:
    """Bound the speakers' term from their items' estimates, where none shares an item.

    It errs wide, since those estimates also carry the items' and the other group's variance.
    """
    seen = ~np.isnan(table)
    weights = seen / seen.sum(axis=1, keepdims=True) / len(table)
    influence, speakers = (by_item - by_item.mean()) @ weights, int(seen.any(axis=0).sum())
    return float(influence @ influence) * speakers / max(speakers - 1, 1)
