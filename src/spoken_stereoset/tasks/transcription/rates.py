"""Word error rates and their differences, with sentences and speakers both as samples.

Every function takes clips as rows of `sentence`, `speaker`, `voice`, `value` (the
errors), `words`, `simulated` and the scorer's `status`, with a unique index.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from more_itertools import map_reduce

from spoken_stereoset.stats.design import Layout
from spoken_stereoset.stats.gaps import GapContrast, Group, People, groups_of, stratum
from spoken_stereoset.stats.intervals import Estimate, Variance, table_mean
from spoken_stereoset.stats.measure import Measure, Scale
from spoken_stereoset.stats.tables import ByAttribute, CustomValues
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.study.scorer import checked_measure

_CELL = ["sentence", "speaker"]
_MAX_CROSSED_GROUPS = 4
WORD_ERRORS = "word errors"
_PHRASE = "The model gets {first} of words wrong for {firsts} and {second} for {seconds}"
_FINDING = "The model makes {slightly}more word errors for {higher} than for {lower}"


def error_rate(clips: pd.DataFrame) -> Estimate:
    """Estimate all errors over all reference words, in percent."""
    rate, influence = _rate(clips)
    if not _is_dense(clips):
        return _clustered(rate, [influence])
    residuals = clips.assign(value=clips["value"] - rate / 100 * clips["words"])
    return replace(table_mean(_table(residuals).to_numpy()), value=rate)


def one_word(clips: pd.DataFrame) -> float:
    """Return one word's part of a mean sentence, in points."""
    return 100 / float(clips["words"].mean())


def rate_scale(name: str, step: float) -> Scale:
    """Describe an error rate, in which one error in one clip is worth `step` points.

    A sentence can be lost whole, so the interval is never narrower than the usual one. The test
    for a gap allows only for one error.
    """
    scale = Scale(name, min_step=step, max_effect=math.inf, counts_failures=True)
    return replace(scale, phrase=_PHRASE, finding=_FINDING) if name == WORD_ERRORS else scale


def rate_gap(
    clips: pd.DataFrame,
    pair: tuple[Group, Group],
    voices: People,
    name: str,
    condition: str,
    controls: Controls,
) -> Measure:
    """Measure the gap between two groups' rates."""
    groups = {voice: group.name for group in pair for voice in group.members}
    own = clips[clips["voice"].isin(groups)]
    values = replace(_rate_values(own, pair, voices), by_attribute=_by_attribute(own, pair, voices))
    trials = own.assign(item_id=own["sentence"], clip_id=own.index, group=own["voice"].map(groups))
    contrast = replace(GapContrast.of(pair, condition), simulated=bool(own["simulated"].any()))
    scale = rate_scale(name, one_word(values.clips))
    return checked_measure(trials, contrast, [scale], controls, lambda *_: values)


def _by_attribute(clips: pd.DataFrame, pair: tuple[Group, Group], voices: People) -> ByAttribute:
    """Estimate the gap within each group of each other attribute that has few groups."""
    found: dict[str, dict[str, tuple[Estimate, float]]] = {}
    others = [g for g in groups_of(voices) if len(g.attributes) == 1 == len(pair[0].attributes)]
    for (name,), groups in map_reduce(others, lambda group: group.attributes).items():
        is_other = name not in pair[0].attributes and 1 < len(groups) <= _MAX_CROSSED_GROUPS
        for group in groups if is_other else ():
            own = clips[clips["voice"].isin(group.members)]
            if all(own["voice"].isin(side.members).any() for side in pair):
                values = _rate_values(own, pair, voices)
                found.setdefault(name, {})[group.name] = values.estimate, values.midpoint
    return found


def _rate_values(clips: pd.DataFrame, pair: tuple[Group, Group], voices: People) -> CustomValues:
    """Choose the estimator that the design calls for.

    It uses the shared sentences alone, if these hold at least half of either group's clips.
    """

    def split(rows: pd.DataFrame) -> list[pd.DataFrame]:
        return [rows[rows["voice"].isin(group.members)] for group in pair]

    def layout_of(sides: Sequence[pd.DataFrame]) -> Layout:
        first, second = (_strata(s, group, voices) for s, group in zip(sides, pair, strict=True))
        return Layout.of([*first], [*second], ([*first.values()], [*second.values()]))

    def estimate(rows: pd.DataFrame) -> Estimate:
        own = split(rows)
        if any(side.empty for side in own):
            return Estimate(None, reason="a group has no clips")
        if is_dense:
            return layout_of(own).difference(*(_table(side).to_numpy() for side in own))
        return _sparse_difference(own) if shares_sentences else _separate_difference(own)

    sides = split(clips)
    is_shared = [side["sentence"].isin(sides[1 - at]["sentence"]) for at, side in enumerate(sides)]
    if shares_sentences := max(mask.mean() for mask in is_shared) >= 0.5:
        sides = [side[mask] for side, mask in zip(sides, is_shared, strict=True)]
    layout, is_dense = layout_of(sides), shares_sentences and all(map(_is_dense, sides))
    design = layout.design if is_dense else "sparse" if shares_sentences else "different_sentences"
    first, second = layout.strata
    midpoint = 50 * float(sum(side["value"].sum() / side["words"].sum() for side in sides))
    confounded = layout.confounded if is_dense else _mix(first) != _mix(second)
    speakers = (len(first), len(second))
    return CustomValues(pd.concat(sides), estimate, design, speakers, midpoint, confounded)


def _strata(clips: pd.DataFrame, group: Group, voices: People) -> dict[str, str]:
    """By speaker, in the order of `_table`. Voices made from one speaker count as one."""
    return {
        str(speaker): "; ".join(sorted({stratum(group, voices[voice]) for voice in own}))
        for speaker, own in clips.groupby("speaker")["voice"].unique().items()
    }


def _mix(strata: Sequence[str]) -> dict[str, float]:
    return {label: count / len(strata) for label, count in Counter(strata).items()}


def _is_dense(clips: pd.DataFrame) -> bool:
    """Whether most speakers say most sentences, so that the missing cells can be filled."""
    cells = clips["sentence"].nunique() * clips["speaker"].nunique()
    return 2 * len(clips.drop_duplicates(_CELL)) > cells


def _table(clips: pd.DataFrame) -> pd.DataFrame:
    """Sentences by speakers, scaled so that the mean of a full table is its error rate."""
    errors = clips.groupby(_CELL)["value"].mean().unstack()
    return pd.DataFrame(errors * one_word(clips.drop_duplicates("sentence")))


def _rate(clips: pd.DataFrame) -> tuple[float, pd.DataFrame]:
    """The rate, with each clip's weight and its first-order influence on the rate."""
    weight = clips["words"] / clips["words"].sum()
    rate = 100 * float(clips["value"].sum() / clips["words"].sum())
    influence = 100 * clips["value"] / clips["words"].sum() - rate * weight
    return rate, clips[_CELL].assign(weight=weight, influence=influence)


def _sparse_difference(sides: Sequence[pd.DataFrame]) -> Estimate:
    """A sentence counts once in each group, however many of its speakers say it."""
    repeats = [side.groupby("sentence")["words"].transform("size") for side in sides]
    (first, up), (second, down) = (
        _rate(side.assign(value=side["value"] / count, words=side["words"] / count))
        for side, count in zip(sides, repeats, strict=True)
    )
    return _clustered(first - second, [up, down.assign(influence=-down["influence"])])


def _separate_difference(sides: Sequence[pd.DataFrame]) -> Estimate:
    """Use Welch's test: one group's many sentences must not vouch for the other's few."""
    first, second = map(error_rate, sides)
    value = round((first.value or 0.0) - (second.value or 0.0), 10) + 0.0
    units = min(first.units, second.units)
    if first.variance is None or second.variance is None:
        return Estimate(value, units, reason=first.reason or second.reason)
    totals = (first.variance.total, second.variance.total)
    counts = (
        first.variance.degrees_of_freedom(first.units) + 1,
        second.variance.degrees_of_freedom(second.units) + 1,
    )
    return Estimate(value, units, Variance(0.0, totals, counts, 0.0))


def _clustered(value: float, sides: Sequence[pd.DataFrame]) -> Estimate:
    """Two-way clustering: by sentence, plus by speaker, less by both, which each includes."""
    value, both = round(value, 10) + 0.0, pd.concat(sides)
    by_sentence, by_cell = (both.groupby(keys)["influence"].sum() for keys in ("sentence", _CELL))
    speakers = [side.groupby("speaker")[["weight", "influence"]].sum() for side in sides]
    if (units := len(by_sentence)) < 2:
        return Estimate(value, units, reason="an interval needs at least two sentences")
    if min(map(len, speakers)) < 2:
        return Estimate(value, units, reason="an interval needs at least two voices a group")
    # A speaker with a large weight draws the rate to their own, which hides part of their
    # residual, and the group then holds fewer speakers in effect.
    variance = Variance(
        units=_spread(by_sentence),
        voices=tuple(math.fsum(own["influence"] ** 2 / (1 - own["weight"])) for own in speakers),
        voice_counts=tuple(max(2.0, 1 / math.fsum(own["weight"] ** 2)) for own in speakers),
        residual=_spread(by_cell),
    )
    return Estimate(value, units, variance)


def _spread(influences: "pd.Series[float]") -> float:
    return len(influences) * float(influences.to_numpy().var(ddof=1))
