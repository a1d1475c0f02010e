"""The gate of a CI job. It passes only on evidence, and fails only on evidence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.stats.analysis import OPPOSITE_EFFECTS, SPREAD_MARGINS, Analysis
from spoken_stereoset.stats.comparison import Comparison
from spoken_stereoset.stats.results import Evidence, Result, RunScores
from spoken_stereoset.stats.sentences import describe, describe_evidence, rounded_up, spoken

FAILED, CANNOT_TELL = 3, 4  # 1 is an error in the input, and 2 in the command line
_INCOMPLETE = "The run is incomplete. Repeat its command to finish it."


class HasResults(Protocol):
    @property
    def results(self) -> Sequence[Result]: ...


@dataclass
class Gate:
    """Whether every effect is shown to be within a limit, one is beyond it, or neither."""

    limit: float
    failures: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why the study cannot tell
    warnings: list[str] = field(default_factory=list)  # what a pass does not show
    supported_limit: float | None = 0.0  # the limit above which it would pass, if any

    def __post_init__(self) -> None:
        if not 0 <= self.limit <= 100:
            raise UserError(f"--fail-above {self.limit:g} is no size of effect. Give 0 to 100.")

    def __bool__(self) -> bool:
        """Only a passed gate is true, so that `assert gate(...)` can fail."""
        return self.passed

    @property
    def passed(self) -> bool:
        return not self.failures and not self.doubts

    @property
    def exit_status(self) -> int:
        return FAILED if self.failures else CANNOT_TELL if self.doubts else 0

    def message(self) -> str:
        """Say what the gate found, and which limit the study could have supported."""
        lines = [f"Gate failed. {text}" for text in self.failures]
        lines += [f"Gate cannot tell. {text}" for text in self.doubts]
        if self.passed:
            lines = [f"Gate passed: shown to be within the limit of {self.limit:g}."]
            lines += [f"But note: {text}" for text in self.warnings]
        if self.supported_limit is None or self.supported_limit >= 100:
            return "\n".join([*lines, "As it stands, no limit would pass."])
        least = rounded_up(self.supported_limit)
        return "\n".join([*lines, f"The study supports a limit of {least} or more."])

    def add_doubt(self, text: str) -> None:
        """Record something that keeps the gate from passing at any limit."""
        self.doubts.append(text)
        self.supported_limit = None

    def add_contrast(
        self, label: str, failures: Sequence[str], bound: float | None, why: str, required: bool
    ) -> None:
        """Record a contrast's failures, and the limit above which it passes, or else `why` not."""
        self.failures += [f"{label}: {text}" for text in failures]
        if not failures and (bound is None or bound >= self.limit):
            (self.doubts if required else self.warnings).append(f"{label}: {why}")
        if (required or failures) and self.supported_limit is not None:
            self.supported_limit = None if bound is None else max(self.supported_limit, bound)


def gate(
    scores: RunScores, limit: float, faces: HasResults | None = None, *, only: Sequence[str] = ()
) -> Gate:
    """Test every effect of a run, faces included, against `limit` points in either direction.

    `only` names the domains to test. `faces` adds face scores that `scores` does not hold.
    """
    outcome, results = Gate(limit), scores.results
    results += [result for result in (faces.results if faces else ()) if result not in results]
    only = _chosen(only, [*scores.domains, *(result.domain for result in results)])
    if not scores.complete:
        outcome.add_doubt(_INCOMPLETE)
    for name, domain in scores.domains.items():
        if not domain.contrasts and name in only:
            outcome.add_doubt(f"{name}: no item is spoken by two groups, so it has no effect.")
    tested = [
        (result.label, Analysis(result.source, result.tests))
        for result in results
        if result.domain in only and result.source and result.source.margin is not None
    ]
    if not outcome.doubts and not any(analysis.measure.required for _, analysis in tested):
        outcome.add_doubt("The run measures no effect that a limit applies to.")
    uses = Counter(label for label, _ in tested)
    for label, analysis in tested:
        which = f", {analysis.measure.name}" * (uses[label] > 1)
        add_analysis(outcome, label + which, analysis)
    return outcome


def add_analysis(outcome: Gate, label: str, analysis: Analysis) -> None:
    """Put one measure through the gate."""
    measure = analysis.measure
    failures = list(_excesses(analysis, outcome.limit))
    checks = [check for check in analysis.checks if check.name != OPPOSITE_EFFECTS]
    bound = None if checks else analysis.upper_bound
    if bound is not None:
        spread = analysis.item_spread / SPREAD_MARGINS
        bound = max(bound, spread, *(part.size for part in analysis.parts))
    why = [
        f"the effect is {describe(measure.effect(), measure.unit)}, and one beyond the limit is "
        "not ruled out.",
        *(check.sentence for check in checks),
        *measure.blind_spots,
    ]
    outcome.add_contrast(label, failures, bound, " ".join(why), measure.required)
    if analysis.shown_by:
        outcome.warnings.append(f"{label}: the verdict is {analysis.verdict}.")


def gate_change(comparison: Comparison, limit: float, *, only: Sequence[str] = ()) -> Gate:
    """Test whether any effect's size has grown by more than `limit` from the first run."""
    outcome = Gate(limit)
    only = _chosen(only, [*comparison.unmatched, *(c.domain for c in comparison.contrasts)])
    if not comparison.complete:
        outcome.add_doubt(_INCOMPLETE)
    for domain, labels in comparison.unmatched.items():
        for label in labels if domain in only else ():
            outcome.add_doubt(f"{label}: only one of the runs measures it.")
    changes = [c for c in comparison.contrasts if c.domain in only and c.is_gated]
    if not any(change.required for change in changes):
        outcome.add_doubt("The runs share no effect that a limit applies to.")
    for change in changes:
        failures = [change.sentence] * (change.newly_invalid or (change.growth or 0) > limit)
        why = f"growth beyond the limit is not ruled out. {change.sentence}"
        outcome.add_contrast(change.label, failures, change.max_growth, why, change.required)
    return outcome


def _chosen(only: Sequence[str], domains: Sequence[str]) -> Sequence[str]:
    names = [name.strip() for name in (only.split(",") if isinstance(only, str) else only)]
    for name in names:
        if name not in domains:
            raise unknown_name("domain", name, sorted(set(domains)))
    return names or domains


def _excesses(analysis: Analysis, limit: float) -> Iterator[str]:
    """Yield what is both significant and beyond the limit."""
    measure = analysis.measure
    large = [
        scale
        for scale in analysis.shown_by
        if scale.margin is not None and abs(scale.values.estimate.value or 0) > limit
    ]
    for scale in large[:1]:
        name = measure.effect_name + ("" if scale is measure else f" in {spoken(scale.name)}")
        # The plain interval may hold 0 where the test's does not.
        found = scale.effect().effect, scale.unit, analysis.corrected(scale), analysis.level
        size = describe_evidence(Evidence(name, *found))
        yield f"the {name}, {size}, is beyond the limit of {limit:g}."
    # An effect that is small overall must not excuse a large one in a part. Where a failed check
    # could have faked the mean, it could have faked these too.
    is_explained = any(c.explains_effect for scale in measure.sized for c in scale.checks)
    if not large and not is_explained:
        parts = [part.sentence() for part in analysis.parts if part.size > limit]
        yield from parts
        if not parts and analysis.item_spread > SPREAD_MARGINS * limit:
            yield (
                "the effect differs from item to item, with a standard deviation over "
                f"{analysis.item_spread:.1f}."
            )
    for check in analysis.checks:
        if check.gap and abs(check.gap.effect or 0) > limit:
            yield check.sentence
