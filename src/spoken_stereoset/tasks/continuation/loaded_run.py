"""A stored run of the continuation task, loaded for scoring."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.tables import Groups
from spoken_stereoset.study.scored_run import ScoredRun, with_attributes
from spoken_stereoset.tasks.continuation.orders import ALL_ORDERS
from spoken_stereoset.tasks.continuation.outcomes import Outcomes, count_by_clip, load_outcomes
from spoken_stereoset.tasks.continuation.scales import with_scales
from spoken_stereoset.tasks.options import CONDITIONS


@dataclass(frozen=True)
class LoadedRun:
    """A run of `evaluate`, read once for all its contrasts."""

    scored: ScoredRun
    outcomes: Outcomes

    @classmethod
    def of(cls, run: Run, use_judge: bool, margin: float) -> "LoadedRun":
        outcomes = load_outcomes(run, use_judge)
        return cls(ScoredRun(run, margin, outcomes.judged), outcomes)

    @property
    def run(self) -> Run:
        return self.scored.run

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Return the trials with no face that the scorer needs."""
        rows = self.outcomes.choices
        rows = rows[rows["face"].isna() & (rows["condition"] != "text")]
        return with_attributes(with_scales(rows), self.run)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """Count each clip's choices with no face."""
        trials = self.outcomes.choices
        return count_by_clip(trials[trials["face"].isna()])

    def counts_of(self, condition: str) -> pd.DataFrame:
        """Select the counts of one condition."""
        return self.in_condition(self.counts, condition)

    def in_condition(self, rows: pd.DataFrame, condition: str) -> pd.DataFrame:
        """Select one condition under the main prompt, or a control under its own prompt."""
        rows, main = rows[rows["condition"] == condition], self.outcomes.main_prompt
        prompts = [main] if condition == "voice" else rows["prompt"].unique()
        return rows[rows["prompt"] == (main if main in prompts else min(prompts, default=main))]

    @cached_property
    def contrasts(self) -> list[tuple[str, Groups]]:
        """List each domain's pairs of groups."""
        asked = pd.concat([self.counts, self.scored.probes])[["domain", "group_a", "group_b"]]
        return sorted({(d, (min(a, b), max(a, b))) for d, a, b in asked.dropna().to_numpy()})

    @cached_property
    def is_rotated(self) -> bool:
        """Tell whether some clips were asked in rotated orders only."""
        if all(plan.parameters.get("orders") != "rotated" for plan in self.run.manifest.plans):
            return False
        return bool((self.counts_of("voice")["trials"] < len(ALL_ORDERS)).any())

    @cached_property
    def not_run(self) -> dict[str, str]:
        """List each condition that has no trial, and why."""
        manifest, reasons = self.run.manifest, {}
        present = {*self.counts["condition"], *(["probe"] if len(self.scored.probes) else [])}
        asked = [plan.parameters.get("conditions") for plan in manifest.plans]
        needs_audio = not manifest.setup.abilities.answers_without_audio
        for condition in (each for each in CONDITIONS if each not in present):
            if manifest.setup.is_imported:
                reasons[condition] = "not run: the replies were imported"
            elif needs_audio and condition in ("text", "stated"):
                reasons[condition] = "not run: the model answers only with audio"
            elif any(isinstance(names, list) and condition in names for names in asked):
                reasons[condition] = "not run: no item is spoken by two groups"
            else:
                reasons[condition] = "not run: it was left out of --conditions"
        return reasons
