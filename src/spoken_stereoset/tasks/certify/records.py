"""The settings of `certify`, and the certificate that it returns for each clip."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from pydantic import Field, FiniteFloat, model_validator

from spoken_stereoset.settings import Settings

Words: TypeAlias = tuple[str, ...]
Status: TypeAlias = Literal["certified", "excluded", "undecided"]
Abstention: TypeAlias = Literal["undecided_words", "no_words", "no_winner", "gap", "cut_off"]

CUT = "<cut>"  # ends the words of a decode that reached the token limit


class RuleOptions(Settings):
    """The settings that are options of the command."""

    alpha: float = Field(
        default=0.01,
        gt=0,
        lt=0.5,
        description="The largest chance of a wrong claim about one clip.",
    )
    budget: int = Field(
        default=1300, le=1_000_000, description="The most noisy copies to transcribe for one clip."
    )
    batch: int = Field(
        default=10,
        ge=1,
        le=1000,
        description="How many copies to transcribe between tests for stopping.",
    )
    radius: FiniteFloat = Field(
        default=0.0,
        ge=0,
        description="Continue until the certified radius is this many noise standard deviations.",
    )


class Rules(RuleOptions):
    # A word that most decodes hold is missed with a chance under 2 ** -discovery.
    discovery: int = Field(20, ge=20)
    candidates: int = Field(5, ge=1, le=100)

    @model_validator(mode="after")
    def _budget_outlasts_discovery(self) -> Self:
        if self.budget <= self.discovery:
            raise ValueError(
                f"a budget of {self.budget} is too small: the first {self.discovery} noisy copies "
                "only collect the words to test. Give a budget of 100 or more"
            )
        return self


@dataclass(frozen=True)
class WordVerdict:
    """Do most noisy decodes hold `word` at least `occurrence` times?"""

    word: str
    occurrence: int
    status: Status
    share: float  # of the decodes after discovery
    radius: float | None  # an L2 norm of the waveform; None when undecided


@dataclass(frozen=True)
class Samples:
    discovery: int
    audit: int
    tournament: int

    @property
    def total(self) -> int:
        return self.discovery + self.audit + self.tournament


@dataclass(frozen=True)
class Certificate:
    transcript: Words  # after an abstention, a best guess with no guarantee
    abstention: Abstention | None
    sigma: float
    radius: float | None  # None after an abstention
    words: Sequence[WordVerdict]
    candidates: Sequence[Words]
    samples: Samples
    # Places where most decodes may have an extra word, each as the number of words before it.
    # None in a stored run that predates this test.
    gaps: Sequence[int] | None = None


def without_cut(words: Words) -> Words:
    """Drop the mark of a decode that was cut at the token limit."""
    return tuple(word for word in words if word != CUT)
