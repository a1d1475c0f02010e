"""Tells a stereotype from preferences that are merely weaker for one group.

Refusing or mishearing a group shrinks its leans towards zero. That fakes effects of opposite
signs on items that lean opposite ways, which cancel once the items are weighted to lean neither.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spoken_stereoset.stats.intervals import Estimate, Table, row_means
from spoken_stereoset.stats.tables import GroupTables, Mask

# The items that lean the rarer way must be this many, and this fraction, to be weighted up.
_MIN_ITEMS, _MIN_FRACTION = 3, 0.05


@dataclass(frozen=True)
class Shrinkage:
    values: GroupTables  # whose difference is the effect
    leans: GroupTables  # the same, before any transcript's lean was taken off

    @cached_property
    def item_leans(self) -> Table:
        """Pool all voices, which under no effect is independent of the groups' difference."""
        pooled = row_means(np.hstack([self.leans.first, self.leans.second])).round(9)
        return np.where(np.isnan(self.values.estimate.by_unit), np.nan, pooled)

    @cached_property
    def sides(self) -> tuple[Mask, Mask]:
        """Return the items that lean to the first group's stereotype, and to the second's."""
        return self.item_leans > 0, self.item_leans < 0

    @property
    def can_balance(self) -> bool:
        fewer = min(side.sum() for side in self.sides)
        return bool(fewer >= max(_MIN_ITEMS, _MIN_FRACTION * self.values.estimate.units))

    @cached_property
    def side_effects(self) -> list[float]:
        return [float(self.values.estimate.by_unit[side].mean()) for side in self.sides]

    def balanced(self) -> Estimate:
        """Estimate the effect with the two sides weighted so that their mean lean is zero."""
        up, down = (abs(float(self.item_leans[side].mean())) for side in self.sides)
        neutral = float((self.item_leans == 0).sum()) / self.values.estimate.units
        return self._weighted(*((1 - neutral) * w / (up + down) for w in (down, up)), neutral)

    def imbalance(self) -> Estimate:
        """Estimate how much stronger the first group's leans are, whichever way they point."""
        return self._weighted(0.5, -0.5, 0.0)

    def groups_lean_apart(self) -> bool:
        """Tell whether the groups lean opposite ways, which shrinking cannot bring about."""
        first, second = (np.nanmean(table) for table in (self.leans.first, self.leans.second))
        return bool(first * second < 0 and min(abs(first), abs(second)) > abs(first - second) / 4)

    def _weighted(self, *weights: float) -> Estimate:
        """Sum the effects of the two sides and of the neutral items, with a stratified variance."""
        effects, items = self.values.estimate.by_unit, self.values.estimate.units
        scale, centre, total = np.zeros(len(effects)), np.zeros(len(effects)), 0.0
        for rows, weight in zip((*self.sides, self.item_leans == 0), weights, strict=True):
            if rows.any():
                scale[rows], centre[rows] = weight * items / rows.sum(), effects[rows].mean()
                total += weight * float(effects[rows].mean())
        first = scale[:, None] * (self.values.first - centre[:, None]) + total
        return self.values.with_values(first, scale[:, None] * self.values.second).estimate
