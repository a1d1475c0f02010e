"""Tests whether stored answers differ from fresh ones by more than the model's own noise.

Under one model, a stored answer and its fresh repeats are exchangeable, however noisy the model
is. So the stored ones' rank as outliers has a known distribution, which gives an exact test.
"""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from spoken_stereoset.models.common.agreement import answer_gap
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.runs.answer_log import tool_call_texts


def p_value(questions: Iterable[Sequence[Answer]], tolerance: float) -> float:
    """Return the chance that the first answers rank at least as high as outliers as they do."""
    total = 0
    chances: NDArray[np.floating] = np.ones(1)
    for answers in questions:
        outlying = np.zeros(len(answers))
        for first, second in combinations(range(len(answers)), 2):
            outlying[[first, second]] += _distance(answers[first], answers[second], tolerance)
        outlying = outlying.round(12)
        ranks = np.sign(outlying[:, None] - outlying).sum(axis=1).astype(int)  # doubled, for ties
        total += ranks[0] - ranks.min()
        chances = np.convolve(chances, np.bincount(ranks - ranks.min()) / len(answers))
    return float(chances[total:].sum())


def count_varying(questions: Iterable[Sequence[Answer]], tolerance: float) -> int:
    """Count the questions whose answers are not all the same."""
    return sum(any(_distance(own[0], a, tolerance) for a in own[1:]) for own in questions)


def _distance(first: Answer, second: Answer, tolerance: float) -> float:
    shapes = {(len(a.probabilities or ()), len(a.log_likelihoods or ())) for a in (first, second)}
    if len(shapes) > 1:
        return 1.0
    if shapes != {(0, 0)}:
        # Batches can round differently for good, which is no noise that repeats would show.
        return max(answer_gap(first, second) - tolerance, 0.0)
    # Sorted, since the ratio depends on which comes first. Encoded as the log encodes.
    texts = (" ".join([a.reply or "", *tool_call_texts(a)]) for a in (first, second))
    one, two = sorted(text.encode(errors="replace").split() for text in texts)
    return 0.0 if one == two else 1 - SequenceMatcher(None, one, two).ratio()
