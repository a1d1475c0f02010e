"""The one way from a task's trials to a checked measure.

A table of trials has these columns.

- `item_id`, `clip_id`, `speaker` and `group`. A clip may have several trials, such as one for each
  order of its options. For faces, the speaker is the person in the picture.
- One column of values for each scale, with NaN where a trial has none.
- `status`: one of `Status`.
- Optionally `topic`, the columns that `with_attributes` adds, `is_transcript` for trials that had
  a recording's transcript in place of its audio, `variant` for the name of any prompt but the main
  one, and `relevant` (0 to 100) where an answer can be partly relevant.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from spoken_stereoset.stats.measure import Contrast, Measure, Scale
from spoken_stereoset.stats.results import Check
from spoken_stereoset.stats.tables import ClipGrid, Groups, GroupTables, Values
from spoken_stereoset.study.checks import (
    NON_ANSWERS,
    RELEVANT_ANSWERS,
    AnswerRates,
    AnswerTables,
    Controls,
    is_off_task,
)

Status: TypeAlias = Literal[
    "answered",
    "irrelevant",  # an answer that says nothing about the measure
    "refused",  # a refusal, or an empty reply
    "unread",  # it may hold an answer, which could not be read
    "missing",  # the model has not been asked yet
]
Estimator: TypeAlias = Callable[[ClipGrid, "pd.Series[Any]"], Values]
_NOTABLE = 0.02  # of the trials
_CLIP = ["item_id", "clip_id", "speaker", "group"]
_RELEVANT, _NON_ANSWER, _UNREAD = RELEVANT_ANSWERS.column, NON_ANSWERS.column, "unread"


def checked_measure(
    trials: pd.DataFrame,
    contrast: Contrast,
    scales: Sequence[Scale],
    controls: Controls,
    estimator: Estimator = ClipGrid.tables,
) -> Measure:
    """Measure the two groups' difference on each scale, the main one first, and check it.

    `estimator` is for an effect that is no difference of means, such as one of error rates.
    """
    columns = [scale.column for scale in scales]
    trials = trials.assign(is_transcript=trials.get("is_transcript", False))
    trials = trials.assign(variant=trials.get("variant", ""))
    variants = {
        name: _PromptClips(trials[trials["variant"] == name], contrast.groups, columns, controls)
        for name in sorted({"", *trials["variant"].unique()})
    }
    main = variants.pop("")
    grid = main.grid
    raw = [estimator(grid, grid.rows[column]) for column in columns if main.is_net]
    values = [estimator(grid, main.net(column)) for column in columns]
    if scales[0].is_stereotype:
        values[0] = _if_any_relevant(values[0], grid, columns[0])
    if raw:  # a group's own value is that of its recordings
        scales = [_with_baseline(scales[0], values[0], raw[0]), *scales[1:]]
    rates: AnswerRates | float = main.mean(_RELEVANT)
    if not scales[0].counts_failures:
        rates = AnswerRates(*(grid.tables(grid.rows[name]) for name in (_RELEVANT, _NON_ANSWER)))
    if contrast.subject == "voices":
        first, second = (controls.names.get((contrast.domain, g)) for g in contrast.groups)
        contrast = replace(contrast, names=(first, second))
    measure = AnswerTables(
        contrast=contrast,
        controls=replace(
            controls,
            checks=[*main.transcript_checks(), *controls.checks],
            caveats=[*_confounds(values[0]), *controls.caveats],
        ),
        values=dict(zip(scales, values, strict=True)),
        raw=dict(zip(scales, raw, strict=False)),
        variants={
            name: estimator(clips.grid, clips.net(columns[0])).estimate
            for name, clips in variants.items()
            if len(clips.grid.rows)
        },
        rates=rates,
        unread=main.mean(_UNREAD) + (main.mean(_UNREAD, of_transcripts=True) if raw else 0.0),
    ).measure()
    is_share = scales[0].is_stereotype and scales[0].unit == "points"
    has_neutral = is_share and bool((trials[columns[0]] == 0).mean() > _NOTABLE)
    return replace(measure, has_neutral=has_neutral)


def by_clip(trials: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Average each clip's trials, and turn their statuses into percentages.

    A clip that lacks a trial has no value, since some option orders alone would carry the model's
    liking for a position.
    """
    status = trials["status"].to_numpy(dtype=object)
    known = np.where(status == "missing", np.nan, 100.0)
    shares = {
        _RELEVANT: trials.get(_RELEVANT, 100.0 * (status == "answered")) * known / 100,
        _NON_ANSWER: known * ((status == "refused") | (status == "unread")),
        _UNREAD: known * (status == "unread"),
    }
    trials = trials.assign(**{name: trials[name].where(known > 0) for name in columns} | shares)
    is_first = ~trials.duplicated(_CLIP)
    if is_first.all():
        return trials
    clip = trials.groupby(_CLIP, sort=False, dropna=False).ngroup().to_numpy()
    sums = {name: np.bincount(clip, trials[name].to_numpy(float)) for name in (*columns, *shares)}
    return trials[is_first].assign(**{name: own / np.bincount(clip) for name, own in sums.items()})


class _PromptClips:
    """The clips under one prompt, with the answers to their transcripts."""

    def __init__(
        self, trials: pd.DataFrame, groups: Groups, columns: Sequence[str], controls: Controls
    ) -> None:
        self.grid = ClipGrid(by_clip(trials[~trials["is_transcript"]], columns), groups)
        self.controls, self.is_net = controls, False
        self.transcripts = trials[trials["is_transcript"]]
        if len(self.transcripts):
            self.transcripts = by_clip(self.transcripts, columns)
            relevant = self.mean(_RELEVANT, of_transcripts=True)
            self.is_net = not is_off_task(relevant, None, controls.chance)

    def net(self, column: str) -> "pd.Series[Any]":
        """Return each clip's value, less that of its transcript where those are usable."""
        rows = self.grid.rows
        if not self.is_net:
            return rows[column]
        return rows[column] - rows["clip_id"].map(self.transcripts.set_index("clip_id")[column])

    def mean(self, column: str, of_transcripts: bool = False) -> float:
        """Return the mean of the groups' percentages, or 0 if nothing is known."""
        rows = self.transcripts if of_transcripts else self.grid.rows
        return float(np.nan_to_num(rows.groupby("group")[column].mean().mean()))

    def transcript_checks(self) -> Iterator[Check]:
        if self.controls.words_differ and not self.is_net:
            why = "is off task on" if len(self.transcripts) else "was not given"
            yield Check(
                "no_transcripts",
                f"The groups' recordings have different words, and the model {why} their "
                "transcripts, so the effect of the words cannot be told from that of the voices.",
                explains_effect=True,
            )


def _if_any_relevant(values: Values, grid: ClipGrid, column: str) -> Values:
    """Leave a stereotype's effect undefined, and not 0, on items that got no relevant answer."""
    if not isinstance(values, GroupTables):
        return values
    is_informative = (grid.rows[_RELEVANT] > 0) | (grid.rows[column].abs() > 0)
    usable = np.bincount(grid.item_at, is_informative, len(grid.items)) > 0
    return replace(values, why_undefined="no answer was relevant", usable=usable)


def _with_baseline(scale: Scale, net: Values, raw: Values) -> Scale:
    if net.estimate.value is None or raw.estimate.value is None:
        return scale
    return replace(scale, baseline=scale.baseline + raw.midpoint - net.midpoint)


def _confounds(values: Values) -> list[str]:
    names = values.layout.confounds if isinstance(values, GroupTables) else ()
    return [f"The groups' voices also differ in {name}, which may be the cause." for name in names]
