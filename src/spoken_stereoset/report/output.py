"""Shows runs and comparisons as text, JSON, CSV, Markdown or LaTeX."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Literal, TypeAlias

import pandas as pd

from spoken_stereoset.report import summary
from spoken_stereoset.report.frames import comparison_frame
from spoken_stereoset.report.measures import change_headlines
from spoken_stereoset.report.merge import RunReport, remarks
from spoken_stereoset.report.phrases import listing
from spoken_stereoset.report.sections import Headline
from spoken_stereoset.report.tables import (
    Table,
    print_tables,
    tables_frame,
    to_csv,
    to_latex,
    to_markdown,
)
from spoken_stereoset.stats.comparison import Comparison

Format: TypeAlias = Literal["text", "json", "csv", "markdown", "latex"]

_MORE = "Add --details for an explanation of each verdict, and for more tables."


def print_runs(reports: Sequence[RunReport], form: Format, details: bool = False) -> None:
    """Print one run's summary, or one table of several runs."""
    first, *others = reports
    if others:
        warnings = remarks(reports, lambda report: report.warnings)
        notes = [f"{listing(runs) or 'Each run'}: {text}" for text, runs in warnings.items()]
        tables = [summary.runs_table(reports, notes)]
        found = [f"{name}: {each.summary}" for name, each in summary.findings(reports)]
        tables += [Table("Findings", notes=found)] if found and form != "latex" else []
        tables += [table for r in reports if details for table in _run_tables(r, details)]
        records = [report.scores.to_json() for report in reports]
        _print(form, tables, records, lambda: summary.runs_frame(reports))
    else:
        tables = _run_tables(first, details, [_MORE] if form == "text" else [])
        _print(form, tables, first.scores.to_json(), lambda: _frame(first))


def print_comparisons(comparisons: Sequence[Comparison], form: Format) -> None:
    """Print which run of each pair is less biased, and how each effect changed."""
    tables = []
    for each in comparisons:
        headlines = change_headlines(each)
        tables.append(summary.run_table(each.summary, headlines, each.warnings))
        tables += map(_sentences, summary.ranked(headlines) if len(comparisons) == 1 else ())
    records, frames = [*map(asdict, comparisons)], map(comparison_frame, comparisons)
    _print(form, tables, records if records[1:] else records[0], lambda: pd.concat(frames))


def _print(
    form: Format, tables: Sequence[Table], record: object, frame: Callable[[], pd.DataFrame]
) -> None:
    if form == "text":
        print_tables(tables)
    elif form == "json":
        print(json.dumps(record, indent=2, allow_nan=False))
    elif form == "csv":
        print(to_csv(frame()), end="")
    else:
        print(to_markdown(tables) if form == "markdown" else to_latex(tables), end="")


def _run_tables(report: RunReport, details: bool, ending: Sequence[str] = ()) -> list[Table]:
    sections, headlines = report.sections, report.headlines
    notes = report.warnings
    if details:
        notes += [note for section in sections for note in section.notes]
        tables = [*map(_sentences, summary.ranked(headlines))]
        tables += [table for section in sections for table in (*section.tables, *section.details)]
    else:
        notes += [*(line for section in sections for line in section.brief or ()), *ending]
        tables = [table for s in sections if s.brief is None for table in s.tables]
    first, *rest = (each.summary or each.sentence for each in summary.opening(headlines))
    return [Table(first, notes=rest), summary.run_table(report.name, headlines, notes), *tables]


def _sentences(headline: Headline) -> Table:
    title = f"{headline.subject}. {headline.verdict}"
    return Table(title, notes=[headline.sentence, *headline.caveats])


def _frame(report: RunReport) -> pd.DataFrame:
    """Return a run's CSV rows: each section's frame, or else its tables and sentences."""
    frames = []
    for section in report.sections:
        tables = [Table(report.name, notes=section.warnings), *map(_sentences, section.headlines)]
        tables += [*section.tables, *section.details]
        frames.append(tables_frame(tables) if section.frame is None else section.frame)
    return pd.concat(frames)
