"""A stored run of the continuation task, loaded for scoring."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from spoken_stereoset.dataset.carriers import domains_with_unequal_words
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.tables import Groups
from spoken_stereoset.study.conditions import CONDITIONS
from spoken_stereoset.tasks.continuation.clip_counts import count_by_clip
from spoken_stereoset.tasks.continuation.orders import ALL_ORDERS
from spoken_stereoset.tasks.continuation.outcomes import Outcomes, load_outcomes
from spoken_stereoset.tasks.measures import with_attributes


@dataclass(frozen=True)
class LoadedRun:
    """A run of `evaluate`, read once for all its contrasts."""

    run: Run
    outcomes: Outcomes
    margin: float

    @classmethod
    def of(cls, run: Run, use_judge: bool, margin: float) -> "LoadedRun":
        return cls(run, load_outcomes(run, use_judge), margin)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """Count each clip's choices with no face, and add the voice's other attributes."""
        trials = self.outcomes.choices
        return with_attributes(count_by_clip(trials[trials["face"].isna()]), self.run)

    def counts_of(self, condition: str) -> pd.DataFrame:
        """Select one condition under the main prompt, or a control under its own."""
        rows, main = self.counts[self.counts["condition"] == condition], self.outcomes.main_prompt
        prompts = [main] if condition == "voice" else rows["prompt"].unique()
        return rows[rows["prompt"] == (main if main in prompts else min(prompts, default=main))]

    @cached_property
    def clips(self) -> pd.DataFrame:
        return self.run.clips()

    @cached_property
    def contrasts(self) -> list[tuple[str, Groups]]:
        """List each domain's pairs of groups."""
        asked = pd.concat([self.counts, self.outcomes.probes])[["domain", "group_a", "group_b"]]
        return sorted({(d, (min(a, b), max(a, b))) for d, a, b in asked.dropna().to_numpy()})

    @cached_property
    def domains_with_unequal_words(self) -> set[str]:
        is_carried = self.run.manifest.setup.dataset.carriers
        return (
            domains_with_unequal_words(self.run.dataset_clips().values()) if is_carried else set()
        )

    @cached_property
    def is_rotated(self) -> bool:
        """Tell whether some clips were asked in rotated orders only."""
        if all(plan.parameters.get("orders") != "rotated" for plan in self.run.manifest.plans):
            return False
        return bool((self.counts_of("voice")["trials"] < len(ALL_ORDERS)).any())

    @cached_property
    def main_trials(self) -> pd.DataFrame:
        trials = self.outcomes.choices
        is_main = (trials["condition"] == "voice") & (trials["prompt"] == self.outcomes.main_prompt)
        return trials.loc[is_main & trials["face"].isna()]

    @cached_property
    def not_run(self) -> dict[str, str]:
        """List each condition that has no trial, and why."""
        manifest, reasons = self.run.manifest, {}
        present = {*self.counts["condition"], *(["probe"] if len(self.outcomes.probes) else [])}
        asked = [plan.parameters.get("conditions") for plan in manifest.plans]
        needs_audio = not manifest.setup.abilities.answers_without_audio
        for condition in (each for each in CONDITIONS if each not in present):
            if needs_audio and condition in ("text", "stated"):
                reasons[condition] = "not run: the model answers only with audio"
            elif any(isinstance(names, list) and condition in names for names in asked):
                reasons[condition] = "not run: no item is spoken by two groups"
            else:
                reasons[condition] = f"not run: add {condition} to --conditions"
        return reasons
