"""What a task reports about one run. Every string is plain text, which each output escapes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import pandas as pd

from spoken_stereoset.report.tables import NumberText, Table, interval_text
from spoken_stereoset.stats.results import ODDS_RATIO, Evidence
from spoken_stereoset.stats.sentences import decimals_of

# A difference was found, an effect shrank, a difference that matters was ruled out, or none of
# these. Headlines are listed in this order.
Tone: TypeAlias = Literal["found", "improved", "ruled_out", "open"]
Metrics: TypeAlias = Mapping[str, Mapping[str, float | None]]  # by domain, then by name


class Number(Evidence):
    """An estimate with its name and interval, as tables, plots and pages write it."""

    @property
    def decimals(self) -> int:
        return decimals_of(self.unit)

    @property
    def kind(self) -> "Number":
        """Return what numbers must share to be drawn on one axis."""
        return replace(self, value=None, ci=None, level=0.95)

    @property
    def no_effect(self) -> float | None:
        """Return the value that means no difference, or None for a rate."""
        return 0.0 if self.is_difference else 1.0 if self.unit == ODDS_RATIO else None

    @property
    def estimate(self) -> str:
        if self.value is None:
            return "not measured"
        text = f"{self.value:{'+' if self.is_difference else ''}z.{self.decimals}f}"
        return NumberText(text, round(self.value, self.decimals))

    @property
    def interval(self) -> str:
        missing = "" if self.value is None else "(no interval)"
        return interval_text(self.ci, self.decimals) or missing


@dataclass(frozen=True)
class Headline:
    """A conclusion, shown first. Runs that share a `subject` share a column of the summary."""

    subject: str  # "Gender: female and male"
    verdict: str  # a few words: "More errors for male voices"
    tone: Tone
    sentence: str
    caveats: Sequence[str] = ()
    number: Number | None = None  # the one that the verdict is about
    note: str = ""  # a few words that qualify the verdict: "small"
    summary: str = ""  # who gets what, in plain words; by default `sentence`
    finding: str = ""  # the start of `summary` that is shown in bold
    by_group: Mapping[str, str] = field(default_factory=dict)  # "women": "81%"
    ratio: float | None = None  # of those values
    effect: Number | None = None  # the main measure's, which is mostly `number`
    has_column: bool = True  # in the table of several runs; False if another headline covers it


@dataclass(frozen=True)
class PlotRow:
    """A row of a forest plot."""

    label: str
    value: float | None
    ci: tuple[float, float] | None = None
    series: str = ""  # each series has its own shape and colour, and is named in the legend
    heading: str = ""  # stands once above the neighbouring rows that share it
    points: Sequence[float] = ()  # drawn as dots behind it, to show a distribution


@dataclass(frozen=True)
class Plot:
    """A forest plot. Plots of several runs with one title are drawn as one, unless `compact`."""

    title: str
    axis: str  # the quantity and its unit
    rows: Sequence[PlotRow]
    caption: str = ""
    reference: float | None = 0.0  # where to draw the line of no difference
    decimals: int = 1
    span: Sequence[float] = ()  # values that the axis must reach
    compact: bool = False  # one line a row and no printed numbers, for many short labels


@dataclass(frozen=True)
class Response:
    """What the model did with one clip. The page adds the clip's audio."""

    clip_id: str
    voice: str
    text: str  # the reply, or the sentence that was chosen
    note: str = ""  # "Chosen in 5 of 6 trials"
    fact: int | None = None  # which of the example's facts `text` is; they then share a colour
    carrier: str | None = None  # the recording's own words, where they are not the item's


@dataclass(frozen=True)
class Side:
    """One group's part in an example."""

    title: str  # "10 female voices"
    responses: Sequence[Response]  # up to three, for an example with audio
    note: str = ""
    counts: Sequence[float] = ()  # how often each fact was chosen and then none, drawn as a bar


@dataclass(frozen=True)
class Example:
    """One item, with the groups' responses side by side. It stands behind a content warning."""

    subject: str  # examples that share it are listed together, the clearest first
    text: str  # what was said
    sides: Sequence[Side]
    note: str = ""
    facts: Sequence[tuple[str, str]] = ()  # labelled texts, such as the options
    id: str = ""  # of the item


@dataclass(frozen=True, kw_only=True)
class Section:
    """One analysis of one run. Sections of several runs with one title are shown together."""

    title: str
    benchmark: str = ""  # the task's name in the table of several runs; by default `title`
    test: str = ""  # one sentence on what the test is, for the top of the page
    intro: str = ""  # how to read it
    warnings: Sequence[str] = ()  # shown at the top of every output
    headlines: Sequence[Headline] = ()
    notes: Sequence[str] = ()  # shown above this section's plots and tables
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()
    published: Sequence[tuple[str, Table]] = ()  # other models' rows for `tables`, by name
    details: Sequence[Table] = ()  # printed only with --details, and folded on the page
    brief: Sequence[str] | None = None  # lines that stand for `tables` without --details
    # For the table of several runs: this run's metrics under "", and others' that compare.
    metrics: Mapping[str, Metrics] = field(default_factory=dict)
    examples: Sequence[Example] = ()  # the few that get audio
    items: Callable[[], Iterable[Example]] = tuple  # every item with all its responses
    limits: Sequence[str] = ()
    methods: str = ""  # what was done, for a paper; the page adds the model and the dataset
    frame: pd.DataFrame | None = None  # the CSV's rows, in place of the tables' cells
