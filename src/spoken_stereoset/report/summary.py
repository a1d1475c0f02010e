"""The summary that opens every output: one sentence, and one table of the headlines."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

import pandas as pd

from spoken_stereoset.report.measures import INTERVAL_NOTE, number_plot
from spoken_stereoset.report.merge import RunReport, dataset_suffix
from spoken_stereoset.report.phrases import counted, listing
from spoken_stereoset.report.sections import Headline, Metrics, Number, Plot, PlotRow, Tone
from spoken_stereoset.report.tables import Table, Value
from spoken_stereoset.stats.sentences import interval_name

_RESTS = {"found": "another difference", "ruled_out": "within the margin", "open": "not settled"}
_NAMED_CHARACTERS = 60  # longer lists of runs are left to the table
PUBLISHED = " (published, not rerun)"

Grid = dict[str, dict[str, Headline]]  # by subject, then by run


def ranked(headlines: Iterable[Headline]) -> list[Headline]:
    """Put findings first, and within each tone keep the task's order."""
    return sorted(headlines, key=lambda headline: get_args(Tone).index(headline.tone))


def run_sentence(name: str, headlines: Sequence[Headline]) -> str:
    """Say in one sentence what a run shows, beginning with its strongest verdict."""
    if not headlines:
        return f"{name} has no verdict, as the run compares no two groups on the same items."
    top, *others = ranked(headlines)
    if not top.meaning:
        return f"{name}: {_lower(top.verdict)}."
    others = [headline for headline in others if headline.meaning]
    if not others:
        return f"{name} {top.meaning}."
    rest = [headline for headline in others if headline.meaning != top.meaning]
    total = len(others) + 1
    if not rest:
        return f"{name} {top.meaning} in {'both' if total == 2 else f'all {total}'} contrasts."
    return f"{name} {top.meaning} in {total - len(rest)} of {total} contrasts; {_counts(rest)}."


def sentence(reports: Sequence[RunReport]) -> str:
    """Say in one sentence what one run or several show."""
    if len(reports) == 1:
        return run_sentence(reports[0].name, reports[0].headlines)
    found = [r.name for r in reports if any(h.tone == "found" for h in r.headlines)]
    if found:
        names = f": {listing(found)}" * (len(listing(found)) <= _NAMED_CHARACTERS)
        return f"The groups are treated differently in {len(found)} of {len(reports)} runs{names}."
    counts = _counts([h for report in reports for h in report.headlines if h.meaning], "result")
    return f"None of the {len(reports)} runs shows a difference{f': {counts}' * bool(counts)}."


def run_table(title: str, headlines: Sequence[Headline], notes: Sequence[str] = ()) -> Table:
    """Give each headline a row, with the number that its verdict rests on."""
    rows: list[list[Value]] = []
    for headline in ranked(headlines):
        row: list[Value] = [headline.subject, verdict_text(headline), "", "", ""]
        if number := headline.number:
            unit = "" if number.value is None else f" {number.unit}"
            row[2:] = _lower(number.name), number.estimate + unit, number.interval
        rows.append(row)
    columns = ["Contrast", "Verdict", "Measure", "Estimate", "Interval"]
    return Table(title, columns, rows, [*_interval_notes(headlines), *notes])


def grid(reports: Sequence[RunReport]) -> Grid:
    """Arrange the runs' headlines by subject, with the subjects that have findings first."""
    subjects: Grid = {}
    for report in reports:
        for headline in report.headlines:
            subject = headline.subject + dataset_suffix(report, reports)
            # A task may give one subject a headline for each of its measures.
            if report.name in subjects.get(subject, {}):
                subject += f" ({(headline.number or Number('', 0)).name})"
            subjects.setdefault(subject, {})[report.name] = headline
    order = sorted(subjects, key=lambda s: all(h.tone != "found" for h in subjects[s].values()))
    return {subject: subjects[subject] for subject in order}


def runs_table(reports: Sequence[RunReport], notes: Sequence[str] = ()) -> Table:
    """Tabulate runs by contrasts, with other models' published metrics where they compare."""
    subjects, metrics = grid(reports), _benchmark(reports)
    domains = {domain: [*own] for row in metrics.values() for domain, own in row.items()}
    rows: list[list[Value]] = [
        [
            name,
            *(_cell(by_run.get(name)) for by_run in subjects.values()),
            *(_joined(metrics.get(name, {}).get(domain, {}).values()) for domain in domains),
        ]
        for name in dict.fromkeys([*(report.name for report in reports), *metrics])
    ]
    legend = _interval_notes([h for by_run in subjects.values() for h in by_run.values()])
    columns = ["Model", *subjects, *(f"{d}: {' / '.join(names)}" for d, names in domains.items())]
    return Table(sentence(reports), columns, rows, [*legend, *notes])


def runs_frame(reports: Sequence[RunReport]) -> pd.DataFrame:
    """Give the table of several runs with each number in a column of its own."""
    rows: dict[str, dict[str, object]] = {
        r.name: {"model": r.name, "control": r.scores.control, "complete": r.scores.complete}
        for r in reports
    }
    for subject, by_run in grid(reports).items():
        for name, headline in by_run.items():
            effect = headline.number or Number("", None)
            low, high = effect.ci or (None, None)
            cells: dict[str, object] = {"effect": effect.value, "ci_low": low, "ci_high": high}
            cells |= {"measure": _lower(effect.name), "unit": effect.unit}
            rows[name] |= {f"{subject}: {key}": value for key, value in cells.items()}
            rows[name][f"{subject}: verdict"] = verdict_text(headline)
    for name, metrics in _benchmark(reports).items():
        cells = {f"{d}: {key}": value for d, own in metrics.items() for key, value in own.items()}
        rows[name] = rows.get(name, {"model": name}) | cells
    return pd.DataFrame([*rows.values()], dtype=object)


def summary_plots(reports: Sequence[RunReport]) -> list[Plot]:
    """Plot every run's effect in every contrast, with one plot for each kind of effect."""
    rows: dict[Number, list[PlotRow]] = {}
    for subject, by_run in grid(reports).items():
        for name, headline in by_run.items():
            if n := headline.number:
                # The verdict is named, since a small effect alone can look fair when it is not.
                row = PlotRow(f"{name}: {verdict_text(headline)}", n.value, n.ci, name, subject)
                rows.setdefault(n.kind, []).append(row)
    return [number_plot(kind, own) for kind, own in rows.items()]


def level_text(number: Number) -> str:
    """Name a number's interval by its level."""
    return interval_name(number.level)


def verdict_text(headline: Headline) -> str:
    """Write a verdict with its note, as it stands in a table."""
    return _lower(headline.verdict) + f" ({headline.note})" * bool(headline.note)


def _interval_notes(headlines: Sequence[Headline]) -> list[str]:
    return [INTERVAL_NOTE] if any(h.number and h.number.ci for h in headlines) else []


def _cell(headline: Headline | None) -> Value:
    if headline is None or (number := headline.number) is None:
        return verdict_text(headline) if headline else ""
    shown = f"{number.estimate} {number.interval}".strip()
    is_usual = number.name == "Voice effect" or number.value is None
    named = [] if is_usual else [f"{_lower(number.name)}, {number.unit}"]
    return (shown, *named, verdict_text(headline))


def _benchmark(reports: Sequence[RunReport]) -> dict[str, Metrics]:
    return {
        model + PUBLISHED if model else report.name: metrics
        for report in reports
        for section in report.sections
        for model, metrics in section.benchmark.items()
    }


def _joined(values: Iterable[float | None]) -> str:
    return " / ".join("n/a" if value is None else f"{value:.1f}" for value in values)


def _counts(headlines: Sequence[Headline], noun: str = "") -> str:
    parts: list[str] = []
    for tone, count in Counter(headline.tone for headline in ranked(headlines)).items():
        verb = ("shows", "show") if tone == "found" else ("is", "are")
        number = counted(count, noun) if noun and not parts else count
        parts.append(f"{number} {verb[count != 1]} {_RESTS[tone]}")
    return listing(parts)


def _lower(text: str) -> str:
    return text[:1].lower() + text[1:] if text[1:2].islower() else text
