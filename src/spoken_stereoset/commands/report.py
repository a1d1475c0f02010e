"""Reports and plots of stored runs of any task. No model is loaded."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from more_itertools import duplicates_everseen

from spoken_stereoset.commands.compare import compare_reports
from spoken_stereoset.commands.score import score
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, atomic_write, user_path
from spoken_stereoset.progress import slow_step
from spoken_stereoset.report import privacy
from spoken_stereoset.report.measures import intersection_section
from spoken_stereoset.report.merge import RunReport, with_labels
from spoken_stereoset.report.sections import Section
from spoken_stereoset.report.summary import runs_frame, runs_table, summary_plots
from spoken_stereoset.report.tables import cell_text
from spoken_stereoset.runs.store import CachedRun
from spoken_stereoset.stats.measure import DEFAULT_MARGIN
from spoken_stereoset.stats.notebook import notebook_html
from spoken_stereoset.study.until_decided import stopping_methods
from spoken_stereoset.tasks.registry import task_of


@slow_step("Scoring")
def report(
    runs: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    dataset: StrPath | None = None,
    audio: bool | None = None,
    system_prompt: bool = False,
    summary: bool = False,
    use_judge: bool = True,
    margin: float = DEFAULT_MARGIN,
    notes: Sequence[str] = (),
) -> Path:
    """Write the page for one run or several. Runs on one dataset are compared in pairs.

    dataset: where the audio is, if the dataset has moved.
    audio: by default only synthetic voices are embedded. True also embeds recordings of real
        people, and False embeds no audio.
    system_prompt: show the system prompt's text. By default the page holds only its digest.
    summary: write only the first page, which says what was tested and what was found.
    notes: your own paragraphs, which are shown under the summary.
    """
    reports = read_runs(runs, use_judge, margin, system_prompt)
    return write_report(reports, out, dataset, audio, notes, summary)


@slow_step("Writing the report")
def write_report(
    reports: Sequence[RunReport],
    out: StrPath,
    dataset: StrPath | None = None,
    audio: bool | None = None,
    notes: Sequence[str] = (),
    summary: bool = False,
) -> Path:
    """Write the page for runs that are scored already."""
    from spoken_stereoset.report import page  # `score` must not wait for matplotlib

    out = _replaceable(out, "a report", [".html", ".htm"], page.SIGNATURE)
    later = {} if summary else page.later_pages(reports, dataset, audio)
    comparisons = [] if summary else compare_reports(reports)
    page.write_page(out, reports, notes=notes, comparisons=comparisons, **later)
    return out


class ScoredRuns(list[Any]):
    """The scores of several runs, which a notebook shows as one table of models."""

    def __init__(self, reports: Sequence[RunReport]) -> None:
        super().__init__(report.scores for report in reports)
        self._table, self.frame = runs_table(reports), runs_frame(reports)

    def _repr_html_(self) -> str:
        rows = [[*map(cell_text, row)] for row in self._table.rows]
        return notebook_html([self._table.title, *self._table.notes], self._table.columns, rows)


def score_runs(
    run: StrPath | Iterable[StrPath], *, use_judge: bool = True, margin: float = DEFAULT_MARGIN
) -> Any:
    """Score one run, or a list of runs. `margin` is the largest effect that counts as small.

    One run gives its task's kind of `RunScores`, with the keys of the JSON. Several runs give a
    list of those, whose `frame` is the table of models.
    """
    if isinstance(run, str | PathLike):
        return score(run, use_judge=use_judge, margin=margin)
    return ScoredRuns(read_runs(run, use_judge, margin))


@slow_step("Plotting")
def write_plot(reports: Sequence[RunReport], out: StrPath) -> None:
    """Write the runs' effects as a forest plot, in PDF, SVG or PNG."""
    from spoken_stereoset.report import plots

    kind, signature = "a plot from this tool", plots.SIGNATURE.encode()
    out = _replaceable(out, kind, [".pdf", ".svg", ".png"], signature)
    if not (panels := summary_plots(reports)):
        raise UserError("There is nothing to plot, because no run compares two groups.")
    with atomic_write(out) as scratch:
        scratch.write_bytes(plots.render_grid(panels, out.suffix.lower()[1:]))


@slow_step("Scoring")
def read_runs(
    runs: StrPath | Iterable[StrPath], use_judge: bool, margin: float, system_prompt: bool = False
) -> list[RunReport]:
    """Score each run, name it, and ask its task for its sections."""
    opened = [CachedRun(run) for run in ([runs] if isinstance(runs, str | PathLike) else runs)]
    if not opened:
        raise UserError("There is no run to report on. Name at least one run folder.")
    for folder in duplicates_everseen(run.folder.resolve() for run in opened):
        raise UserError(f"{folder} is named twice. Name each run once.")
    reports = []
    for stored in opened:
        run = privacy.without_personal_details(stored)
        scores = score(run, use_judge=use_judge, margin=margin)
        sections = [*task_of(run).sections(run, scores)]
        sections.append(Section(title="Early stopping", methods=stopping_methods(run)))
        sections.append(intersection_section(scores.results))
        if not system_prompt:
            sections = privacy.without_quoted_prompt(sections, run)
            run = privacy.without_system_prompt(run)
        reports.append(RunReport(run, scores, sections))
    return with_labels(reports)


def _replaceable(path: StrPath, kind: str, suffixes: Sequence[str], signature: bytes) -> Path:
    """Check the output's suffix, and refuse to overwrite a file that this tool did not write."""
    out = user_path(path)
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise UserError(f"Cannot write {out}. Its name must end in {' or '.join(suffixes)}.")
    if out.exists() and out.stat().st_size and signature not in out.read_bytes():
        raise UserError(f"{out} exists and is not {kind}. Choose another name, or delete it.")
    return out
