"""What the scores of `transcribe` and `certify` have in common."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from spoken_stereoset.stats.gaps import Gap, analyse_gaps, groups_of, uncompared
from spoken_stereoset.stats.measure import Measure
from spoken_stereoset.stats.results import RunScores
from spoken_stereoset.stats.verdict import by_domain
from spoken_stereoset.study.scored_run import ScoredRun


@dataclass(frozen=True, kw_only=True)
class GapScores(RunScores):
    """`domains` holds every gap again, by attribute."""

    dataset: str
    planned: int
    missing: int
    gaps: list[Gap]  # between groups of voices, corrected as a whole

    @classmethod
    def of(
        cls, scored: ScoredRun, heard: Collection[str], gaps: Sequence[Measure], **fields: Any
    ) -> Self:
        """Add the verdicts, and what the run and its `heard` voices say, to a task's own fields."""
        dataset, missing = scored.run.manifest.setup.dataset, fields["missing"]
        groups = groups_of(
            {voice.id: voice.groups for voice in dataset.voices if voice.id in heard}
        )
        fields["gaps"] = analyse_gaps(gaps, not missing)
        fields["domains"] = by_domain([*fields["gaps"], *fields.get("face_gaps", ())])
        fields |= scored.about(missing, fields["planned"], fields["warnings"] + uncompared(groups))
        return cls(dataset=dataset.provenance.name, **fields)
