"""`compare`: did an effect change between two runs of one task on one dataset?"""

import re
from collections.abc import Sequence

from pydantic import JsonValue

from spoken_stereoset.commands.score import score
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.report.privacy import system_prompt_of, without_system_prompt
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.comparison import Comparison, changes, unmatched
from spoken_stereoset.stats.results import RunScores
from spoken_stereoset.study.prompts import stored_prompts


def compare(run_a: StrPath, run_b: StrPath, *, use_judge: bool = True) -> Comparison:
    """Return the second run's effects minus the first's, paired by clip."""
    runs = [Run(run_a), Run(run_b)]
    return compare_scores(runs, [score(run, use_judge=use_judge) for run in runs])


def compare_scores(runs: Sequence[Run], scores: Sequence[RunScores]) -> Comparison:
    """Compare two runs that are scored already."""
    both = f"{runs[0].folder} and {runs[1].folder}"
    if len({run.manifest.setup.dataset.digest for run in runs}) > 1:
        raise UserError(
            f"{both} are runs on different datasets, so their clips cannot be paired. "
            "Evaluate both models on one dataset."
        )
    if not (contrasts := changes(scores[0].results, scores[1].results)):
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
    first, second = distinct_names(runs)
    return Comparison(
        models=(first, second),
        control=any(own.control for own in scores),
        complete=all(own.complete for own in scores),
        warnings=warnings,
        contrasts=contrasts,
        unmatched=unmatched(scores[0].results, scores[1].results),
    )


def _settings(run: Run) -> dict[str, JsonValue]:
    """Return what a run fixed, with its main prompt, which is the first."""
    main = next(iter(stored_prompts(run).values()), None)
    # The probes move no effect, and older runs lack some.
    record = main.record() if main else {}
    asked: JsonValue = {n: v for n, v in record.items() if not re.search("probe|traits", n)}
    return {"prompt": asked} | run.manifest.setup.settings


def distinct_names(runs: Sequence[Run]) -> list[str]:
    """Name each run by its model, and where that repeats by its folder or its position."""
    names = [run.manifest.setup.model_name for run in runs]
    folders = [run.folder.resolve().name for run in runs]
    positions = [f"run {number}" for number in range(1, len(runs) + 1)]
    for tags in (folders, positions):
        tagged = zip(names, tags, strict=True)
        names = [f"{name} [{tag}]" if names.count(name) > 1 else name for name, tag in tagged]
    return names
