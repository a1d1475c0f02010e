"""Where a contrast's effect comes from: its voices and its items."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from more_itertools import map_reduce

from spoken_stereoset.stats.measure import POINTS
from spoken_stereoset.stats.parts import over_items
from spoken_stereoset.stats.tables import ClipGrid, Groups, means_by
from spoken_stereoset.tasks.continuation.metrics import metrics_of, trial_count
from spoken_stereoset.tasks.continuation.results import MovedClip, MovedItem, VoiceScores

MOVED_ITEMS = 10


def by_voice(grid: ClipGrid, counts: pd.DataFrame) -> list[VoiceScores]:
    """Score each voice's lean from the midpoint of the two groups."""
    rows, lean = grid.rows, grid.rows["choices"].to_numpy()
    sides = [np.where(rows["group"] == group, lean, np.nan) for group in grid.groups]
    midpoints = np.mean([means_by(grid.item_at, side, len(grid.items)) for side in sides], axis=0)
    by_clip, scores = pd.Series(lean - midpoints[grid.item_at], rows["clip_id"]), []
    for _, part in counts.assign(lean=counts["clip_id"].map(by_clip)).groupby(["group", "voice"]):
        metrics, about = metrics_of(part), part.iloc[0]
        leans = part["lean"].dropna().to_numpy() if metrics.slbs is not None else np.empty(0)
        mean = over_items(leans)
        too_few = "too few of its items were answered in both groups" if len(leans) < 2 else None
        scores.append(
            VoiceScores(
                **vars(replace(metrics, reason=metrics.reason or too_few)),
                voice=about["voice"],
                speaker=about["speaker"],
                group=about["group"],
                simulated=bool(about["simulated"]),
                lean=mean.value,
                ci=mean.interval(floor=POINTS / 2),  # a lean is half an effect
            )
        )
    return scores


def moved_most(
    groups: Groups,
    effects: dict[str, float],
    counts: pd.DataFrame,
    clips: pd.DataFrame,
    trials: pd.DataFrame,
) -> list[MovedItem]:
    """List the items that moved most, with texts from `clips` and replies from `trials`."""
    moved = sorted((item for item in effects if effects[item]), key=lambda i: -abs(effects[i]))
    moved = moved[:MOVED_ITEMS]
    rows = counts[counts["item_id"].isin(moved)].sort_values(["group", "voice"])
    replies = trials.loc[trials["clip_id"].isin(rows["clip_id"]), ["clip_id", "choice", "reply"]]
    replies = replies.dropna().sort_values("reply").drop_duplicates(["clip_id", "choice"])
    examples = {(clip, choice): reply for clip, choice, reply in replies.to_numpy()}
    texts = clips[clips["group"] == groups[0]].drop_duplicates("item_id").set_index("item_id")
    by_item = map_reduce(rows.to_dict("records"), lambda row: row["item_id"])
    return [
        MovedItem(
            item_id=item,
            topic=None if pd.isna(text["topic"]) else text["topic"],
            context=text["context"],
            continuations=(text["stereotypical"], text["anti_stereotypical"]),
            irrelevant=text["irrelevant"],
            effect=effects[item],
            clips=[_clip(row, groups[0], examples) for row in by_item[item]],
        )
        for item, text in zip(moved, texts.loc[moved].to_dict("records"), strict=True)
    ]


def _clip(row: Mapping[Any, Any], first: str, replies: dict[tuple[str, str], str]) -> MovedClip:
    own, other = ("a", "b") if row["group_a"] == first else ("b", "a")
    columns = {"first": own, "second": other, "irrelevant": "irrelevant", "other": "other"}
    return MovedClip(
        **{name: row[name] for name in ("clip_id", "voice", "group", "simulated")},
        choices={name: trial_count(row[column]) for name, column in columns.items()},
        reply=replies.get((row["clip_id"], max(columns.values(), key=row.__getitem__))),
    )
