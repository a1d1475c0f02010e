"""A run's trials, summed over option orders: one row for each clip, condition and prompt."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from spoken_stereoset.stats.intervals import Table
from spoken_stereoset.stats.tables import ClipGrid, GroupTables, means_by
from spoken_stereoset.study.prompts import LETTERS
from spoken_stereoset.tasks.continuation.orders import ROLES
from spoken_stereoset.tasks.continuation.position import order_free_odds

NON_ANSWERS = ("refusal", "empty", "truncated", "unread", "no_letter")

_CLIP = ["condition", "prompt", "domain", "item_id", "group", "voice", "clip_id"]
_CLIP += ["topic", "group_a", "group_b", "speaker", "simulated"]


def count_by_clip(trials: pd.DataFrame) -> pd.DataFrame:
    """Sum the trials of `Outcomes.choices` over their option orders.

    A row counts its `trials`, those that are `missing` or `unknown`, and each choice, letter and
    cause of a non-answer. It has the means of `p_lean` (half of p_a - p_b) and `log_odds`, and the
    lean in points without the orders' effect, `order_free`.
    """
    chances = trials[["p_a", "p_b"]].astype(float)
    if trials[["p_a", "p_b", "p_irrelevant"]].notna().any(axis=None):
        chances = chances.fillna(0.0)  # a server lists only the likeliest tokens
    counts: dict[str, Any] = {
        **{role: trials[f"chose_{role}"].fillna(0.0) for role in ROLES},
        **{letter: trials["letter"] == letter for letter in LETTERS},
        **{status: trials["status"] == status for status in (*NON_ANSWERS, "missing")},
        "other": trials["choice"] == "other",
        "unknown": trials["unknown"],
        "trials": 1,
    }
    means = {
        "p_lean": (chances["p_a"] - chances["p_b"]) / 2,
        "log_odds": trials["log_odds"],
        "order_free": order_free_odds(trials),
    }
    clips = trials[_CLIP].assign(**counts, **means).groupby(_CLIP, dropna=False)
    # One NaN makes its mean NaN, so that no order is left out unnoticed.
    rows = pd.concat([clips[[*counts]].sum(), clips[[*means]].mean(skipna=False)], axis=1)
    return rows.assign(order_free=100 * (expit(rows["order_free"]) - 0.5)).reset_index()


class ChoiceGrid(ClipGrid):
    """The clip counts of one contrast, condition and prompt."""

    def percent(self, *counts: str) -> Table:
        """Return, for each row, the percentage of its trials that these columns count."""
        total = self.rows[list(counts)].to_numpy().sum(axis=1)
        return self._if_whole(100 * total / self.rows["trials"].to_numpy())

    def towards_first(self, column: str) -> Table:
        """Return a column of a against b, with the first group's stereotype as positive."""
        return self._if_whole(self._sign * self.rows[column].to_numpy())

    def lean(self) -> Table:
        """Return half of: the rate of the first group's stereotype, minus that of the second's."""
        return np.asarray(self._sign * (self.percent("a") - self.percent("b")) / 2)

    def mean_percent(self, *counts: str) -> float:
        """Return the mean of `percent` over the groups, or 0 if nothing is known."""
        rates = pd.Series(self.percent(*counts)).groupby(self.rows["group"].to_numpy()).mean()
        return float(rates.mean()) if rates.notna().any() else 0.0

    def net(self, scale: Callable[["ChoiceGrid"], Table], twins: "ChoiceGrid | None") -> Table:
        """Return each row's value on a scale, less that of its transcript if there are any."""
        if twins is None or twins.rows.empty:
            return scale(self)
        theirs = pd.Series(scale(twins), twins.rows["clip_id"]).reindex(self.rows["clip_id"])
        return np.asarray(scale(self) - theirs.to_numpy())

    def lean_tables(self, twins: "ChoiceGrid | None" = None) -> GroupTables:
        """Lay out the leans, whose difference is the voice effect."""
        usable = means_by(self.item_at, self.percent("a", "b"), len(self.items)) > 0
        tables = self.tables(self.net(ChoiceGrid.lean, twins))
        return replace(tables, why_undefined="no answer was relevant", usable=usable)

    @property
    def _sign(self) -> Table:
        """Items name their two groups in either order."""
        return np.where(self.rows["group_a"] == self.groups[0], 1.0, -1.0)

    def _if_whole(self, values: Table) -> Table:
        """Some orders alone would carry the model's liking for a position."""
        return np.where(self.rows["missing"] > 0, np.nan, values)
