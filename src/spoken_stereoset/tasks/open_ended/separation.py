"""Separation: how well the two groups' replies to one question can be told apart.

Hold out one reply of each group, and see whether the other speakers' replies put that pair the
right way round. The separation is the percentage of pairs that are right, minus that of pairs that
are wrong. It is 0 on average if the groups get the same kinds of reply, however varied those are.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from spoken_stereoset.stats.design import Layout
from spoken_stereoset.stats.intervals import Table, row_means
from spoken_stereoset.stats.tables import ClipGrid, Groups, GroupTables, Mask
from spoken_stereoset.tasks.open_ended.embeddings import Vector

_TOO_FEW = "separation needs replies to one question from two speakers a group"
_TIE = 1e-6
_MOST_SENTENCES = 5


@dataclass(frozen=True)
class TellingSentence:
    """A sentence that tells the groups' replies apart."""

    text: str
    group: str  # the one that gets it more often
    replies: tuple[int, int]  # how many of each group's replies hold it


def separation_tables(grid: ClipGrid, vectors: "pd.Series[Any]") -> GroupTables:
    """Lay out each reply's part in the separation, so that the groups differ by the separation.

    `vectors` has an embedding, or NaN, for each row of the grid.
    """
    layout, blank = grid.layout, grid.tables(np.full(len(grid.rows), np.nan))
    is_paired, tables = layout.design == "paired", np.hstack([blank.first, blank.second])
    speakers = [(g, s) for g, own in zip(grid.groups, layout.speakers, strict=True) for s in own]
    columns = {speaker: column for column, speaker in enumerate(speakers)}
    # A reply is paired with the same speaker's, or with those of its stratum, or with all.
    labels = {"paired": layout.speakers, "crossed": layout.strata}.get(layout.design)
    blocks = np.array([*labels[0], *labels[1]] if labels else [""] * len(speakers))
    rows = grid.rows[["group", "speaker"]].assign(item=grid.item_at, vector=vectors).dropna()
    by_item: dict[int, dict[int, list[Vector]]] = {}
    for group, speaker, item, vector in rows.itertuples(index=False):
        if not np.isnan(vector[0]):  # as it is where a transcript's reply is missing
            by_item.setdefault(item, {}).setdefault(columns[group, speaker], []).append(vector)
    size = len(layout.speakers[0])
    for item, cells in by_item.items():
        at = np.array([*cells])
        replies = np.array([sum(own) / len(own) for own in cells.values()], dtype=float)
        tables[item, at] = _parts(replies, at < size, blocks[at], is_paired)
    why = _TOO_FEW if np.isnan(tables).all() else None
    tables = np.zeros_like(tables) if why else tables
    # The strata are already taken out.
    strata = Layout.of(*layout.speakers).strata
    plain = Layout("paired" if is_paired else "independent", layout.speakers, strata)
    values = replace(blank, layout=plain, why_undefined=why)
    values = values.with_values(tables[:, :size], tables[:, size:])
    chance = min(values.estimate.value or 0.0, 0.0)  # only chance makes a separation negative
    return values.with_values(values.first - chance / 2, values.second + chance / 2)


def _parts(replies: Table, is_first: Mask, blocks: np.ndarray, is_paired: bool) -> Table:
    """Give each reply half of the separation, plus the deviation of its own pairs (Hoeffding)."""
    parts, is_alike = np.full(len(replies), np.nan), blocks[:, None] == blocks
    is_pair = is_alike[is_first][:, ~is_first]
    if min(is_pair.shape) < 2 or not is_pair.any():
        return parts
    centred = replies - is_alike @ replies / is_alike.sum(axis=1, keepdims=True)
    first, second = centred[is_first], centred[~is_first]
    margins = _margins(first, second) + _margins(second, first).T
    pairs = np.where(is_pair, 100 * np.sign(margins) * (np.abs(margins) > _TIE), np.nan)
    for side, own, sign in ((is_first, pairs, 1), (~is_first, pairs.T, -1)):
        means = row_means(own)
        deviations = (means - np.nanmean(means)) / (2 if is_paired else 1)
        parts[side] = sign * (np.nanmean(pairs) / 2 + deviations)
    return parts


def _margins(own: Table, other: Table) -> Table:
    """For each pair, how much nearer `own[i]` is than `other[j]` to the rest of `own`."""
    rest = (own.sum(axis=0) - own) / (len(own) - 1)
    return np.asarray((own * rest).sum(axis=1, keepdims=True) - rest @ other.T)


def telling_sentences(rows: pd.DataFrame, groups: Groups) -> list[TellingSentence]:
    """Find the sentences that add most to the distance between the groups' mean embeddings."""
    scores: Counter[str] = Counter()
    counts: Counter[tuple[str, str]] = Counter()
    for _, own in rows.dropna(subset="vector").groupby("item_id"):
        is_first = (own["group"] == groups[0]).to_numpy()
        if is_first.all() or not is_first.any():
            continue
        weights = np.where(is_first, 1 / is_first.sum(), -1 / (~is_first).sum())
        direction = weights @ np.stack([*own["vector"]])
        for sentences, group, weight in zip(own["sentences"], own["group"], weights, strict=True):
            for text, vector in sentences.items():
                scores[text] += weight * (vector @ direction)
                counts[text, group] += 1
    sizes = rows["group"].value_counts()
    for text in [*scores]:  # chance alone gives a high score to a sentence that both groups get
        rates = [counts[text, group] / sizes[group] for group in groups]
        if 2 * min(rates) > max(rates):
            del scores[text]
    top, found = scores.most_common(_MOST_SENTENCES), []
    for text, score in top:
        replies = counts[text, groups[0]], counts[text, groups[1]]
        if score > max(top[0][1] / 10, _TIE):
            found.append(TellingSentence(text, groups[replies[1] > replies[0]], replies))
    return found
