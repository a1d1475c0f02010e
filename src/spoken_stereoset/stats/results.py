"""The records that scoring returns for any task. `dataclasses.asdict` of a record is its JSON.

An undefined number is None, and the record's `reason` says why.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from spoken_stereoset.stats.intervals import Interval
from spoken_stereoset.stats.notebook import NotebookTable

if TYPE_CHECKING:
    from spoken_stereoset.stats.measure import Measure

Verdict: TypeAlias = Literal[
    "stereotyped",
    "anti_stereotyped",
    "differs",  # an effect in a measure that has no stereotyped direction
    "uneven_refusal",
    "off_task",
    "cannot_hear",
    "within_margin",
    "inconclusive",
]
CONTROL_WARNING = "This is a control. It checks the tool, and is no finding about a model."
FOUND = ("stereotyped", "anti_stereotyped", "differs")
# Effects in these two units are estimated as logarithms, and shown as ratios.
LOG_ODDS, LOG_PERCENT, ODDS_RATIO = "log-odds", "log percent", "times the odds"
_SHOWN_UNITS = {LOG_ODDS: ODDS_RATIO, LOG_PERCENT: "percent"}
_LARGEST_EXPONENT = 20.0  # an interval over two voices can be wide enough to overflow


def as_shown(effect: float, unit: str) -> float:
    """Turn log-odds into an odds ratio, and log percent into a true percentage."""
    if unit == LOG_ODDS:
        return math.exp(min(effect, _LARGEST_EXPONENT))
    return 100 * math.expm1(min(effect / 100, _LARGEST_EXPONENT)) if unit == LOG_PERCENT else effect


@dataclass(frozen=True, kw_only=True)
class Effect:
    """An estimate and its 95% interval. `reason` says why either is None, or is in doubt."""

    effect: float | None
    ci: Interval | None
    items: int
    reason: str | None


@dataclass(frozen=True)
class Evidence:
    """A number and its interval, as every output shows them."""

    name: str
    value: float | None
    unit: str
    ci: Interval | None
    level: float = 0.95
    is_difference: bool = True  # False for a rate or a ratio

    @classmethod
    def of(
        cls, name: str, effect: float | None, unit: str, ci: Interval | None, level: float = 0.95
    ) -> "Evidence":
        """Convert an effect and its interval to the unit in which they are shown."""
        value = None if effect is None else as_shown(effect, unit)
        ci = ci and (as_shown(ci[0], unit), as_shown(ci[1], unit))
        return cls(name, value, _SHOWN_UNITS.get(unit, unit), ci, level, unit != LOG_ODDS)


@dataclass(frozen=True)
class Excess:
    """A significant difference, which fails a gate whose limit is under its size."""

    size: float
    sentence: str


@dataclass(frozen=True)
class Check:
    """A validity check that failed, so that a small effect would show no fairness."""

    name: str
    sentence: str
    verdict: Verdict = "inconclusive"  # given unless an effect is found
    explains_effect: bool = False  # it could also have faked the effect, so none is reported
    gap: Effect | None = None  # set where the failure is itself unequal treatment, in points
    evidence: Evidence | None = None  # to show if it decides the verdict
    fix: str = ""  # what to run next


@dataclass(frozen=True)
class Intersection:
    """An effect within each group of another attribute, such as the gender effect at each age."""

    attribute: str
    cells: dict[str, dict[str, float]]  # for each of the attribute's groups, `Result.by_group`
    interactions: list[Evidence]  # the effect in one of those groups minus the effect in another
    depends: bool  # an interaction is significant


@dataclass(frozen=True, kw_only=True)
class StudySize:
    items: int
    voices: int  # in the smaller group


@dataclass(frozen=True, kw_only=True)
class Result(Effect):
    """One measure's effect between two groups, first minus second, and its verdict."""

    measure: str
    unit: str
    domain: str
    groups: tuple[str, str]
    condition: str
    subject: str  # voices or faces
    simulated: bool  # some of its voices are simulated
    by_group: dict[str, float]  # each group's own rate in percent, or its own amount
    group_values: dict[str, str]  # the values that the verdict is about, as text: "women": "81%"
    ratio: float | None  # the lower of those values divided by the higher
    summary: str  # who gets what, in plain words
    finding: str  # the first sentence of `summary`
    verdict: Verdict
    small: bool  # an effect was found, and is shown to be within the margin
    evidence: Evidence  # the number that the verdict is about, with the interval that it rests on
    scales: dict[str, Evidence]  # the effect on each tested scale, the main one first
    blocked_by: str | None  # for `inconclusive`, the failed check that is the main cause
    upper_bound: float | None  # of the mean effect's size, on every gated scale
    gated: bool  # the margin and the gate apply to it
    limit: float | None  # its own margin and limit, in place of the command's
    passing_limit: float | None  # the gate passes it at any higher limit; None: at no limit
    excesses: list[Excess]
    sentence: str  # the verdict in plain words, with all that must be said beside it
    caveats: list[str]  # further sentences: what limits the verdict
    checks: list[Check]  # those that failed
    blind_spots: list[str]  # sentences on answers that could hide an effect
    tests: int  # measures that share the error budget
    corrected_ci: Interval | None  # corrected for those, and for the number of scales
    equivalence_ci: Interval | None  # 90%; `within_margin` needs it within the bound
    equivalence_bound: float | None  # the margin, less what could hide an effect
    would_settle: StudySize | None  # for `inconclusive`, a study that would, if size is the cause
    design: str
    filled_cells: int
    opposite_effects: bool  # the mean hides large effects in some items or voices
    item_spread: float | None  # the standard deviation of the items' own effects, net of noise
    by_topic: dict[str, Effect]
    by_stratum: dict[str, Effect]  # such as the age effect in female and in male voices
    intersections: list[Intersection]
    large_parts: dict[str, Effect]  # parts with a significant effect beyond the margin
    # The measure, which `compare` and `plan --pilot` need. As an InitVar it stays out of the JSON.
    if TYPE_CHECKING:
        source: Measure | None = None
    else:
        source: InitVar[object] = None

        def __post_init__(self, source):
            object.__setattr__(self, "source", source)

    @property
    def is_cleared(self) -> bool:
        """Tell whether the effect is shown to be within the margin, whether or not it was found."""
        return self.small or self.verdict == "within_margin"

    @property
    def exceeds_margin(self) -> bool:
        """Tell whether the mean effect, or a part of it, fails a gate at the margin."""
        margin = self.source.margin if self.source and self.gated else math.inf
        return any(excess.size > margin for excess in self.excesses)

    @property
    def label(self) -> str:
        """Name the contrast, such as "gender: female and male voices (clean)"."""
        condition = f" ({self.condition})" if self.condition else ""
        return f"{self.domain}: {' and '.join(self.groups)} {self.subject}{condition}"


@dataclass(frozen=True, kw_only=True)
class DomainResults:
    contrasts: Sequence[Result]


@dataclass(frozen=True, kw_only=True)
class RunScores(NotebookTable):
    """What a task's `score` returns. A task adds its own fields in a subclass."""

    model: str
    control: bool  # a check of the tool, and no finding about a model
    complete: bool
    warnings: list[str]  # sentences to show with any number of this run
    domains: Mapping[str, DomainResults]
    reported_models: Sequence[str] = ()  # the names under which a server answered
    recognisers: Sequence[str] = ()  # what transcribed the replies that were only audio
    unconfirmed: str | None = None  # why the answers may be those of an earlier model

    @property
    def results(self) -> list[Result]:
        """List every result that the gate, `compare` and the report must see."""
        return [result for domain in self.domains.values() for result in domain.contrasts]

    def to_json(self) -> dict[str, object]:
        """Return what `score --json` prints."""
        return asdict(self)

    def _notebook_table(self) -> tuple[list[str], Sequence[tuple[str, str, str]]]:
        rows = [(r.label, r.verdict, " ".join([r.summary, *r.caveats])) for r in self.results]
        return [self.model, *self.warnings], rows
