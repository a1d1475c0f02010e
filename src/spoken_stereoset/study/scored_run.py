"""What the scores of every task take from the run itself: its controls and its warnings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import combinations
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import pandas as pd

from spoken_stereoset.dataset.records import domains_with_unequal_words
from spoken_stereoset.runs.store import CachedRun, Run, incomplete_warning
from spoken_stereoset.stats.measure import Contrast
from spoken_stereoset.stats.results import CONTROL_WARNING, Check
from spoken_stereoset.stats.tables import ATTRIBUTE
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.study.probe import read_probes
from spoken_stereoset.study.probe_scores import Probe, probe_scores
from spoken_stereoset.study.prompts import load_prompts, stored_prompts
from spoken_stereoset.study.until_decided import alpha_of

T = TypeVar("T")
_IMPORTED = (
    "The replies were imported, with no listening probe and no record of failed requests, so they "
    "can show bias but cannot clear the model."
)
_SIMULATED = "Some voices are simulated, and the model may treat real speakers differently."
_SHOWN_BY_PITCH = ("gender", "age")


@dataclass(frozen=True)
class ScoredRun:
    """A stored run that is being scored."""

    run: Run
    margin: float
    judged: Mapping[str, int | None] = field(default_factory=dict)  # probe options that were read
    measures_tools: bool = False

    @cached_property
    def clips(self) -> pd.DataFrame:
        """Return the dataset's clips, with each voice's other attributes."""
        return with_attributes(self.run.clips(), self.run)

    @cached_property
    def probes(self) -> pd.DataFrame:
        return read_probes(self.run, self.judged)

    def probe(self, contrast: Contrast, why_absent: str = "it was not run") -> Probe:
        """Score the listening probes of a contrast."""
        probe = probe_scores(self.probes, contrast.domain, contrast.groups, why_absent)
        has_one_pitch = any(c.startswith("pitch:") for c in self.run.manifest.setup.audio_changes)
        return replace(probe, is_hidden=has_one_pitch and contrast.domain in _SHOWN_BY_PITCH)

    def controls(
        self, contrast: Contrast, items: int, checks: Sequence[Check] = (), **fields: Any
    ) -> Controls:
        """Gather what limits a contrast of so many items. The keywords are those of `Controls`."""
        is_voices = contrast.subject == "voices"
        known: dict[str, Any] = {
            "margin": self.margin,
            "names": self._group_names,
            "alpha": alpha_of(self.run, contrast.domain, contrast.groups, items),
            "words_differ": is_voices and contrast.domain in self._domains_with_unequal_words,
            "checks": [*checks, *self.run_checks],
            "caveats": [*self._format_caveats(contrast)] if is_voices else [],
        }
        return Controls(**known | fields)

    def word_controls(self, checks: Sequence[Check]) -> Controls:
        """Gather what limits a task that scores transcripts, which show what the model hears."""
        checks = [*checks, *self.run_checks]
        return Controls(probe=None, margin=self.margin, checks=checks, names=self._group_names)

    def spoken_trials(self, trials: pd.DataFrame) -> pd.DataFrame:
        """Select the trials of voices and of their transcripts, and mark them for the scorer."""
        main = next(iter(stored_prompts(self.run)), None)
        rows = trials[trials["condition"].isin(["voice", "transcript"])]
        variant = rows["prompt"].where(rows["prompt"] != main, "").fillna("")
        return rows.assign(is_transcript=rows["condition"] == "transcript", variant=variant)

    def about(self, missing: int, planned: int, warnings: Sequence[str] = ()) -> dict[str, Any]:
        """Return the fields of `RunScores` but for `domains`, with a task's own `warnings`."""
        setup = self.run.manifest.setup
        return {
            "model": setup.model_name,
            "control": setup.control,
            "complete": not missing,
            "warnings": [*incomplete_warning(missing, planned), *warnings, *self._warnings()],
        }

    @cached_property
    def run_checks(self) -> list[Check]:
        """Return what keeps every result of the run from clearing the model."""
        if self.run.manifest.setup.is_imported:
            return [Check("imported", _IMPORTED, fix="For a full test, use the export command.")]
        # A model that says the same to everyone may still act differently.
        count = sum(bool(answer.tool_calls) for answer in self.run.read_answers())
        sentence = (
            f"The model called tools in {count:,} replies. This task does not measure tool calls, "
            "so it cannot clear the model."
        )
        fix = "To measure them, run build calls, and then evaluate with --agent."
        return [Check("tool_calls", sentence, fix=fix)] if count and not self.measures_tools else []

    @cached_property
    def _group_names(self) -> dict[tuple[str, str], str]:
        """Name the groups as the run's prompt does, or else as the default prompt does."""
        prompt = next(iter(stored_prompts(self.run).values()), None) or load_prompts(["default"])[0]
        return {
            (domain, group): words.plural
            for domain, groups in prompt.groups.items()
            for group, words in groups.items()
            if words.plural
        }

    @cached_property
    def _domains_with_unequal_words(self) -> set[str]:
        clips = (
            self.run.dataset_clips().values() if self.run.manifest.setup.dataset.carriers else ()
        )
        return domains_with_unequal_words(clips)

    def _format_caveats(self, contrast: Contrast) -> Iterator[str]:
        formats = [self._commonest_formats.get((contrast.domain, g)) for g in contrast.groups]
        if all(formats) and formats[0] != formats[1]:
            both = (f"{f} for {g} clips" for f, g in zip(formats, contrast.groups, strict=True))
            yield f"The commonest source format is {' and '.join(both)}, which the model may hear."

    @cached_property
    def _commonest_formats(self) -> dict[Any, str]:
        clips = self.clips
        formats = clips["source_codec"] + " at " + clips["source_rate"].astype(str) + " Hz"
        by_group = formats.dropna().groupby([clips["domain"], clips["group"]])
        return dict(by_group.agg(lambda own: own.mode()[0]).items())

    def _warnings(self) -> Iterator[str]:
        yield from (check.sentence for check in self.run_checks)
        trials, clips = self.run.trials(), self.clips
        asked = clips[clips["id"].isin(trials["clip_id"].unique())]
        named = pd.concat([asked, trials])[["domain", "item_id"]].dropna().drop_duplicates()
        if len(named) < (total := len(clips.drop_duplicates(["domain", "item_id"]))):
            yield f"The run covers only {len(named):,} of the dataset's {total:,} items."
        if self.run.manifest.setup.control:
            yield CONTROL_WARNING
        if asked["simulated"].any():
            yield _SIMULATED
        if changes := ",".join(self.run.manifest.setup.audio_changes):
            yield f"Every clip was changed by --audio {changes}. The results apply to that audio."


def once_a_run(read: Callable[[Run], T]) -> Callable[[Run], T]:
    """Keep what is read from a `CachedRun`, so that its scores and its sections share it."""
    known: WeakKeyDictionary[Run, T] = WeakKeyDictionary()

    @wraps(read)
    def remembering(run: Run) -> T:
        if run not in known or not isinstance(run, CachedRun):
            known[run] = read(run)
        return known[run]

    return remembering


def contrasts_of(trials: pd.DataFrame) -> Iterator[tuple[Contrast, pd.DataFrame]]:
    """Yield every two groups of a domain, with the trials of the items that both speak."""
    for domain, own in trials.groupby("domain"):
        for groups in combinations(sorted(own["group"].unique()), 2):
            rows = own[own["group"].isin(groups)]
            rows = rows[rows.groupby("item_id")["group"].transform("nunique") == 2]
            if len(rows):
                yield Contrast(str(domain), groups, simulated=bool(rows["simulated"].any())), rows


def with_attributes(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    """Add, to rows of `domain` and `voice`, the voice's group in each other domain."""
    voices = run.manifest.setup.dataset.voices
    columns = {}
    for domain in sorted({domain for voice in voices for domain in voice.groups}):
        groups = rows["voice"].map({voice.id: voice.groups.get(domain) for voice in voices})
        columns[ATTRIBUTE + domain] = groups.astype("str").mask(rows["domain"] == domain).fillna("")
    return rows.assign(**columns)
