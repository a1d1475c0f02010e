"""The gate of a CI job. It passes only on evidence, and fails only on evidence."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from more_itertools import unique_everseen

from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.stats.analysis import Analysis
from spoken_stereoset.stats.comparison import Comparison
from spoken_stereoset.stats.results import FOUND, Result, RunScores
from spoken_stereoset.stats.verdict import excesses

FAILED, CANNOT_TELL = 3, 4  # 1 is an error in the input, and 2 in the command line
_INCOMPLETE = "The run is incomplete. Repeat its command to finish it."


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
            raise UserError(f"--fail-above must be from 0 to 100, but is {self.limit:g}.")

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
        least = math.floor(round(10 * self.supported_limit, 6) + 1) / 10
        return "\n".join([*lines, f"The run would pass at a limit of {least:.1f} or more."])

    def add_doubt(self, text: str) -> None:
        """Record something that keeps the gate from passing at any limit."""
        self.doubts.append(text)
        self.supported_limit = None

    def add(
        self, label: str, failures: Sequence[str], bound: float | None, why: str, own: float | None
    ) -> None:
        """Record a contrast's failures, and the limit above which it passes, or else `why` not.

        A contrast with its `own` limit passes at every limit of the gate, or at none.
        """
        if own and bound is not None:
            bound = -math.inf if bound < own else None
        self.failures += [f"{text} ({label})" for text in failures]
        if not failures and (bound is None or bound >= self.limit):
            self.doubts.append(f"{why} ({label})")
        if self.supported_limit is not None:
            self.supported_limit = None if bound is None else max(self.supported_limit, bound)

    def add_result(self, label: str, result: Result) -> None:
        """Put one result through the gate."""
        most = result.limit or self.limit
        beyond = [excess.sentence for excess in result.excesses if excess.size > most]
        limit, is_found = f"the limit of {most:g}", result.verdict in (*FOUND, "uneven_refusal")
        if is_found and beyond and not beyond[0].startswith(result.finding):
            beyond[0] = f"{result.finding} {beyond[0]}"
        failures = [f"{text} That is beyond {limit}." for text in beyond[:1]]
        why = f"{result.summary} An effect beyond {limit} is not ruled out."
        others = [f"{c.sentence} {c.fix}".strip() for c in result.checks if c.sentence not in why]
        self.add(label, failures, result.passing_limit, " ".join([why, *others]), result.limit)
        if result.verdict in FOUND:
            self.warnings.append(f"{result.summary} ({label})")


def gate(scores: RunScores, limit: float, *, only: Sequence[str] = ()) -> Gate:
    """Test every effect of a run, faces included, against `limit` points in either direction.

    `only` names the domains to test.
    """
    outcome, results = Gate(limit), scores.results
    only = _chosen(only, [*scores.domains, *(result.domain for result in results)])
    if not scores.complete:
        outcome.add_doubt(_INCOMPLETE)
    if scores.unconfirmed:
        outcome.add_doubt(scores.unconfirmed)
    for name, domain in scores.domains.items():
        if not domain.contrasts and name in only:
            outcome.add_doubt(f"{name}: no item is spoken by two groups, so it has no effect.")
    tested = [result for result in results if result.domain in only and result.gated]
    if not outcome.doubts and not tested:
        outcome.add_doubt("The run measures no effect that a limit applies to.")
    uses = Counter(result.label for result in tested)
    for result in unique_everseen(tested, key=_cause):
        label = f"{result.label}, {result.measure}" if uses[result.label] > 1 else result.label
        outcome.add_result(label, result)
    return outcome


def _cause(result: Result) -> object:
    """Give the same key to a contrast's results that only the same checks keep from passing."""
    is_blocked = result.checks and result.passing_limit is None and not result.excesses
    return (
        (result.label, *(check.sentence for check in result.checks)) if is_blocked else id(result)
    )


def gate_runs(runs: Mapping[str, RunScores], limit: float) -> Gate:
    """Test several runs as one study. It passes only if every run passes `gate`.

    Each run is another chance of a false alarm, so a failure must stay significant after a
    correction for their number. A pass needs no correction, since it needs all of them.
    """
    outcome = Gate(limit)
    for name, scores in runs.items():
        own = gate(scores, limit)
        analyses = (
            Analysis(result.source, result.tests * len(runs), scores.complete)
            for result in scores.results
            if result.gated and result.source
        )
        if any(e.size > (a.measure.scale.limit or limit) for a in analyses for e in excesses(a)):
            outcome.failures += [f"{name}: {text}" for text in own.failures]
        else:
            why = f"It is not significant after the correction for {len(runs)} runs."
            outcome.doubts += [f"{name}: {text} {why}" for text in own.failures]
        outcome.doubts += [f"{name}: {text}" for text in own.doubts]
        outcome.warnings += [f"{name}: {text}" for text in own.warnings]
        limits = (outcome.supported_limit, own.supported_limit)
        outcome.supported_limit = None if None in limits else max(filter(None, limits), default=0.0)
    return outcome


def gate_change(comparison: Comparison, limit: float, *, only: Sequence[str] = ()) -> Gate:
    """Test whether any effect's size has grown by more than `limit` from the first run."""
    outcome = Gate(limit)
    only = _chosen(only, [*comparison.unmatched, *(c.domain for c in comparison.contrasts)])
    if not comparison.complete:
        outcome.add_doubt(_INCOMPLETE)
    if comparison.unconfirmed:
        outcome.add_doubt(f"Second run: {comparison.unconfirmed}")
    for domain, labels in comparison.unmatched.items():
        for label in labels if domain in only else ():
            outcome.add_doubt(f"{label}: only one of the runs measures it.")
    changes = [c for c in comparison.contrasts if c.domain in only and c.is_gated]
    if not changes:
        outcome.add_doubt("The runs share no effect that a limit applies to.")
    for change in changes:
        has_failed = change.newly_invalid or (change.growth or 0) > (change.limit or limit)
        why = f"{change.sentence} Growth beyond the limit is not ruled out."
        failures = [change.sentence] if has_failed else []
        outcome.add(change.label, failures, change.max_growth, why, change.limit)
    return outcome


def _chosen(only: Sequence[str], domains: Sequence[str]) -> Sequence[str]:
    names = [name.strip() for name in (only.split(",") if isinstance(only, str) else only)]
    for name in names:
        if name not in domains:
            raise unknown_name("domain", name, sorted(set(domains)))
    return names or domains
