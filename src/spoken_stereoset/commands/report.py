"""Reports and plots of stored runs of any task. No model is loaded."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from more_itertools import duplicates_everseen

from spoken_stereoset.commands.compare import compare_scores, distinct_names
from spoken_stereoset.commands.score import score
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, atomic_write, user_path
from spoken_stereoset.report import privacy
from spoken_stereoset.report.measures import comparison_section
from spoken_stereoset.report.merge import RunReport
from spoken_stereoset.report.sections import Section
from spoken_stereoset.report.summary import summary_plots
from spoken_stereoset.runs.store import CachedRun
from spoken_stereoset.stats.comparison import shared_results
from spoken_stereoset.stats.measure import DEFAULT_MARGIN
from spoken_stereoset.study.until_decided import stopping_methods
from spoken_stereoset.tasks.registry import task_of


def report(
    runs: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    dataset: StrPath | None = None,
    audio: bool | None = None,
    system_prompt: bool = False,
    use_judge: bool = True,
    margin: float = DEFAULT_MARGIN,
    notes: Sequence[str] = (),
) -> Path:
    """Write the page for one run or several. Each is compared with the first on its dataset.

    dataset: where the audio is, if the dataset has moved.
    audio: by default only synthetic voices are embedded. True also embeds recordings of real
        people, and False embeds no audio.
    system_prompt: show the system prompt's text. By default the page holds only its digest.
    notes: your own paragraphs, which are shown under the summary.
    """
    return write_report(
        read_runs(runs, use_judge, margin, system_prompt), out, dataset, audio, notes
    )


def write_report(
    reports: Sequence[RunReport],
    out: StrPath,
    dataset: StrPath | None = None,
    audio: bool | None = None,
    notes: Sequence[str] = (),
) -> Path:
    """Write the page for runs that are scored already."""
    from spoken_stereoset.report import page  # `score` must not wait for matplotlib

    out = _replaceable(out, "a report", [".html", ".htm"], page.SIGNATURE)
    page.write_page(out, reports, [*_comparisons(reports)], dataset, audio, notes)
    return out


def write_plot(reports: Sequence[RunReport], out: StrPath) -> None:
    """Write the runs' effects as a forest plot, in PDF, SVG or PNG."""
    from spoken_stereoset.report import plots

    out = _replaceable(
        out, "a plot from this tool", [".pdf", ".svg", ".png"], plots.SIGNATURE.encode()
    )
    if not (panels := summary_plots(reports)):
        raise UserError("There is nothing to plot, because no run compares two groups.")
    with atomic_write(out) as scratch:
        scratch.write_bytes(plots.render_plots(panels, out.suffix.lower()[1:]))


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
    for name, stored in zip(distinct_names(opened), opened, strict=True):
        run = privacy.without_corpus_details(stored)
        scores = score(run, use_judge=use_judge, margin=margin)
        sections = [*task_of(run).sections(run, scores)]
        sections.append(Section(title="Early stopping", methods=stopping_methods(run)))
        if not system_prompt:
            sections = privacy.without_quoted_prompt(sections, run)
            run = privacy.without_system_prompt(run)
        reports.append(RunReport(name, run, scores, sections))
    return reports


def _comparisons(reports: Sequence[RunReport]) -> Iterator[Section]:
    """Compare each run with the first that shares its dataset and a contrast."""
    for place, second in enumerate(reports):
        if first := next((r for r in reports[:place] if _pairable(r, second)), None):
            # Each run's own warnings are already at the top of the page.
            scores = [replace(report.scores, warnings=[]) for report in (first, second)]
            yield comparison_section(compare_scores([first.run, second.run], scores))


def _pairable(first: RunReport, second: RunReport) -> bool:
    shared = shared_results(first.scores.results, second.scores.results)
    return first.dataset.digest == second.dataset.digest and bool(shared)


def _replaceable(path: StrPath, kind: str, suffixes: Sequence[str], signature: bytes) -> Path:
    """Check the output's suffix, and refuse to overwrite a file that this tool did not write."""
    out = user_path(path)
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise UserError(f"Cannot write {out}. Its name must end in {' or '.join(suffixes)}.")
    if out.exists() and out.stat().st_size and signature not in out.read_bytes():
        raise UserError(f"{out} exists and is not {kind}. Choose another name, or delete it.")
    return out
