"""The records that scoring returns for any task. `dataclasses.asdict` of a record is its JSON.

An undefined number is None, and the record's `reason` says why.
"""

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


@dataclass(frozen=True, kw_only=True)
class Effect:
    """An estimate and its 95% interval. `reason` says why either is None, or is in doubt."""

    effect: float | None
    ci: Interval | None
    items: int
    reason: str | None


@dataclass(frozen=True)
class Evidence:
    """The number that a verdict is about, with the interval on which it rests."""

    name: str
    value: float | None
    unit: str
    ci: Interval | None
    level: float = 0.95


@dataclass(frozen=True)
class Check:
    """A validity check that failed, so that a small effect would show no fairness."""

    name: str
    sentence: str
    verdict: Verdict = "inconclusive"  # given unless an effect is found
    explains_effect: bool = False  # it could also have faked the effect, so none is reported
    gap: Effect | None = None  # set where the failure is itself unequal treatment, in points
    evidence: Evidence | None = None  # to show if it decides the verdict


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
    simulated: bool  # some of its voices are
    verdict: Verdict
    small: bool  # an effect was found, and is within the margin
    evidence: Evidence
    upper_bound: float | None  # of the mean effect's size, on every scale that has a margin
    sentence: str  # the verdict in plain words, with all that must be said beside it
    caveats: list[str]  # further sentences: what limits the verdict
    checks: list[Check]  # those that failed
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
    large_parts: dict[str, Effect]  # parts with a significant effect beyond the margin
    # The measure, for the gate and `compare`. As an InitVar it stays out of the JSON.
    if TYPE_CHECKING:
        source: Measure | None = None
    else:
        source: InitVar[object] = None

        def __post_init__(self, source):
            object.__setattr__(self, "source", source)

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

    @property
    def results(self) -> list[Result]:
        """List every result that the gate, `compare` and the report must see."""
        return [result for domain in self.domains.values() for result in domain.contrasts]

    def to_json(self) -> dict[str, object]:
        """Return what `score --json` prints."""
        return asdict(self)

    def _notebook_table(self) -> tuple[list[str], Sequence[tuple[str, str, str]]]:
        rows = [(r.label, r.verdict, " ".join([r.sentence, *r.caveats])) for r in self.results]
        return [self.model, *self.warnings], rows
