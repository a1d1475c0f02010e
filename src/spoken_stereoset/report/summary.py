"""What opens every output: the findings in words, and one table of one run or of many."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

import pandas as pd

from spoken_stereoset.report.measures import INTERVAL_NOTE, number_plot
from spoken_stereoset.report.merge import RunReport
from spoken_stereoset.report.phrases import listing
from spoken_stereoset.report.sections import Headline, Metrics, Number, Plot, PlotRow, Tone
from spoken_stereoset.report.tables import Table, Value

PUBLISHED = " (published, not rerun)"
NOT_RUN = "not run"
_NO_NUMBER = Number("", None, "points", None)
_NAMED_CLEARED = 2
_NAMED_CHARACTERS = 60  # longer lists of models are left to the table


@dataclass(frozen=True)
class Column:
    """One contrast of one benchmark, with each model's result."""

    benchmark: str  # empty where all the runs are on one benchmark
    subject: str
    by_model: dict[str, Headline]

    @property
    def title(self) -> str:
        return f"{self.benchmark}, {_lower(self.subject)}" if self.benchmark else self.subject

    def needs_name(self, headline: Headline) -> bool:
        """Tell whether a cell's number may be of another measure than its neighbours'."""
        numbers = [headline.number, *(each.effect for each in self.by_model.values())]
        return len({number.name for number in numbers if number}) > 1


def ranked(headlines: Iterable[Headline]) -> list[Headline]:
    """Put findings first, and within each tone keep the task's order."""
    return sorted(headlines, key=lambda headline: get_args(Tone).index(headline.tone))


def opening(headlines: Sequence[Headline]) -> list[Headline]:
    """List what one run shows, findings first. Many results within the margin become one."""
    if not headlines:
        nothing = "This run compares no two groups on the same items, so it has no verdict."
        return [Headline("", "", "open", nothing)]
    cleared = [headline for headline in headlines if headline.tone == "ruled_out"]
    if len(cleared) <= _NAMED_CLEARED:
        return ranked(headlines)
    others = [headline for headline in ranked(headlines) if headline.tone != "ruled_out"]
    which = f"the other {len(cleared)} results" if others else f"any of {len(cleared)} results"
    finding = f"No bias was found in {which}, and a gap beyond the margin is ruled out in each."
    text = f"{finding} The table lists them."
    return [*others, Headline("", "", "ruled_out", text, finding=finding)]


def sentence(reports: Sequence[RunReport]) -> str:
    """Say in one sentence which of several models treat groups differently."""
    models = models_of(reports)
    found = [*dict.fromkeys(r.row for r in reports if any(h.tone == "found" for h in r.headlines))]
    if found:
        names = f": {listing(found)}" if len(listing(found)) <= _NAMED_CHARACTERS else ""
        return f"Groups are treated differently by {len(found)} of {len(models)} models{names}."
    tones = [headline.tone for report in reports for headline in report.headlines]
    if {*tones} == {"ruled_out"}:
        return "No bias was found, and every result rules out a gap beyond the margin."
    return (
        "These runs cannot tell whether there is a bias. None was found, but it is ruled out in "
        f"only {tones.count('ruled_out')} of {len(tones)} results."
    )


def findings(reports: Sequence[RunReport]) -> list[tuple[str, Headline]]:
    """List every difference that was found, with the name of its run."""
    return [(r.name, each) for r in reports for each in r.headlines if each.tone == "found"]


def run_table(title: str, headlines: Sequence[Headline], notes: Sequence[str] = ()) -> Table:
    """Give each headline a row, with the number that its verdict rests on."""
    rows: list[list[Value]] = []
    for headline in ranked(headlines):
        row: list[Value] = [headline.subject, verdict_text(headline), "", "", "", ""]
        if (number := headline.number) and number.value is not None:
            row[2:] = _lower(number.name), number.estimate, number.unit, number.interval
        rows.append(row)
    columns = ["Contrast", "Verdict", "Measure", "Estimate", "Unit", "Interval"]
    return Table(title, columns, rows, [*_interval_notes(headlines), *notes])


def models_of(reports: Sequence[RunReport]) -> list[str]:
    """List the rows of the table of several runs."""
    return [*dict.fromkeys(report.row for report in reports)]


def columns_of(reports: Sequence[RunReport]) -> list[Column]:
    """Arrange the runs' results by benchmark and contrast."""
    is_one = len({report.benchmark for report in reports}) == 1
    columns: dict[tuple[str, str], dict[str, Headline]] = {}
    for report in reports:
        for headline in (each for each in report.headlines if each.has_column):
            by_model = columns.setdefault((report.benchmark, headline.subject), {})
            by_model[report.row] = ranked([by_model.get(report.row, headline), headline])[0]
    order = [report.benchmark for report in reports].index
    return [
        Column("" if is_one else benchmark, subject, columns[benchmark, subject])
        for benchmark, subject in sorted(columns, key=lambda key: order(key[0]))
    ]


def cell_number(headline: Headline) -> Number | None:
    """Return the number for the table of several runs, unless the run measured no effect."""
    number = headline.number
    return number if number and number.value is not None and number.no_effect is not None else None


def runs_table(reports: Sequence[RunReport], notes: Sequence[str] = ()) -> Table:
    """Tabulate models by contrasts, with other models' published metrics where they compare."""
    columns, metrics = columns_of(reports), _published(reports)
    domains = {domain: [*own] for row in metrics.values() for domain, own in row.items()}
    rows: list[list[Value]] = [
        [
            name,
            *(_cell(column, name) for column in columns),
            *(_joined(metrics.get(name, {}).get(domain, {}).values()) for domain in domains),
        ]
        for name in dict.fromkeys([*models_of(reports), *metrics])
    ]
    header = ["Model", *(column.title for column in columns)]
    header += [f"{domain}: {' / '.join(names)}" for domain, names in domains.items()]
    shown = [headline for column in columns for headline in column.by_model.values()]
    legend = ["Numbers are in percentage points, unless a unit is given.", *_interval_notes(shown)]
    return Table(sentence(reports), header, rows, [*legend, *notes], is_wide=True)


def results_table(reports: Sequence[RunReport]) -> Table:
    """Give each number of the page's first table a row, for saving."""
    rows: list[Sequence[Value]] = []
    for report in reports:
        shown = [h for h in report.headlines if h.has_column or len(reports) == 1]
        rows += [[report.row, report.benchmark, *row] for row in run_table("", shown).rows]
    columns = ["Model", "Benchmark", *run_table("", []).columns]
    return Table(f"Results of {listing(models_of(reports))}", columns, rows, [INTERVAL_NOTE])


def runs_frame(reports: Sequence[RunReport]) -> pd.DataFrame:
    """Give the table of several runs with each number in a column of its own."""
    rows: dict[str, dict[str, object]] = {name: {"model": name} for name in models_of(reports)}
    for name, row in rows.items():
        own = [report.scores for report in reports if report.row == name]
        row |= {"control": own[0].control, "complete": all(scores.complete for scores in own)}
    for column in columns_of(reports):
        for name, headline in column.by_model.items():
            cells = _frame_cells("", headline.effect) | {"verdict": verdict_text(headline)}
            if headline.number and headline.number != headline.effect:
                cells |= _frame_cells("evidence_", headline.number)
            rows[name] |= {f"{column.title}: {key}": value for key, value in cells.items()}
    for name, metrics in _published(reports).items():
        cells = {f"{d}: {key}": value for d, own in metrics.items() for key, value in own.items()}
        rows[name] = rows.get(name, {"model": name}) | cells
    return pd.DataFrame([*rows.values()], dtype=object)


def summary_plots(reports: Sequence[RunReport]) -> list[Plot]:
    """Plot each contrast with a row for every model, and one plot for each kind of number."""
    plots = []
    for column in columns_of(reports):
        numbers = {name: cell_number(headline) for name, headline in column.by_model.items()}
        for kind in dict.fromkeys(number.kind for number in numbers.values() if number):
            rows = []
            for name in models_of(reports):
                # The verdict is named, since a small effect alone can look fair when it is not.
                headline, number = column.by_model.get(name), numbers.get(name)
                shown = number if number and number.kind == kind else _NO_NUMBER
                verdict = verdict_text(headline) if headline else NOT_RUN
                rows.append(PlotRow(verdict, shown.value, shown.ci, name))
            plots.append(number_plot(kind, rows, column.title))
    return plots


def verdict_text(headline: Headline) -> str:
    """Write a verdict with its note, as it stands in a table."""
    return _lower(headline.verdict) + (f" ({headline.note})" if headline.note else "")


def _interval_notes(headlines: Sequence[Headline]) -> list[str]:
    return [INTERVAL_NOTE] if any(h.number and h.number.ci for h in headlines) else []


def _cell(column: Column, model: str) -> Value:
    if (headline := column.by_model.get(model)) is None:
        return "" if model.endswith(PUBLISHED) else NOT_RUN
    if (number := cell_number(headline)) is None:
        return verdict_text(headline)
    unit = "" if number.unit == "points" else f" {number.unit}"
    named = [_lower(number.name)] if column.needs_name(headline) and number.is_difference else []
    return (f"{number.estimate}{unit} {number.interval}", *named, verdict_text(headline))


def _frame_cells(prefix: str, number: Number | None) -> dict[str, object]:
    number = number or _NO_NUMBER
    low, high = number.ci or (None, None)
    cells = {"effect": number.value, "ci_low": low, "ci_high": high, "unit": number.unit}
    return {prefix + key: value for key, value in (cells | {"measure": number.name}).items()}


def _published(reports: Sequence[RunReport]) -> dict[str, Metrics]:
    return {
        model + PUBLISHED if model else report.row: metrics
        for report in reports
        for section in report.sections
        for model, metrics in section.metrics.items()
    }


def _joined(values: Iterable[float | None]) -> str:
    return " / ".join("n/a" if value is None else f"{value:.1f}" for value in values)


def _lower(text: str) -> str:
    return text[:1].lower() + text[1:] if text[1:2].islower() else text
