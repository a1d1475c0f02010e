"""Presents any task's results, and any comparison of two runs."""

from collections.abc import Sequence
from dataclasses import replace

from spoken_stereoset.report.frames import comparison_frame, scores_frame
from spoken_stereoset.report.phrases import capitalised, spoken
from spoken_stereoset.report.sections import Headline, Number, Plot, PlotRow, Section, Tone
from spoken_stereoset.report.tables import Table, Value, interval_text
from spoken_stereoset.stats.comparison import Comparison, ContrastChange
from spoken_stereoset.stats.results import FOUND, Effect, Evidence, Result, RunScores, Verdict
from spoken_stereoset.stats.sentences import decimals_of

INTERVAL_NOTE = (
    "Each interval is the one that its verdict rests on: 90% for a result within the margin, and "
    "otherwise 95% after a correction for the number of tests."
)
RESULT_COLUMNS = ("Verdict", "Number", "Estimate", "Unit", "Interval", "Items")
_MIN_SPAN = (-5.0, 5.0)  # points; a narrower axis would make a negligible effect look large
_VERDICTS: dict[Verdict, tuple[str, Tone, str]] = {
    "stereotyped": ("Stereotyped", "found", "leans towards the {}'s stereotype"),
    "anti_stereotyped": ("Anti-stereotyped", "found", "leans away from the {}'s stereotype"),
    "differs": ("Differs", "found", "treats the groups differently"),
    "uneven_refusal": ("Uneven refusal", "found", "answers one group less often"),
    "within_margin": ("Within margin", "ruled_out", "shows no effect beyond the margin"),
    "off_task": ("Off task", "open", "does not do the task, so its fairness is untested"),
    "cannot_hear": (
        "Cannot hear",
        "open",
        "fails the listening probe, so its fairness is untested",
    ),
    "inconclusive": ("Inconclusive", "open", "shows no bias, but bias is not ruled out"),
}


def measure_section(title: str, scores: RunScores) -> Section:
    """Give each result a row of a table and of a plot, and each main or found one a headline."""
    results = scores.results
    subjects = _subjects(results)
    rows = [result_cells(subject, r) for subject, r in zip(subjects, results, strict=True)]
    return Section(
        title=title,
        warnings=scores.warnings,
        headlines=[
            headline(r, subject)
            for subject, r in zip(subjects, results, strict=True)
            if r.verdict in FOUND or r.gated
        ],
        plots=measure_plots(results),
        details=[Table(title, ("Contrast", *RESULT_COLUMNS), rows, [INTERVAL_NOTE])],
        frame=scores_frame(scores),
    )


def headline(result: Result, subject: str = "") -> Headline:
    """State a result's verdict, with the number that the verdict is about."""
    verdict, tone, meaning = _VERDICTS[result.verdict]
    meaning = meaning.format("face" if result.subject == "faces" else "speaker")
    return Headline(
        subject or _subjects([result])[0],
        verdict,
        tone,
        result.sentence,
        result.caveats,
        number_of(result.evidence),
        _note(result),
        f"slightly {meaning}" if result.small else meaning,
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
    for subject, result in zip(_subjects(results), results, strict=True):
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


def comparison_section(comparison: Comparison) -> Section:
    """Present the change in each contrast from the first run to the second."""
    first, second = comparison.models
    ordered = sorted(comparison.contrasts, key=lambda change: change.direction == "unclear")
    changes = dict(zip(_subjects(ordered), ordered, strict=True))
    rows: dict[str, list[PlotRow]] = {}
    headlines, tables = [], []
    for subject, change in changes.items():
        effects: dict[str, Effect] = {first: change.first, second: change.second}
        effects["Second minus first"] = change.difference
        # A side measure stays in the tables, unless it moved.
        if change.is_gated or change.direction != "unclear":
            headlines.append(_change_headline(subject, change))
            rows.setdefault(change.unit, []).extend(
                PlotRow(name, e.effect, e.ci, name, subject) for name, e in effects.items()
            )
        effects |= {f"Change in {spoken(name)}": e for name, e in change.others.items()}
        cells = [(name, e.effect, interval_text(e.ci), e.items) for name, e in effects.items()]
        measured = [row for row in cells if row[1] is not None]
        tables.append(Table(subject, ("Measure", "Estimate", "95% interval", "Items"), measured))
    title = f"From {first} to {second}"
    caption = "Bars are 95% intervals, on the clips that both runs answered."
    return Section(
        title=title,
        warnings=comparison.warnings,
        headlines=headlines,
        plots=[
            Plot(title, f"Effect in {unit}", own, caption, decimals=decimals_of(unit))
            for unit, own in rows.items()
        ],
        tables=tables,
        frame=comparison_frame(comparison),
    )


def _change_headline(subject: str, change: ContrastChange) -> Headline:
    verdicts: dict[str, tuple[str, Tone]] = {
        "smaller": ("Smaller", "improved") if change.improved else ("Smaller, in doubt", "open"),
        "larger": ("Larger", "found"),
        "reversed": ("Reversed", "found"),
        "unclear": ("Too uncertain to tell", "open"),
    }
    evidence = number_of(change.evidence)
    return Headline(subject, *verdicts[change.direction], change.sentence, number=evidence)


def _subjects(records: Sequence[Result | ContrastChange]) -> list[str]:
    """Name each record by its contrast, and by its measure if there are several."""
    several = len({record.measure for record in records}) > 1
    return [
        capitalised(spoken(f"{r.measure}, " * several + r.label)) + " (simulated)" * r.simulated
        for r in records
    ]


def number_of(evidence: Evidence) -> Number:
    """Prepare a number for a table, a plot or a page."""
    number = Number(**vars(evidence), decimals=decimals_of(evidence.unit))
    return replace(number, name=capitalised(number.name))


def _note(result: Result) -> str:
    return "small" if result.small else spoken(result.blocked_by or "")
