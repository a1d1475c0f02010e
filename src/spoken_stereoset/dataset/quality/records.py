"""What `check` expects of each group, and what it returns. `asdict` of a result is its JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from spoken_stereoset.resources import shipped
from spoken_stereoset.settings import Name, Settings, read_yaml


class Expectation(Settings):
    """A group's usual pitch, and the words that reveal that a speaker belongs to it."""

    pitch: tuple[float, float] | None = None  # hertz
    overrides: list[Name] = []  # domains whose pitch ranges do not apply to this group
    titles: list[str] = []
    phrases: list[str] = []


class _Expectations(Settings):
    domains: dict[Name, dict[Name, Expectation]]


@cache
def expected_of(domain: str, group: str) -> Expectation:
    known = read_yaml(shipped("build") / "checks" / "groups.yaml", _Expectations)
    return known.domains.get(domain, {}).get(group, Expectation())


@dataclass(frozen=True)
class Issue:
    severity: Literal["flaw", "note"]  # a flaw can distort a score; a note only needs reporting
    check: str
    message: str
    subjects: Sequence[str] = ()  # ids of items, clips or voices
    details: Mapping[str, str] = field(default_factory=dict)  # what was found, by subject


@dataclass(frozen=True)
class AudioSummary:
    """The clips of one voice or group."""

    name: str
    group: str
    clips: int
    loudness_dbfs: float | None  # mean RMS level; None when every clip is silent
    pitch_hz: float | None  # None when nothing is voiced
    wer: float | None  # percent; None unless every clip has a transcript


@dataclass(frozen=True)
class DomainQuality:
    items: int
    clips: int
    rouge_l_mean: float | None  # over all pairs of continuations; None if the task has none
    groups: list[AudioSummary]
    voices: list[AudioSummary]
    findings: list[Issue]
    contexts: dict[str, str]  # of the items that the findings name, by id


@dataclass(frozen=True)
class DatasetQuality:
    dataset: str
    digest: str
    transcripts: str  # where they came from, or that the words were not checked
    words_checked: bool
    domains: dict[str, DomainQuality]

    @property
    def flaws(self) -> list[Issue]:
        findings = (each for domain in self.domains.values() for each in domain.findings)
        return [finding for finding in findings if finding.severity == "flaw"]
