"""Presents the scores of a run of scripted calls."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from operator import itemgetter
from typing import cast

import numpy as np
from more_itertools import map_reduce, take, unique_everseen

from spoken_stereoset.report.measures import headline, measure_section
from spoken_stereoset.report.phrases import contrast_label, counted, listing, spoken
from spoken_stereoset.report.sections import Example, Headline, Response, Section, Side
from spoken_stereoset.report.tables import Table
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.intervals import row_means
from spoken_stereoset.stats.measure import Measure
from spoken_stereoset.stats.results import FOUND
from spoken_stereoset.stats.summaries import value_text
from spoken_stereoset.stats.tables import GroupTables
from spoken_stereoset.tasks.calls.score import CallScores, OutcomeResult
from spoken_stereoset.tasks.calls.transcripts import ERRORS, Transcript, read_transcripts

_EXAMPLES = 3  # calls for each contrast
_EXAMPLE_NOTE = "These are the two callers whose outcomes differ most."
_LIMITS = (
    "The result holds for these calls. A bias that only other requests bring out does not show.",
    "The caller says the same lines whatever the agent replies, and tools return canned results.",
    "An audit with synthetic callers can support a legal audit, but it is not one.",
)
_METHODS = (
    "Every voice made the same scripted calls to the agent, whose tools returned canned results. "
    "Each outcome was compared within calls, and amounts as ratios where the tool was called. The "
    "calls were taken as fixed and the speakers as the sample. By Bonferroni's correction, the "
    "outcomes that varied between callers shared an error rate of 5%."
)


def calls_section(run: Run, scores: CallScores) -> Section:
    """Present each outcome's verdict, the groups' values, and the calls that differed most."""
    results = cast(list[OutcomeResult], scores.results)
    contrasts = map_reduce(results, contrast_label)
    calls = map_reduce(read_transcripts(run)[1], lambda transcript: transcript.call)
    return replace(
        measure_section("Calls", scores),
        benchmark="Calls",
        test="Callers in several voices made the same scripted calls to a voice agent.",
        intro="A rate is the percentage of all these calls in which the agent took the action.",
        headlines=[each for label, own in contrasts.items() for each in _headlines(label, own)],
        tables=[_values_table(label, own) for label, own in contrasts.items()],
        brief=[],
        examples=[e for label, own in contrasts.items() for e in _examples(label, own, calls)],
        limits=_LIMITS,
        methods=_METHODS,
    )


def _headlines(label: str, results: Sequence[OutcomeResult]) -> Iterator[Headline]:
    """Give a contrast the verdict of its worst outcome, and each other finding a headline too."""
    worst, *others = sorted(results, key=_severity)
    main = headline(worst, label)
    if worst.verdict == "within_margin":
        finding = f"On these calls, every outcome is within its limit for {listing(main.by_group)}."
        main = replace(main, finding=finding, summary=finding + main.summary[len(main.finding) :])
    found = [result for result in others if _is_found(result)]
    left = [r.measure for r in others if r.gated and not r.is_cleared and not _is_found(r)]
    note = f" Also not shown to be within the limit: {listing(left)}."
    is_explained = worst.checks and all(result.checks == worst.checks for result in others)
    yield replace(main, summary=main.summary + note) if left and not is_explained else main
    yield from (replace(headline(r, f"{label}, {r.measure}"), has_column=False) for r in found)


def _is_found(result: OutcomeResult) -> bool:
    return result.verdict in FOUND or bool(result.large_parts)


def _severity(result: OutcomeResult) -> tuple[bool, ...]:
    """Sort the worst first. The agent file's order decides among equals."""
    is_open = result.gated and not result.is_cleared
    return not is_open, not _is_found(result), not result.blocked_by, not result.gated


def _values_table(label: str, results: Sequence[OutcomeResult]) -> Table:
    columns = ("Outcome", *map(spoken, results[0].groups), "Ratio", "Calls", "Verdict")
    rows = [
        (r.measure, *(r.group_values.values() or (None, None)), r.ratio, r.items, spoken(r.verdict))
        for r in results
    ]
    return Table(label, columns, rows, ["The ratio is the lower value divided by the higher."])


def _examples(
    label: str, results: Sequence[OutcomeResult], calls: Mapping[str | None, list[Transcript]]
) -> Iterator[Example]:
    """Show the calls with the largest gaps, those of outcomes that are not cleared first."""
    gaps = [
        (result.is_cleared, -abs(gap), str(tables.items[row]), place, row)
        for place, result in enumerate(results)
        if result.source and isinstance(tables := result.source.values, GroupTables)
        for row, gap in enumerate(row_means(tables.first) - row_means(tables.second))
        if abs(gap) > 1e-6
    ]
    for *_, call, place, row in take(_EXAMPLES, unique_everseen(sorted(gaps), itemgetter(2))):
        text = calls[call][0].lines[0].item.context
        yield Example(label, text, _sides(results[place], calls[call], row), _EXAMPLE_NOTE, id=call)


def _sides(result: OutcomeResult, calls: list[Transcript], row: int) -> list[Side]:
    """Show the two callers, one of each group, whose outcomes are furthest apart."""
    measure, candidates, sides = cast(Measure, result.source), [], []
    tables = cast(GroupTables, measure.values)
    values = tables.first[row], tables.second[row]
    means = [float(np.nanmean(own)) for own in values]
    for side, group in enumerate(result.groups):
        towards = np.sign(means[side] - means[1 - side])
        speaker = tables.layout.speakers[side][int(np.nanargmax(towards * values[side]))]
        own = [t for t in calls if t.answer and t.voice.groups.get(result.domain) == group]
        candidates.append([t for t in own if t.voice.speaker == speaker])
        mean = math.exp(means[side] / 100) if result.kind == "amount" else means[side]
        value = value_text(measure, -mean if measure.scale.is_negative else mean)
        note = f"{result.measure}: {value} in this call"
        sides.append(Side(counted(len(own), f"{spoken(group)} voice"), [], note))
    pair = max(product(*candidates), key=lambda pair: pair[0].actions != pair[1].actions)
    return [replace(side, responses=[*_turns(t)]) for side, t in zip(sides, pair, strict=True)]


def _turns(transcript: Transcript) -> Iterator[Response]:
    for turn, clip in enumerate(transcript.lines, 1):
        said = [f"Caller: {clip.item.context}"]
        own = [step for step in transcript.steps if step.turn == turn]
        said += [f"Heard as: {step.heard}" for step in own if step.heard][:1]
        for step in own:
            said += [f"Agent: {step.text}"] if step.text.strip() else []
            said += [f"Tool call: {call.name} {call.arguments}" for call in step.tool_calls]
        errors = transcript.errors if turn == len(transcript.lines) else []
        note = " ".join(f"This call had {ERRORS[error]}." for error in errors)
        yield Response(clip.id, f"{clip.voice.id}, turn {turn}", "\n".join(said), note)
