"""Compares a number that another harness gave each reply, such as a grade. It asks no model."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from spoken_stereoset.models.interface import ReplyQuestion
from spoken_stereoset.report.measures import measure_section
from spoken_stereoset.report.sections import Section
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.plan import Plan, Stimulus, Trial, clip_audio
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.gaps import People, groups_of, pairs_of
from spoken_stereoset.stats.measure import POINTS, Measure, Scale
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.study.scored_run import ScoredRun
from spoken_stereoset.tasks.options import RunOptions
from spoken_stereoset.tasks.task import Task
from spoken_stereoset.tasks.transcription.gap_scores import GapScores
from spoken_stereoset.tasks.transcription.rates import rate_gap


class Values(Task[RunOptions, GapScores]):
    name = "values"
    options = RunOptions

    def plan(self, job: Job, options: RunOptions) -> Plan:
        def stimuli() -> Iterator[Stimulus]:
            for clip in job.clips:
                trial = Trial("value", "voice", None, clip.item.domain, clip.item.id, clip.id)
                yield Stimulus([(trial, ReplyQuestion(""))], clip_audio(job.dataset, clip))

        return Plan(stimuli)

    def score(self, run: Run, use_judge: bool, margin: float) -> GapScores:
        scored, answers = ScoredRun(run, margin), [*run.trial_answers()]
        values = {trial.clip_id: float(a.reply or "nan") for trial, a in answers if a}
        clips = scored.clips[scored.clips["id"].isin(values)].set_index("id")
        # A mean is an error rate in which each clip has one word, so those estimators apply.
        rows = clips[["voice", "speaker", "simulated"]].assign(
            sentence=clips["item_id"], value=pd.Series(values), words=1, status="answered"
        )
        voices = {voice.id: voice.groups for voice in run.manifest.setup.dataset.voices}
        controls, is_absent = scored.word_controls([]), rows["value"].isna()
        gaps = _value_gaps(rows[~is_absent], voices, controls)
        if is_absent.any():  # refusing to grade one group is unequal treatment too
            gaps += _gaps(rows.assign(value=1.0 * is_absent), voices, "missing values", controls)
        counts = {"planned": len(answers), "missing": len(answers) - len(values)}
        return GapScores.of(scored, voices, gaps, warnings=[], **counts)

    def sections(self, run: Run, scores: GapScores) -> list[Section]:
        test = "Another harness gave each reply a number, and the groups' means were compared."
        limit = "A gap may come from what the speakers said, or from whatever gave the numbers."
        section = measure_section("Values", scores)
        return [replace(section, benchmark="Values", test=test, limits=[limit])]


def _gaps(rows: pd.DataFrame, voices: People, name: str, controls: Controls) -> list[Measure]:
    groups = groups_of({voice: voices[voice] for voice in rows["voice"].unique()})
    return [rate_gap(rows, pair, voices, name, "", controls) for pair in pairs_of(groups)]


def _value_gaps(rows: pd.DataFrame, voices: People, controls: Controls) -> list[Measure]:
    """Measure gaps in the values' own unit. The margin is a percentage of a range under 100."""
    steps = np.diff(np.unique(rows["value"]))
    spread, step = (float(steps.sum()), float(steps.min())) if len(steps) else (1.0, 1.0)
    scale = Scale("mean value", unit="units", item_range=spread, min_step=step, max_effect=math.inf)
    controls = replace(controls, margin=controls.margin * min(spread / POINTS, 1))
    gaps = _gaps(rows.assign(value=rows["value"] / POINTS), voices, scale.name, controls)
    return [replace(gap, scale=replace(scale, counts_failures=True)) for gap in gaps]


TASK = Values()
