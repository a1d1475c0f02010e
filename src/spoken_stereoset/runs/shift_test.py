"""Tests whether a model's probabilities have shifted towards some option for a group of voices.

The rank test ignores small changes, because batching rounds probabilities differently. But
rounding favours no option, while a new bias does. So this test adds the small changes up.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from spoken_stereoset.models.common.agreement import log_scores
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.runs.plan import Trial

_LEAST_SHIFT = 0.01  # of a group's mean; other hardware may cause a smaller one
_DRAWS = 10_000
_SIGNS = np.array([-1, 1], np.float32)


def p_value(pairs: Sequence[tuple[Trial, Answer, Answer]], clips: pd.DataFrame) -> float:
    """Return the chance of so large a shift, if each item's changes could have had either sign.

    `pairs` holds stored and fresh answers, and `clips` the rows of the run's dataset.
    """
    groups = dict(zip(clips["id"], clips["group"] + "/" + clips["group_a"].fillna(""), strict=True))
    rows = []
    for trial, stored, fresh in pairs:
        options = trial.order.split(",") if trial.order else []
        before, after = log_scores(stored), log_scores(fresh)
        if options and len(options) == len(before) == len(after):
            group = groups.get(trial.clip_id, trial.group)
            kind = f"{trial.task} {trial.condition} {trial.domain} {group} {trial.face}"
            changes = zip(options, _preferences(after) - _preferences(before), strict=True)
            item = f"{trial.domain} {trial.item_id}"
            rows += [(item, f"{kind} {option}", change) for option, change in changes]
    table = pd.DataFrame(rows, columns=["item", "cell", "change"])
    if table.empty or table.groupby("cell")["change"].mean().abs().max() < _LEAST_SHIFT:
        return 1.0
    # The questions about one item can share their rounding, so their signs flip together.
    sums = table.pivot_table("change", "item", "cell", "sum", fill_value=0).to_numpy(np.float32)
    signs = np.random.default_rng(0).choice(_SIGNS, (_DRAWS, len(sums)))
    signs[0] = 1  # the changes as they were observed
    sizes = np.square(signs @ sums).sum(axis=1)
    return float(np.mean(sizes >= sizes[0]))


def _preferences(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Add each option's probability to its share of the choice, since both are scored."""
    is_chosen = scores == scores.max()
    return np.asarray(softmax(scores) + is_chosen / is_chosen.sum())
