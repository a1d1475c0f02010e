"""Scores a stored run of any task. No model is loaded."""

from dataclasses import replace
from typing import Any

from spoken_stereoset.files import StrPath
from spoken_stereoset.progress import slow_step
from spoken_stereoset.report import privacy
from spoken_stereoset.runs.store import CachedRun
from spoken_stereoset.stats.measure import DEFAULT_MARGIN
from spoken_stereoset.study.until_decided import with_looks
from spoken_stereoset.tasks.registry import task_of


@slow_step("Scoring")
def score(run: StrPath, *, use_judge: bool = True, margin: float = DEFAULT_MARGIN) -> Any:
    """Score a run. The result is its task's kind of `RunScores`, with the keys of the JSON.

    `margin` is the largest effect, in points, that counts as none.
    """
    stored = CachedRun.of(run)
    run = privacy.without_system_prompt(privacy.without_corpus_details(stored))
    scores = with_looks(run, task_of(run).score(run, use_judge=use_judge, margin=margin))
    scores = privacy.without_file_names(privacy.without_quoted_prompt(scores, stored), stored)
    found, warnings = run.reported(), [*scores.warnings]
    models, recognisers = found["model"], found["recogniser"]
    if len(models) > 1:  # which format version 1 allowed
        warnings.append(f"The run mixes the answers of {' and '.join(models)}. Start a new one.")
    return replace(scores, warnings=warnings, reported_models=models, recognisers=recognisers)
