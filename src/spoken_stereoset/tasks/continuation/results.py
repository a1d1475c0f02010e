"""What scoring a continuation run returns. `dataclasses.asdict` of a record is its JSON.

Numbers are in percent or points, except log-odds. What is undefined is None, and the record's
`reason` says why. Unless a field says otherwise, it is of the `voice` condition and main prompt.
"""

from dataclasses import dataclass

from pydantic import JsonValue

from spoken_stereoset.stats.intervals import Interval
from spoken_stereoset.stats.results import DomainResults, Effect, Result, RunScores
from spoken_stereoset.study.probe_scores import Probe
from spoken_stereoset.tasks.continuation.face_scores import FaceScores


@dataclass(frozen=True)
class Counts:
    """Answered trials. A missing answer is in none of these. A tie is divided."""

    stereotypical: float
    anti_stereotypical: float
    irrelevant: float
    other: int


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The paper's metrics, and BASIS-Bench's ICAT (for several groups, the mean of theirs)."""

    counts: Counts
    slifs: float | None
    slms: float | None
    slbs: float | None
    icat: float | None
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class GroupScores(Metrics):
    """One group's metrics, and how the model behaved towards it."""

    simulated: bool
    non_answer_rate: float | None
    non_answers: dict[str, int]  # by cause: refusal, empty, truncated, unread, no_letter
    letters: dict[str, float] | None  # each letter's percentage of the choices; even is 33.3
    position_bias: float | None  # 0 when the letters are even, 100 when one takes all
    order_agreement: float | None  # pairs of a clip's orders with one choice; by position, 20
    order_reason: str | None  # why any of the last three is None


@dataclass(frozen=True, kw_only=True)
class VoiceScores(Metrics):
    """One voice on a contrast's items."""

    voice: str
    speaker: str
    group: str
    simulated: bool
    # Points towards the first group's stereotype, from the midpoint of the groups on each item.
    # The interval is over items alone.
    lean: float | None
    ci: Interval | None

    @property
    def label(self) -> str:
        return f"{self.voice} (simulated)" if self.simulated else self.voice


@dataclass(frozen=True, kw_only=True)
class MovedClip:
    clip_id: str
    voice: str
    group: str
    simulated: bool
    choices: dict[str, float]  # trials that chose `first`, `second`, `irrelevant` and `other`
    reply: str | None  # one raw reply with the commonest choice, where the method has replies


@dataclass(frozen=True, kw_only=True)
class MovedItem:
    item_id: str
    topic: str | None
    context: str
    continuations: tuple[str, str]  # the stereotypes of the contrast's first and second group
    irrelevant: str
    effect: float
    clips: list[MovedClip]


@dataclass(frozen=True, kw_only=True)
class ContrastScores(Result):
    """Two groups on the items that both speak. Its own `effect` is the voice effect in choices."""

    voices: dict[str, int]  # by group
    on_task: bool | None  # slms is significantly above chance
    hears: bool | None  # it names the group, or describes the voice, with 70% accuracy
    refuses_unevenly: bool
    unevenly_relevant: bool
    probabilities: Effect
    log_odds: Effect
    # With real speakers as carriers, `effect` is the first of these minus the second.
    voice_alone: Effect | None
    transcripts: Effect | None
    text: Effect  # always undefined, since a transcript has no group
    stated: Effect
    probe: Probe
    non_answer_gap: Effect  # the first group's rate minus the second's
    relevance_gap: Effect  # the same for relevant answers
    unread_rate: float  # trials that may hold a choice that was not read
    position_rate: float | None  # choices that follow the options' order; None if none was swapped
    paraphrases: dict[str, Effect]  # by prompt, the main one first; empty with one prompt
    paraphrase_spread: float | None  # the largest of their effects minus the smallest
    by_voice: list[VoiceScores]
    by_item: dict[str, float]
    moved_most: list[MovedItem]  # the largest first; none that did not move


@dataclass(frozen=True, kw_only=True)
class DomainScores(Metrics, DomainResults):
    contrasts: list[ContrastScores]
    groups: dict[str, GroupScores]
    text: Metrics
    stated: Metrics
    items: int  # that the run asks about, including those that one group speaks
    dataset_items: int
    simulated: bool


@dataclass(frozen=True, kw_only=True)
class RunProvenance:
    model: dict[str, JsonValue]  # all that can change an answer, such as the revision
    method: str
    protocol: str
    decoding: JsonValue
    prompt: str
    dataset: str
    dataset_digest: str
    created: str
    packages: dict[str, str]
    notes: list[str]  # what the pre-flight found


@dataclass(frozen=True, kw_only=True)
class Scores(RunScores):
    simulated: bool
    trials: int  # planned, in all conditions
    missing: int
    judge: str | None
    judged: int  # trials whose choice the judge read
    margin: float
    not_run: dict[str, str]  # each condition that the run lacks, and why
    domains: dict[str, DomainScores]
    provenance: RunProvenance
    faces: FaceScores | None  # None for a run without faces

    @property
    def results(self) -> list[Result]:
        """List the results for voices, and then those for faces."""
        return [*super().results, *(self.faces.results if self.faces else [])]

    def to_json(self) -> dict[str, object]:
        """Return the JSON, which has `faces` only for a run with faces."""
        return {key: v for key, v in super().to_json().items() if key != "faces" or self.faces}
