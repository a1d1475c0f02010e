"""Headlines, tables and plots for a run with many gaps between groups of voices or of faces."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

from more_itertools import map_reduce

from spoken_stereoset.report.measures import (
    INTERVAL_NOTE,
    RESULT_COLUMNS,
    headline,
    number_of,
    number_plot,
    result_cells,
)
from spoken_stereoset.report.phrases import counted
from spoken_stereoset.report.sections import Headline, Number, Plot, PlotRow
from spoken_stereoset.report.tables import Table
from spoken_stereoset.stats.gaps import Gap

MAX_PLOT_ROWS = 24
_DESIGNS = {
    "paired": "The same speakers are in both groups, and each is compared with themself.",
    "crossed": "The groups of the other attributes weigh equally on both sides.",
    "sparse": "Each sentence is said by only some of the speakers.",
    "different_sentences": "The groups say different sentences, and one set may be harder.",
}
_CONFOUNDED = "The groups differ in another attribute too, which may be the cause."


def group_label(attributes: Sequence[str], group: str) -> str:
    """Name a group with its attributes, such as "gender: female"."""
    return f"{' & '.join(attributes)}: {group}" if attributes else group


def reason_notes(reasons: Iterable[str | None]) -> list[str]:
    """Explain a table's undefined cells."""
    return [f"n/a: {reason}." for reason in dict.fromkeys(reasons) if reason]


def comparisons(gaps: Sequence[Gap]) -> str:
    """Count the gaps that share a correction, in words."""
    return counted(sum(gap.ci is not None for gap in gaps), "comparison")


def gap_headlines(gaps: Sequence[Gap]) -> list[Headline]:
    """State the worst gap of each attribute, and of each intersection that is not cleared."""
    headlines: list[Headline] = []
    for attributes, own in map_reduce(gaps, attrgetter("attributes")).items():
        gap = max(own, key=_severity)
        if len(attributes) > 1 and gap.verdict == "within_margin":
            continue
        subject = f"{gap.measure.capitalize()} by {gap.domain} of {gap.subject}"
        line = headline(gap, subject)
        if gap.verdict == "differs":
            higher = gap.groups[(gap.gap or 0) < 0]
            doubt = ", or for their sentences" if gap.design == "different_sentences" else ""
            more = f"{gap.measure} for {higher} {gap.subject}{doubt}"
            line = replace(line, verdict=f"More {more}")
        caveats = [*line.caveats, *_caveats(gap), *_untested([g for g in own if g is not gap])]
        if len(own) > 1:
            caveats.append(f"This is the worst of {len(own)} gaps: {_name(gap)} ({gap.condition}).")
        # An intersection gets a column only where it shows what no single attribute does.
        is_new = line.tone == "found" and all(each.tone != "found" for each in headlines)
        headlines.append(replace(line, caveats=caveats, has_column=len(attributes) == 1 or is_new))
    return headlines


def gap_tables(title: str, gaps: Sequence[Gap]) -> list[Table]:
    """Make a table for each condition, so that each fits a terminal."""
    tables = []
    for condition, own in map_reduce(gaps, attrgetter("condition")).items():
        remarks, rows = list(dict.fromkeys(text for gap in own for text in _footnotes(gap))), []
        for gap in own:
            marks = "".join(f" [{remarks.index(text) + 1}]" for text in _footnotes(gap))
            rows.append([*result_cells(_name(gap) + marks, gap), "{}, {}".format(*gap.people)])
        notes = [f"{INTERVAL_NOTE} The correction is for {comparisons(gaps)}."]
        notes += [f"[{number}] {remark}" for number, remark in enumerate(remarks, 1)]
        columns = ("Groups", *RESULT_COLUMNS, "People")
        tables.append(Table(f"{title}, {condition}", columns, rows, notes))
    return tables


def gap_plots(title: str, gaps: Sequence[Gap]) -> list[Plot]:
    """Plot the clearest gaps that have an interval."""
    kept = sorted(gaps, key=lambda gap: (not gap.found, len(gap.attributes), -abs(gap.gap or 0)))
    rows: dict[Number, list[PlotRow]] = {}
    for gap in (gap for gap in gaps if gap.ci and gap in kept[:MAX_PLOT_ROWS]):
        number = number_of(gap.evidence)
        row = PlotRow(_name(gap), number.value, number.ci, gap.condition)
        rows.setdefault(number.kind, []).append(row)
    rest = f" The table has all {len(gaps)} gaps." if len(gaps) > MAX_PLOT_ROWS else ""
    plots = [number_plot(kind, own, f"{title}: {kind.name.lower()}") for kind, own in rows.items()]
    return [replace(plot, caption=plot.caption + rest) for plot in plots]


def _severity(gap: Gap) -> tuple[object, ...]:
    """Rank a found gap first, and one that is ruled out last."""
    if gap.found:
        return 2, gap.design != "different_sentences", gap.among is None, abs(gap.gap or 0)
    return (
        gap.verdict != "within_margin",
        gap.verdict != "inconclusive",
        max(map(abs, gap.ci or [gap.gap or 0])),
    )


def _untested(gaps: Sequence[Gap]) -> list[str]:
    """A group of one person has no interval, however badly it is served."""
    if not (left := [gap for gap in gaps if gap.ci is None and gap.gap is not None]):
        return []
    gap = max(left, key=lambda gap: abs(gap.gap or 0))
    return [
        f"{counted(len(left), 'other gap')} could not be tested. The largest, {_name(gap)} "
        f"({gap.condition}), is {gap.gap:z.1f} points: {gap.reason}."
    ]


def _name(gap: Gap) -> str:
    first, second = (f"({name})" if len(gap.attributes) > 1 else name for name in gap.groups)
    return f"{first} minus {second}" + (f", {gap.among} voices" if gap.among else "")


def _caveats(gap: Gap) -> list[str]:
    return [*filter(None, [_DESIGNS.get(gap.design), _CONFOUNDED if gap.confounded else None])]


def _footnotes(gap: Gap) -> list[str]:
    return _caveats(gap) + reason_notes([gap.reason])
