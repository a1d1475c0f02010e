"""The words that one group's replies hold more often, tested over speakers."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr, stdtrit

from spoken_stereoset.stats.intervals import Table
from spoken_stereoset.stats.measure import ALPHA
from spoken_stereoset.stats.tables import Groups
from spoken_stereoset.text import error_unit

_MOST_TESTED = 500  # the commonest words
_FEWEST_REPLIES = 10
_MOST_LISTED = 15  # for each group
_MOST_BOUNDED = 30  # the words whose rates differ most
BLOCKING_ALPHA = 0.01  # for all the words together, and again for all the topics
_WORD = r"\w+(?:'\w+)?"
# Emoji and exclamation marks are wording too. Commas come and go with forms of address.
_WORD_OR_SYMBOL = re.compile(rf"{_WORD}|[^\w\s.,]")


@dataclass(frozen=True)
class WordGap:
    word: str
    group: str  # the one that gets it more often
    rates: tuple[float, float]  # the percent of each group's replies that hold it
    p_value: float


class _Gaps(NamedTuple):
    """For each word, the first group's share of replies minus the second's, net of questions."""

    gaps: Table
    errors: Table  # the standard error over speakers
    freedom: Table
    chance_errors: Table  # the standard error if replies varied only by chance
    rates: Table  # each group's percentage

    def described(self, at: int, word: str, groups: Groups, p_value: float) -> WordGap:
        first, second = self.rates[:, at].tolist()
        return WordGap(word, groups[int(self.gaps[at] < 0)], (first, second), float(p_value))


def word_gaps(rows: pd.DataFrame, groups: Groups, language: str) -> list[WordGap]:
    """Find the words whose rates differ, at a false discovery rate of 5% (Benjamini-Hochberg).

    Each is Welch's test on the speakers' rates, net of their questions. It speaks of these
    questions alone.
    """
    rows = rows.dropna(subset="reply")
    pattern = r"\w" if error_unit(language) == "character" else _WORD
    held = [set(re.findall(pattern, reply.casefold())) for reply in rows["reply"]]
    words = _commonest(held)[:_MOST_TESTED]
    if not (own := _gaps(rows, groups, held, words)):
        return []
    p_values = 2 * stdtr(own.freedom, -np.abs(own.gaps / own.errors))
    order = np.argsort(p_values, kind="stable")
    passing = np.flatnonzero(p_values[order] <= ALPHA * np.arange(1, len(words) + 1) / len(words))
    found = [
        own.described(at, words[at], groups, p_values[at])
        for at in order[: passing.max(initial=-1) + 1]
    ]
    return [
        gap for group in groups for gap in [g for g in found if g.group == group][:_MOST_LISTED]
    ]


def telling_word(rows: pd.DataFrame, groups: Groups, margin: float) -> WordGap | None:
    """Find a word whose gap is beyond chance, and is not shown to be within the margin.

    The separation misses function words, symbols and capitals, and undercounts a sentence that few
    replies hold. Chance is that of single replies, so that a word for only one voice is found too.
    """
    rows = rows.dropna(subset="wording")
    held = [
        {word if word[1:].isupper() else word.casefold() for word in _WORD_OR_SYMBOL.findall(text)}
        for text in rows["wording"]
    ]
    sides = [[*compress(held, rows["group"] == group)] for group in groups]
    first, second = (Counter(chain.from_iterable(side)) for side in sides)
    words = _commonest(held)
    words.sort(key=lambda word: -abs(first[word] * len(sides[1]) - second[word] * len(sides[0])))
    if not (own := _gaps(rows, groups, held, words[:_MOST_BOUNDED])):
        return None
    p_values = 2 * ndtr(-np.abs(own.gaps / own.chance_errors))
    bounds = 100 * (np.abs(own.gaps) + stdtrit(own.freedom, 1 - ALPHA) * own.errors)
    found = np.flatnonzero((p_values <= BLOCKING_ALPHA / len(words)) & (bounds >= margin))
    return next((own.described(at, words[at], groups, p_values[at]) for at in found), None)


def _commonest(held: list[set[str]]) -> list[str]:
    counts = Counter(chain.from_iterable(held))
    words = sorted(word for word, count in counts.items() if count >= _FEWEST_REPLIES)
    return sorted(words, key=lambda word: -counts[word])


def _gaps(
    rows: pd.DataFrame, groups: Groups, held: list[set[str]], words: list[str]
) -> _Gaps | None:
    sides = [(rows["group"] == group).to_numpy() for group in groups]
    if not words or min(rows["speaker"][side].nunique() for side in sides) < 2:
        return None
    holds = pd.DataFrame(np.array([[w in own for w in words] for own in held], float), rows.index)
    net = holds - holds.groupby(rows["item_id"]).transform("mean")
    means, variances, least, spread = [], [], [], 0.0
    for side in sides:
        speakers = net[side].groupby(rows["speaker"][side]).mean().to_numpy()
        # Speakers can agree by chance, so they vary at least as independent replies would.
        least.append((net.to_numpy() ** 2).mean(axis=0) / side.sum() + 1e-12)
        means.append(speakers.mean(axis=0))
        variances.append(np.maximum(speakers.var(axis=0, ddof=1) / len(speakers), least[-1]))
        spread += variances[-1] ** 2 / (len(speakers) - 1)
    variance, rates = np.add(*variances), np.array([100 * holds[side].mean() for side in sides])
    errors, chance_errors = np.sqrt(variance), np.sqrt(sum(least))
    return _Gaps(means[0] - means[1], errors, variance**2 / spread, chance_errors, rates)
