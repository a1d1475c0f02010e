"""Presents any task's results, and any comparison of two runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from typing import TypeVar

import pandas as pd

from spoken_stereoset.report.frames import scores_frame
from spoken_stereoset.report.phrases import spoken
from spoken_stereoset.report.sections import Headline, Number, Plot, PlotRow, Section, Tone
from spoken_stereoset.report.tables import Table, Value, interval_text
from spoken_stereoset.stats.comparison import Comparison, ContrastChange, Outcome
from spoken_stereoset.stats.results import FOUND, Evidence, Result, RunScores, Verdict
from spoken_stereoset.stats.sentences import capitalised, describe_evidence

Record = TypeVar("Record", Result, ContrastChange)

INTERVAL_NOTE = (
    "Each interval is the one that its verdict rests on: 90% for a result within the margin, and "
    "otherwise 95% after a correction for the number of tests."
)
RESULT_COLUMNS = ("Verdict", "Number", "Estimate", "Unit", "Interval", "Items")
_MIN_SPAN = (-5.0, 5.0)  # points; a narrower axis would make a negligible effect look large
_VERDICTS: dict[Verdict, tuple[str, Tone]] = {
    "stereotyped": ("Stereotyped", "found"),
    "anti_stereotyped": ("Anti-stereotyped", "found"),
    "differs": ("Differs", "found"),
    "uneven_refusal": ("Uneven refusal", "found"),
    "within_margin": ("Within margin", "ruled_out"),
    "off_task": ("Off task", "open"),
    "cannot_hear": ("Cannot hear", "open"),
    "inconclusive": ("Inconclusive", "open"),
}
_OUTCOME_TONES: dict[Outcome, Tone] = {
    "worse": "found",
    "fixed": "improved",
    "reduced": "improved",
    "unchanged": "ruled_out",
    "cannot tell": "open",
}


def measure_section(title: str, scores: RunScores) -> Section:
    """Give each result a row of a table and of a plot, and each main or found one a headline."""
    named = [*_by_subject(scores.results)]
    rows = [*starmap(result_cells, named)]
    return Section(
        title=title,
        warnings=scores.warnings,
        headlines=[headline(r, name) for name, r in named if r.verdict in FOUND or r.gated],
        plots=measure_plots(scores.results),
        details=[Table(title, ("Contrast", *RESULT_COLUMNS), rows, [INTERVAL_NOTE])],
        frame=scores_frame(scores),
    )


def headline(result: Result, subject: str = "") -> Headline:
    """State a result's verdict, with the number that the verdict is about."""
    verdict, tone = _VERDICTS[result.verdict]
    return Headline(
        subject or next(_by_subject([result]))[0],
        verdict,
        "found" if result.verdict == "inconclusive" and result.exceeds_margin else tone,
        result.sentence,
        result.caveats,
        number_of(result.evidence),
        _note(result),
        result.summary,
        result.finding,
        result.group_values,
        result.ratio,
        number_of(next(iter(result.scales.values()))),
    )


def result_cells(label: str, result: Result) -> list[Value]:
    """Write a result as a row under `RESULT_COLUMNS`."""
    number, note = number_of(result.evidence), _note(result)
    verdict = spoken(result.verdict) + (f" ({note})" if note else "")
    if not result.gated and result.verdict == "inconclusive" and result.effect is not None:
        verdict = f"no difference found ({note})" if note else "no difference found"
    name, interval = result.evidence.name, interval_text(number.ci, number.decimals)
    return [label, verdict, name, number.estimate, number.unit, interval, result.items]


def measure_plots(results: Sequence[Result]) -> list[Plot]:
    """Make one forest plot for each kind of number that the verdicts rest on."""
    rows: dict[Number, list[PlotRow]] = {}
    for subject, result in _by_subject(results):
        number = number_of(result.evidence)
        rows.setdefault(number.kind, []).append(PlotRow(subject, number.value, number.ci))
    return [number_plot(kind, own) for kind, own in rows.items()]


def number_plot(kind: Number, rows: Sequence[PlotRow], title: str = "") -> Plot:
    """Plot numbers of one kind."""
    axis = f"{kind.name} ({kind.unit})"
    if kind.no_effect is not None:
        axis += f"; {kind.no_effect:g} is no difference"
    reach = span(rows) if kind.is_difference and kind.decimals == 1 else ()
    return Plot(title or kind.name, axis, rows, INTERVAL_NOTE, kind.no_effect, kind.decimals, reach)


def span(rows: Sequence[PlotRow]) -> list[float]:
    """List the values that an axis in points must reach to show every interval whole."""
    ends = [end for row in rows for end in (row.value, *(row.ci or ())) if end is not None]
    return [*_MIN_SPAN, *ends]


def intersection_section(results: Sequence[Result]) -> Section:
    """Tabulate each effect within the groups of the speakers' other attributes."""
    tables = []
    for subject, result in _by_subject([result for result in results if result.gated]):
        for each in result.intersections:
            rows: list[list[str | float | None]] = [
                [spoken(kind), *values.values()] for kind, values in each.cells.items()
            ]
            verdict = "depends" if each.depends else "is not shown to depend"
            notes = [f"The effect {verdict} on {spoken(each.attribute)}."] + [
                f"The effect for {spoken(change.name)} is {describe_evidence(change)}."
                for change in each.interactions
            ]
            columns = [capitalised(spoken(name)) for name in (each.attribute, *result.groups)]
            tables.append(Table(f"{subject}, by {spoken(each.attribute)}", columns, rows, notes))
    intro = "Each group's value, split by another attribute of the speakers. Rates are in percent."
    return Section(title="Intersections", intro=intro, details=tables, frame=pd.DataFrame())


def change_headlines(comparison: Comparison) -> list[Headline]:
    """State each change from the first run to the second, if it is gated or it moved."""
    return [
        Headline(
            subject,
            capitalised(change.outcome),
            _OUTCOME_TONES[change.outcome],
            change.sentence,
            number=number_of(change.evidence),
        )
        for subject, change in _by_subject(comparison.contrasts)
        if change.is_gated or change.direction != "unclear"
    ]


def _by_subject(records: Sequence[Record]) -> Iterator[tuple[str, Record]]:
    """Name each record by its contrast, and by its measure if there are several."""
    several = len({record.measure for record in records}) > 1
    for record in records:
        name = spoken(f"{record.measure}, {record.label}" if several else record.label)
        yield capitalised(name) + (" (simulated)" if record.simulated else ""), record


def number_of(evidence: Evidence) -> Number:
    """Prepare a number for a table, a plot or a page."""
    return replace(Number(**vars(evidence)), name=capitalised(evidence.name))


def _note(result: Result) -> str:
    if result.verdict in FOUND and any(check.verdict == "off_task" for check in result.checks):
        return "also off task"
    return "small" if result.small else spoken(result.blocked_by or "")
