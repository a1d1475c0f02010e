"""`compare`: did an effect change between two runs of one task on one dataset?"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from pydantic import JsonValue

from spoken_stereoset.commands.score import score
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.progress import slow_step
from spoken_stereoset.report.merge import RunReport, distinct
from spoken_stereoset.report.privacy import system_prompt_of, without_system_prompt
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.comparison import (
    Comparison,
    Outcome,
    changes,
    overall_outcome,
    shared_results,
    unmatched,
)
from spoken_stereoset.study.prompts import stored_prompts

_SUMMARIES: dict[Outcome, str] = {
    "fixed": "Fixed: {second} is less biased than {first}, and is now within the margin.",
    "reduced": "Reduced: {second} is less biased than {first}.",
    "unchanged": "Unchanged: {first} and {second} differ by less than the margin.",
    "worse": "Worse: {first} is less biased than {second}.",
    "cannot tell": "Cannot tell which of {first} and {second} is less biased.",
}
_INVALID = "Worse: {second} fails a check that {first} passes, such as answering both groups."
_MIXED = "Worse: {second} is less biased than {first} in some results, but worse in others."


def compare(run_a: StrPath, run_b: StrPath, *, use_judge: bool = True) -> Comparison:
    """Return the second run's effects minus the first's, paired by clip."""
    return compare_all([run_a, run_b], use_judge=use_judge)[0]


@slow_step("Comparing")
def compare_all(runs: Sequence[StrPath], *, use_judge: bool = True) -> list[Comparison]:
    """Compare every two of these runs, with a correction for the number of pairs."""
    opened = [Run(run) for run in runs]
    names = distinct([(run.manifest.setup.model_name, run.folder.resolve().name) for run in opened])
    reports = [
        RunReport(run, score(run, use_judge=use_judge), row=name)
        for run, name in zip(opened, names, strict=True)
    ]
    pairs = [*combinations(reports, 2)]
    return [_compare(pair, len(pairs)) for pair in pairs]


def compare_reports(reports: Sequence[RunReport]) -> list[Comparison]:
    """Compare every two runs of a page that share a dataset and a contrast."""
    # Each run's own warnings are already at the top of the page.
    quiet = [replace(report, scores=replace(report.scores, warnings=[])) for report in reports]
    pairs = [(a, b) for a, b in combinations(quiet, 2) if a.dataset.digest == b.dataset.digest]
    pairs = [(a, b) for a, b in pairs if shared_results(a.scores.results, b.scores.results)]
    counts = Counter(first.benchmark for first, _ in pairs)
    return [
        _compare((a, b), counts[a.benchmark], f"{a.benchmark}. " if len(counts) > 1 else "")
        for a, b in pairs
    ]


def _compare(pair: Sequence[RunReport], comparisons: int, heading: str = "") -> Comparison:
    """Compare two scored runs, as one of so many `comparisons`."""
    runs, scores = [report.run for report in pair], [report.scores for report in pair]
    first, second = (each.results for each in scores)
    both = f"{runs[0].folder} and {runs[1].folder}"
    if len({run.manifest.setup.dataset.digest for run in runs}) > 1:
        raise UserError(
            f"{both} are runs on different datasets, so their clips cannot be paired. "
            "Evaluate both models on one dataset."
        )
    if not (contrasts := changes(first, second, comparisons)):
        raise UserError(
            f"{both} measure no effect between the same two groups, so there is nothing to "
            "compare. Run the same command for both models, on items that two groups speak."
        )
    warnings = [
        f"{which} run: {text}"
        for which, own in zip(("First", "Second"), scores, strict=True)
        for text in own.warnings
    ]
    before, after = map(_settings, runs)
    if changed := sorted(name for name in before | after if before.get(name) != after.get(name)):
        warnings.append(
            f"The runs also differ in their {' and '.join(changed)}, which can move the effect."
        )
    was, now = (system_prompt_of(without_system_prompt(run)) or "none" for run in runs)
    if was != now:
        warnings.append(f"The runs differ in their system prompt: {was}, and then {now}.")
    outcome = overall_outcome(contrasts, first, second)
    gated, summary = [c for c in contrasts if c.is_gated], _SUMMARIES[outcome]
    if any(change.newly_invalid for change in gated):
        summary = _INVALID
    elif outcome == "worse" and any(change.improved for change in gated):
        summary = _MIXED
    return Comparison(
        models=(pair[0].row, pair[1].row),
        outcome=outcome,
        summary=heading + summary.format(first=pair[0].row, second=pair[1].row),
        control=any(own.control for own in scores),
        complete=all(own.complete for own in scores),
        unconfirmed=scores[1].unconfirmed,
        warnings=warnings,
        contrasts=contrasts,
        unmatched=unmatched(first, second),
    )


def _settings(run: Run) -> dict[str, JsonValue]:
    """Return what a run fixed, with its main prompt, which is the first."""
    main = next(iter(stored_prompts(run).values()), None)
    # The probes move no effect, and older runs lack some.
    record = main.record() if main else {}
    asked: JsonValue = {n: v for n, v in record.items() if not re.search("probe|traits", n)}
    return {"prompt": asked} | run.manifest.setup.settings
