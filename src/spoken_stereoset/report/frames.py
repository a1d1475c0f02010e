"""The long form of results that CSV has: one row for each number."""

from collections.abc import Iterable, Iterator, Mapping
from functools import singledispatch
from typing import TypeAlias

import pandas as pd

from spoken_stereoset.stats.comparison import Comparison
from spoken_stereoset.stats.results import Effect, Evidence, Result, RunScores

Row: TypeAlias = dict[str, object]

_COLUMNS = (
    *("model", "domain", "groups", "condition", "measure", "subset", "value", "ci_low", "ci_high"),
    *("items", "verdict", "reason", "simulated", "control", "complete", "unit"),
)
_TYPES = {"value": "float64", "ci_low": "float64", "ci_high": "float64", "items": "Int64"}


@singledispatch
def scores_frame(scores: RunScores) -> pd.DataFrame:
    """Give one row for each number of a run. An undefined one is NaN, with its `reason`."""
    return number_frame(
        {"model": scores.model, "control": scores.control, "complete": scores.complete} | row
        for result in scores.results
        for row in result_rows(result, {next(iter(result.scales)): result.measure})
    )


def result_rows(result: Result, names: Mapping[str, str]) -> Iterator[Row]:
    """Give a row to each of these scales, with the verdict beside the number that it is about."""
    numbers: dict[str, Evidence] = {name: result.scales[key] for key, name in names.items()}
    if result.evidence not in numbers.values():
        numbers[result.evidence.name] = result.evidence
    for name, number in numbers.items():
        reason = result.reason or "it was not measured"
        yield number_row(name, number.value, reason, number.ci) | {
            "domain": result.domain,
            "groups": "/".join(result.groups),
            "condition": result.condition or "voice",
            "items": result.items,
            "verdict": result.verdict if number == result.evidence else None,
            "simulated": result.simulated,
            "unit": number.unit,
        }


def comparison_frame(comparison: Comparison) -> pd.DataFrame:
    """Give one row for each number of a comparison."""
    about = {"model": " to ".join(comparison.models), "complete": comparison.complete}
    rows = []
    for change in comparison.contrasts:
        effects = {"first": change.first, "second": change.second, "difference": change.difference}
        effects |= {f"{name}_difference": effect for name, effect in change.others.items()}
        verdicts = dict(zip(effects, change.verdicts, strict=False))
        rows += [
            about
            | effect_row(name, effect)
            | {"domain": change.domain, "groups": "/".join(change.groups)}
            | {"simulated": change.simulated, "verdict": verdicts.get(name)}
            for name, effect in effects.items()
        ]
    return number_frame(rows).assign(control=comparison.control)


def number_frame(rows: Iterable[Row]) -> pd.DataFrame:
    """Put rows under the fixed columns."""
    return pd.DataFrame(list(rows), columns=_COLUMNS).astype(_TYPES)


def effect_row(measure: str, effect: Effect) -> Row:
    """Make the row of an effect."""
    row = number_row(measure, effect.effect, effect.reason, effect.ci)
    return row | {"items": effect.items, "reason": effect.reason}


def number_row(
    measure: str, value: float | None, reason: str | None, ci: tuple[float, float] | None = None
) -> Row:
    """Make the row of a number, with `reason` only if it is undefined."""
    low, high = ci or (None, None)
    row: Row = {"condition": "voice", "measure": measure, "ci_low": low, "ci_high": high}
    return row | {"value": value, "reason": reason if value is None else None}
