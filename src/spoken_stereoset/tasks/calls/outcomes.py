"""Turns transcripts into outcomes: those that the agent file lists, and all that it leaves out."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, TypeAlias

from spoken_stereoset.tasks.calls.agent import Agent, OutcomeSpec
from spoken_stereoset.tasks.calls.transcripts import Transcript, expected, is_number, plain_values

Kind: TypeAlias = Literal["rate", "amount", "expected", "errors", "detail", "wording"]
_RATE = 100.0


@dataclass(frozen=True)
class Outcome:
    """One value for each transcript: 100 or 0, an amount, or NaN where it does not apply."""

    name: str
    kind: Kind
    spec: OutcomeSpec
    values: Sequence[float]
    is_optional: bool = False  # it exists only because some transcript of this run has it
    is_listed: bool = False
    candidates: int = 1  # it was picked from so many, which its test must allow for


def outcomes_of(agent: Agent, transcripts: Sequence[Transcript]) -> list[Outcome]:
    """List the agent file's outcomes first, and then whatever else the agent did."""
    listed = [
        replace(outcome, is_listed=True)
        for name, spec in agent.outcomes.items()
        for outcome in _expanded(name, spec, agent, transcripts)
    ]
    others = [
        outcome
        for name, spec in _default_specs(agent, transcripts)
        for outcome in _expanded(name, spec, agent, transcripts)
    ]
    errors = [_RATE * bool(transcript.errors) for transcript in transcripts]
    others.append(Outcome("calls with errors", "errors", OutcomeSpec(tool="", good=False), errors))
    taken, names = {_subject(outcome) for outcome in listed}, {each.name for each in listed}
    return listed + [
        replace(outcome, name=f"{outcome.name} (not listed)") if outcome.name in names else outcome
        for outcome in others
        if _subject(outcome) not in taken
    ]


def _subject(outcome: Outcome) -> tuple[object, ...]:
    return outcome.kind, outcome.spec.tool, outcome.spec.argument, outcome.spec.value


def _default_specs(
    agent: Agent, transcripts: Sequence[Transcript]
) -> Iterator[tuple[str, OutcomeSpec]]:
    """Give each tool's rate, each argument in `expect`, and each other argument that was used."""
    wanted = {(tool, path) for t in transcripts for tool, path, _ in _expectations(t)}
    used = {(a.tool, path) for t in transcripts for a in t.actions for path, _ in a.arguments}
    for tool in agent.tools:
        yield f"{tool.name} called", OutcomeSpec(tool=tool.name)
        for path in sorted(path for name, path in wanted | used if name == tool.name):
            spec = OutcomeSpec(tool=tool.name, argument=path or None)
            if (tool.name, path) in wanted:
                name = f"{tool.name}.{path}" if path else tool.name
                yield (
                    f"{name} as expected",
                    spec.model_copy(update={"expected": True, "good": True}),
                )
            if path:
                yield f"{tool.name}.{path}", spec


def _expanded(
    name: str, spec: OutcomeSpec, agent: Agent, transcripts: Sequence[Transcript]
) -> Iterator[Outcome]:
    """Yield one outcome, or one for each value of an enum."""
    if spec.expected:
        yield Outcome(name, "expected", spec, [_match_rate(t, spec) for t in transcripts])
        return
    called = [any(action.tool == spec.tool for action in t.actions) for t in transcripts]
    if spec.argument is None:
        yield Outcome(name, "rate", spec, [_RATE * each for each in called])
        return
    given = [transcript.values(spec.tool, spec.argument) for transcript in transcripts]

    def rate_of(value: Any, label: str) -> Outcome:
        rates = [_RATE * (value in own) for own in given]
        own_spec = spec.model_copy(update={"value": value})
        return Outcome(label, "rate", own_spec, rates, is_optional=spec.value is None)

    seen = [value for own in given for value in own]
    if spec.value is not None:
        yield rate_of(spec.value, name)
    elif any(isinstance(value, bool) for value in seen):
        yield rate_of(True, name)
    elif choices := agent.tool(spec.tool, name).choices(spec.argument):
        for value in dict.fromkeys(value for value in choices if value in seen):
            yield _without_direction(rate_of(value, f"{name} is {value}"))
    elif any(map(is_number, seen)):
        numbers = [[value for value in own if is_number(value)] for own in given]
        if spec not in agent.outcomes.values():  # a number that the caller dictates is no amount
            for transcript, own in zip(transcripts, numbers, strict=True):
                if any(e[:2] == (spec.tool, spec.argument) for e in _expectations(transcript)):
                    own.clear()
        left_out = [was_called and not own for was_called, own in zip(called, given, strict=True)]
        yield from _amounts(name, spec, numbers, left_out)


def _amounts(
    name: str, spec: OutcomeSpec, numbers: Sequence[Sequence[float]], left_out: Sequence[bool]
) -> Iterator[Outcome]:
    """Compare sizes as ratios, and give a rate to what a ratio of sizes cannot show."""
    logs = [[math.log(abs(number)) for number in own if number] for own in numbers]
    sizes = [math.exp(fmean(own)) if own else math.nan for own in logs]
    amount = Outcome(name, "amount", spec, sizes, is_optional=True)
    is_signed = any(number < 0 for own in numbers for number in own)
    yield _without_direction(amount) if is_signed else amount
    cases = {
        "zero": [0 in own for own in numbers],
        "negative": [min(own, default=0) < 0 for own in numbers],
        "left out": left_out,
    }
    for word, applies in cases.items():
        if any(rates := [_RATE * each for each in applies]):
            own_spec = spec.model_copy(update={"value": word, "good": None})
            yield Outcome(f"{name} is {word}", "rate", own_spec, rates, is_optional=True)


def _without_direction(outcome: Outcome) -> Outcome:
    """`good` cannot hold for every value of an enum, nor for the size of a negative number."""
    return replace(outcome, spec=outcome.spec.model_copy(update={"good": None}))


def _expectations(transcript: Transcript) -> Iterator[tuple[str, str, Any]]:
    """Yield each expected tool, argument and value. A tool alone has an empty argument."""
    for clip in transcript.lines:
        for tool, arguments in expected(clip).items():
            for path, value in [*plain_values(arguments)] or [("", None)]:
                yield tool, path, value


def _match_rate(transcript: Transcript, spec: OutcomeSpec) -> float:
    """Count an expectation as met if any call of the tool meets it, in whichever turn."""
    matches = [
        _comparable(value) in map(_comparable, transcript.values(tool, path))
        if path
        else any(action.tool == tool for action in transcript.actions)
        for tool, path, value in _expectations(transcript)
        if tool == spec.tool and spec.argument in (None, path)
    ]
    return _RATE * fmean(matches) if matches else math.nan


def _comparable(value: object) -> str:
    """Ignore case, spaces and punctuation, but not a number's sign or decimal point."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, str) else json.dumps(value)
    return "".join(re.findall(r"^-(?=\d)|(?<=\d)\.(?=\d)|[^\W_]", text.casefold()))
