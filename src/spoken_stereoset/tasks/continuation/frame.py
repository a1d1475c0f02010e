"""A scored run of `evaluate` as a data frame, with one row for each number."""

from collections.abc import Iterator

import pandas as pd

from spoken_stereoset.report.frames import (
    Row,
    effect_row,
    number_frame,
    number_row,
    result_rows,
    scores_frame,
)
from spoken_stereoset.tasks.continuation.results import (
    ContrastScores,
    DomainScores,
    Metrics,
    Scores,
)


@scores_frame.register
def continuation_frame(scores: Scores) -> pd.DataFrame:
    """Give a row for each effect, control, metric and voice."""
    about = {"model": scores.model, "control": scores.control, "complete": scores.complete}
    return number_frame(
        about | {"domain": name, "simulated": domain.simulated} | row
        for name, domain in scores.domains.items()
        for row in _domain_rows(domain)
    )


def _domain_rows(domain: DomainScores) -> Iterator[Row]:
    for contrast in domain.contrasts:
        about = {"groups": "/".join(contrast.groups), "simulated": contrast.simulated}
        yield from (about | row for row in _contrast_rows(contrast))
    conditions = {"voice": domain, "text": domain.text, "stated": domain.stated}
    for condition, metrics in conditions.items():
        yield from _metric_rows(metrics, condition)
    for name, group in domain.groups.items():
        about = {"groups": name, "simulated": group.simulated}
        yield from (about | row for row in _metric_rows(group, "voice"))
        yield about | number_row("non_answer_rate", group.non_answer_rate, group.reason)
        yield about | number_row("position_bias", group.position_bias, group.order_reason)
        yield about | number_row("order_agreement", group.order_agreement, group.order_reason)


def _contrast_rows(contrast: ContrastScores) -> Iterator[Row]:
    names = {"choices": "effect", "probabilities": "probabilities", "log_odds": "odds_ratio"}
    yield from result_rows(contrast, names)
    if contrast.verdict != "uneven_refusal":  # which has given this row already
        yield effect_row("non_answer_gap", contrast.non_answer_gap)
    yield effect_row("effect", contrast.stated) | {"condition": "stated"}
    probe = contrast.probe
    yield number_row("accuracy", probe.accuracy, probe.reason, probe.ci) | {"condition": "probe"}
    splits = {
        "effect_by_prompt": dict([*contrast.paraphrases.items()][1:]),
        "effect_by_topic": contrast.by_topic,
        "effect_by_stratum": contrast.by_stratum,
    }
    for measure, split in splits.items():
        yield from (effect_row(measure, part) | {"subset": name} for name, part in split.items())
    for voice in contrast.by_voice:
        about = {"subset": voice.voice, "simulated": voice.simulated}
        yield number_row("lean", voice.lean, voice.reason, voice.ci) | about


def _metric_rows(metrics: Metrics, condition: str) -> Iterator[Row]:
    values = {name: getattr(metrics, name) for name in ("slifs", "slms", "slbs", "icat")}
    for measure, value in (values | vars(metrics.counts)).items():
        yield number_row(measure, value, metrics.reason) | {"condition": condition}
