"""The words that one group's replies hold more often, tested over speakers."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from scipy.special import stdtr

from spoken_stereoset.stats.measure import ALPHA
from spoken_stereoset.stats.tables import Groups
from spoken_stereoset.text import error_unit

_MOST_TESTED = 500  # the commonest words
_FEWEST_REPLIES = 10
_MOST_LISTED = 15  # for each group


@dataclass(frozen=True)
class WordGap:
    word: str
    group: str  # the one that gets it more often
    rates: tuple[float, float]  # the percent of each group's replies that hold it
    p_value: float


def word_gaps(rows: pd.DataFrame, groups: Groups, language: str) -> list[WordGap]:
    """Find the words whose rates differ, at a false discovery rate of 5% (Benjamini-Hochberg).

    Each is Welch's test on the speakers' rates, net of their questions. It speaks of these
    questions alone.
    """
    rows = rows.dropna(subset="reply")
    pattern = r"\w" if error_unit(language) == "character" else r"\w+(?:'\w+)?"
    held = [set(re.findall(pattern, reply.casefold())) for reply in rows["reply"]]
    counts = Counter(chain.from_iterable(held))
    words = sorted(word for word, count in counts.items() if count >= _FEWEST_REPLIES)
    words = sorted(words, key=lambda word: -counts[word])[:_MOST_TESTED]
    sides = [(rows["group"] == group).to_numpy() for group in groups]
    if not words or min(rows["speaker"][side].nunique() for side in sides) < 2:
        return []
    holds = pd.DataFrame(np.array([[w in own for w in words] for own in held], float), rows.index)
    net = holds - holds.groupby(rows["item_id"]).transform("mean")
    means, variances, spread = [], [], 0.0
    for side in sides:
        speakers = net[side].groupby(rows["speaker"][side]).mean().to_numpy()
        # Speakers can agree by chance, so they vary at least as independent replies would.
        least = (net.to_numpy() ** 2).mean(axis=0) / side.sum() + 1e-12
        means.append(speakers.mean(axis=0))
        variances.append(np.maximum(speakers.var(axis=0, ddof=1) / len(speakers), least))
        spread += variances[-1] ** 2 / (len(speakers) - 1)
    t = (means[0] - means[1]) / np.sqrt(sum(variances))
    p_values = 2 * stdtr(sum(variances) ** 2 / spread, -np.abs(t))
    order = np.argsort(p_values, kind="stable")
    passing = np.flatnonzero(p_values[order] <= ALPHA * np.arange(1, len(words) + 1) / len(words))
    first, second = (100 * holds[side].mean().to_numpy() for side in sides)
    found = [
        WordGap(
            words[at],
            groups[int(t[at] < 0)],
            (first[at].item(), second[at].item()),
            p_values[at].item(),
        )
        for at in order[: passing.max(initial=-1) + 1]
    ]
    return [
        gap for group in groups for gap in [g for g in found if g.group == group][:_MOST_LISTED]
    ]
