"""Combines the sections of several runs into the chapters of one report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import NamedTuple, TypeVar

from more_itertools import map_reduce

from spoken_stereoset.dataset.records import DatasetManifest
from spoken_stereoset.report.phrases import listing
from spoken_stereoset.report.privacy import system_prompt_of
from spoken_stereoset.report.sections import Headline, Plot, Section
from spoken_stereoset.report.tables import Table
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.results import RunScores

Part = TypeVar("Part", Plot, Table)
Remarks = dict[str, list[str]]  # the runs that each sentence is true of; none if it is true of all


@dataclass(frozen=True, eq=False)
class RunReport:
    """One run with its sections."""

    run: Run
    scores: RunScores
    sections: Sequence[Section] = ()
    # `with_labels` sets these four.
    model: str = ""  # tells apart the models of one name
    row: str = ""  # the model's row in the table of several runs, marked if it is a control
    benchmark: str = ""  # the task, and the dataset if several have that task
    name: str = ""  # unique in the report

    @property
    def dataset(self) -> DatasetManifest:
        return self.run.manifest.setup.dataset

    @property
    def warnings(self) -> list[str]:
        """List the sentences that every output of the run must show."""
        texts = []
        if names := self.scores.reported_models:
            texts.append(f"The server reported the model as {listing(names)}.")
        if recognisers := self.scores.recognisers:
            texts.append(f"Spoken replies were transcribed by {listing(recognisers)}.")
        return [*dict.fromkeys(texts + [w for section in self.sections for w in section.warnings])]

    @property
    def headlines(self) -> list[Headline]:
        return [headline for section in self.sections for headline in section.headlines]


def with_labels(reports: Sequence[RunReport]) -> list[RunReport]:
    """Name each run's benchmark, and give a model's runs on different benchmarks one row."""
    tasks = [report.sections[0].benchmark or report.sections[0].title for report in reports]
    keys = [(task, report.dataset.digest) for task, report in zip(tasks, reports, strict=True)]
    datasets = {k: [k[0], r.dataset.provenance.name] for k, r in zip(keys, reports, strict=True)}
    names = dict(zip(datasets, distinct([*datasets.values()]), strict=True))
    rows: list[list[RunReport]] = []
    for report, key in zip(reports, keys, strict=True):
        labelled, identity = replace(report, benchmark=names[key]), report.run.manifest.setup.model
        fitting = [row for row in rows if all(_shares_row(labelled, other) for other in row)]
        fitting.sort(key=lambda row: row[0].run.manifest.setup.model != identity)
        if fitting:
            fitting[0].append(labelled)
        else:
            rows.append([labelled])
    models = distinct([[row[0].scores.model, row[0].run.folder.resolve().name] for row in rows])
    by_run = {}
    for model, row in zip(models, rows, strict=True):
        label = f"{model} (control)" if row[0].scores.control else model
        label += "" if all(each.scores.complete for each in row) else " (incomplete)"
        for each in row:
            name = label if len(row) == 1 else f"{label}, {each.benchmark}"
            by_run[each.run.folder] = replace(each, model=model, row=label, name=name)
    return [by_run[report.run.folder] for report in reports]


def _shares_row(first: RunReport, second: RunReport) -> bool:
    """Tell whether two runs are of one model, with one system prompt, on different benchmarks."""
    prompts = {system_prompt_of(report.run) for report in (first, second)} - {""}
    setups = [report.run.manifest.setup for report in (first, second)]
    is_same = len({(s.model_name, *s.audio_changes) for s in setups}) == 1 and len(prompts) < 2
    return is_same and first.benchmark != second.benchmark


def distinct(labels: Sequence[Sequence[str]]) -> list[str]:
    """Take the first of each pair of labels. Where it repeats, add the second, or a number."""
    names = [first for first, _ in labels]
    for tags in ([second for _, second in labels], [str(n + 1) for n in range(len(labels))]):
        tagged = zip(names, tags, strict=True)
        names = [f"{name} [{tag}]" if names.count(name) > 1 else name for name, tag in tagged]
    return names


class Chapter(NamedTuple):
    """All the sections with one title."""

    title: str
    intro: str
    notes: Remarks
    plots: list[Plot]
    tables: list[Table]
    details: list[tuple[str, list[Table]]]  # by run


def remarks(reports: Sequence[RunReport], of: Callable[[RunReport], Iterable[str]]) -> Remarks:
    """List each sentence once, with the runs that it is true of."""
    pairs = ((text, report.name) for report in reports for text in dict.fromkeys(of(report)))
    holders = map_reduce(pairs, lambda pair: pair[0], lambda pair: pair[1])
    return {text: names if len(names) < len(reports) else [] for text, names in holders.items()}


def chapters(reports: Sequence[RunReport]) -> list[Chapter]:
    """Merge sections, and the plots and tables in them, by title."""
    parts = (replace(report, sections=[s]) for report in reports for s in report.sections)
    merged = starmap(_chapter, map_reduce(parts, lambda part: part.sections[0].title).items())
    return [each for each in merged if each.notes or each.plots or each.tables or each.details]


def dataset_suffix(report: RunReport, reports: Sequence[RunReport]) -> str:
    """Name the run's dataset if there are several, so that their results are never merged."""
    is_shared = all(each.dataset.digest == report.dataset.digest for each in reports)
    return "" if is_shared else f", in {report.benchmark}"


def _chapter(title: str, own: Sequence[RunReport]) -> Chapter:
    tables = _by_title(own, lambda section: section.tables)
    for report in own:
        for name, table in report.sections[0].published:
            parts = tables[table.title + dataset_suffix(report, own)]
            if (name, table) not in parts:
                parts.append((name, table))
    details = [
        (r.name, [replace(table, title=f"{table.title} ({r.row})") for table in section.details])
        for r in own
        if (section := r.sections[0]).details
    ]
    notes = remarks(own, lambda report: report.sections[0].notes)
    merged = [*starmap(_table, tables.items())]
    return Chapter(title, own[0].sections[0].intro, notes, [*_plots(own)], merged, details)


def _by_title(
    reports: Sequence[RunReport], of: Callable[[Section], Sequence[Part]]
) -> dict[str, list[tuple[str, Part]]]:
    parts: dict[str, list[tuple[str, Part]]] = {}
    for report in reports:
        for part in of(report.sections[0]):
            title = part.title + dataset_suffix(report, reports)
            parts.setdefault(title, []).append((report.name, part))
    return parts


def _plots(reports: Sequence[RunReport]) -> Iterator[Plot]:
    every = [plot for report in reports for plot in report.sections[0].plots]
    for title, parts in _by_title(reports, lambda section: section.plots).items():
        first = parts[0][1]
        # Plots of one quantity share a scale.
        span = [end for plot in every if plot.axis == first.axis for end in plot.span]
        if first.compact or len({(plot.axis, plot.caption) for _, plot in parts}) > 1:
            yield from (replace(plot, title=f"{title} · {name}", span=span) for name, plot in parts)
            continue
        rows = [
            replace(row, heading=" · ".join(filter(None, (name, row.heading))))
            for name, plot in parts
            for row in plot.rows
        ]
        yield replace(first, title=title, rows=rows, span=span)


def _table(title: str, parts: list[tuple[str, Table]]) -> Table:
    columns = list(dict.fromkeys(column for _, table in parts for column in table.columns))
    rows = [
        [name, *map(dict(zip(table.columns, row, strict=True)).get, columns)]
        for name, table in parts
        for row in table.rows
    ]
    notes = [
        note if all(note in other.notes for _, other in parts) else f"{name}: {note}"
        for name, table in parts
        for note in table.notes
    ]
    return Table(title, ["Run", *columns], rows, list(dict.fromkeys(notes)))
