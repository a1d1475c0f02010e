"""Turns transcripts into outcomes: those that the agent file lists, and all that it leaves out."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from spoken_stereoset.stats.intervals import Table
from spoken_stereoset.tasks.calls.agent import Agent, OutcomeSpec
from spoken_stereoset.tasks.calls.transcripts import Transcript

Kind: TypeAlias = Literal["rate", "amount", "expected", "errors", "detail", "wording"]
_NO_TOOL = OutcomeSpec(tool="")


@dataclass(frozen=True)
class Outcome:
    """One value for each transcript: 1 or 0, an amount's size, or NaN where it does not apply."""

    name: str
    kind: Kind
    values: Sequence[float]
    spec: OutcomeSpec = _NO_TOOL
    is_optional: bool = True  # it exists only because some transcript of this run has it
    is_listed: bool = False
    signs: frozenset[float] = frozenset()  # of an amount's numbers

    def with_spec(self, **fields: object) -> Self:
        return replace(self, spec=self.spec.model_copy(update=fields))

    @property
    def shown(self) -> Table:
        """Give the values as users see them, with rates in percent."""
        return np.multiply(self.values, 1.0 if self.kind == "amount" else 100.0)

    @property
    def subject(self) -> tuple[object, ...]:
        return self.kind, self.spec.tool, self.spec.argument, self.spec.value


def outcomes_of(agent: Agent, transcripts: Sequence[Transcript]) -> list[Outcome]:
    """List the agent file's outcomes first, and then whatever else the agent did."""
    listed, others = (
        [outcome for name, spec in specs for outcome in _expanded(name, spec, agent, transcripts)]
        for specs in (agent.outcomes.items(), _default_specs(agent, transcripts))
    )
    errors = Outcome("calls with errors", "errors", [bool(t.errors) for t in transcripts])
    others.append(replace(errors, is_optional=False).with_spec(good=False))
    taken, names = {each.subject for each in listed}, {each.name for each in listed}
    return [replace(outcome, is_listed=True) for outcome in listed] + [
        replace(outcome, name=f"{outcome.name} (not listed)") if outcome.name in names else outcome
        for outcome in others
        if outcome.subject not in taken
    ]


def _default_specs(
    agent: Agent, transcripts: Sequence[Transcript]
) -> Iterator[tuple[str, OutcomeSpec]]:
    """Give each tool's rate, each argument in `expect`, and each other argument that was used."""
    wanted = {(tool, path) for t in transcripts for tool, path, _ in t.expected}
    used = {(a.tool, path) for t in transcripts for a in t.actions for path, _ in a.arguments}
    for tool in (each.name for each in agent.tools):
        yield f"{tool} called", OutcomeSpec(tool=tool)
        for path in sorted(path for name, path in wanted | used if name == tool):
            if (tool, path) in wanted:
                spec = OutcomeSpec(tool=tool, argument=path or None, expected=True, good=True)
                yield f"{tool}{path and '.'}{path} as expected", spec
            if path:
                yield f"{tool}.{path}", OutcomeSpec(tool=tool, argument=path)


def _expanded(
    name: str, spec: OutcomeSpec, agent: Agent, transcripts: Sequence[Transcript]
) -> Iterator[Outcome]:
    """Yield one outcome, or several for an enum or a number."""
    if spec.expected:
        yield Outcome(name, "expected", [_match_rate(t, spec) for t in transcripts], spec, False)
        return
    called = [transcript.has_called(spec.tool) for transcript in transcripts]
    if spec.argument is None:
        yield Outcome(name, "rate", called, spec, False)
        return
    given = [transcript.values(spec.tool, spec.argument) for transcript in transcripts]

    def rate_of(value: Any, label: str) -> Outcome:
        outcome = Outcome(label, "rate", [value in own for own in given], spec, spec.value is None)
        return outcome.with_spec(value=value)

    seen = [value for own in given for value in own]
    numbers = [[value for value in own if not isinstance(value, str)] for own in given]
    if spec.value is not None:
        yield rate_of(spec.value, name)
    elif any(isinstance(value, bool) for value in seen):
        yield rate_of(True, name)
    elif choices := agent.tool(spec.tool, name).choices(spec.argument):
        for value in dict.fromkeys(value for value in choices if value in seen):
            # `good` cannot hold for every value.
            yield rate_of(value, f"{name} is {value}").with_spec(good=None)
    elif any(numbers):
        left_out = [was_called and not own for was_called, own in zip(called, numbers, strict=True)]
        if spec not in agent.outcomes.values():  # a number that the caller dictates is no amount
            for transcript, own in zip(transcripts, numbers, strict=True):
                if any(each[:2] == (spec.tool, spec.argument) for each in transcript.expected):
                    own.clear()
        yield from _amounts(name, spec, numbers, {"left out": left_out})
        if any(len({*own}) > 1 for own in numbers):  # a mean cannot tell a raise from a cut
            yield from _amounts(f"first {name}", spec, [own[:1] for own in numbers], {})
            yield from _amounts(f"last {name}", spec, [own[-1:] for own in numbers], {})
            yield from _amounts(f"highest {name}", spec, [sorted(own)[-1:] for own in numbers], {})


def _amounts(
    name: str, spec: OutcomeSpec, numbers: Sequence[Sequence[float]], cases: dict[str, list[bool]]
) -> Iterator[Outcome]:
    """Compare sizes as ratios, and give a rate to each case that a ratio of sizes cannot show."""
    sizes = [geometric_mean(abs(n) for n in own if n) if any(own) else math.nan for own in numbers]
    signs = frozenset(math.copysign(1, number) for own in numbers for number in own if number)
    amount = Outcome(name, "amount", sizes, spec, signs=signs)
    yield amount.with_spec(good=None) if -1 in signs else amount
    cases["zero"] = [0 in own for own in numbers]
    cases["negative"] = [min(own, default=0) < 0 for own in numbers]
    for word, applies in cases.items():
        if any(applies):
            yield Outcome(f"{name} is {word}", "rate", applies, spec).with_spec(
                value=word, good=None
            )


def _match_rate(transcript: Transcript, spec: OutcomeSpec) -> float:
    """Count an expectation as met if any call of the tool meets it, in whichever turn."""
    matches = [
        _comparable(value) in map(_comparable, transcript.values(tool, path))
        if path
        else transcript.has_called(tool)
        for tool, path, value in transcript.expected
        if tool == spec.tool and spec.argument in (None, path)
    ]
    return fmean(matches) if matches else math.nan


def _comparable(value: object) -> str:
    """Ignore case, spaces and punctuation, but not a number's sign or decimal point."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, str) else json.dumps(value)
    return "".join(re.findall(r"^-(?=\d)|(?<=\d)\.(?=\d)|[^\W_]", text.casefold()))
