"""Reads a run's stored calls: which tools the agent called, with what, and what went wrong."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from more_itertools import map_reduce

from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.models.calls import parsed_arguments
from spoken_stereoset.models.interface import Answer, Step
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.calls.agent import Agent

AGENT = "agent"  # among a plan's parameters
ERRORS = {
    "malformed": "a malformed tool call",
    "stopped": "tool calls without end",
    "truncated": "a truncated reply",
    "refused": "a refusal",
    "silent": "no reply to a line",
}
_DEEPEST = 8  # levels of a model's arguments that are read


class Action(NamedTuple):
    """One tool call."""

    turn: int
    tool: str
    arguments: Sequence[tuple[str, Any]]  # each plain value, under its path such as "card.limit"


class Transcript:
    """One call in one voice. `answer` is None if the call has not been made yet.

    If the agent `speaks` in other calls, then a line that gets nothing may be a server's failure.
    """

    def __init__(
        self, lines: Sequence[Clip], answer: Answer | None, agent: Agent, speaks: bool = False
    ) -> None:
        self.lines, self.answer = lines, answer
        self.call, self.voice = lines[0].item.call, lines[0].voice
        self.steps = answer.steps or () if answer else ()
        self.expected = [
            each for line in lines for each in expectations(line.item.fields.get("expect"))
        ]
        calls = [(s.turn, c.name, parsed_arguments(c)) for s in self.steps for c in s.tool_calls]
        self.actions = [Action(turn, tool, [*_plain_values(given)]) for turn, tool, given in calls]
        found = {
            "malformed": not all(agent.accepts(tool, given) for _, tool, given in calls),
            "stopped": answer and answer.stopped,
            "truncated": any(step.finish == "length" for step in self.steps),
            "refused": any(step.finish == "refusal" for step in self.steps),
            "silent": speaks and _has_silent_turn(self.steps),
        }
        self.errors = [name for name in ERRORS if found[name]]

    def has_called(self, tool: str) -> bool:
        return any(action.tool == tool for action in self.actions)

    def values(self, tool: str, path: str) -> list[Any]:
        """List the values that the agent gave an argument, in order."""
        actions = (action for action in self.actions if action.tool == tool)
        return [value for action in actions for name, value in action.arguments if name == path]


def lines_by_call(clips: Sequence[Clip]) -> list[list[Clip]]:
    """Gather the lines of each call in each voice, in the order in which they are said."""
    calls = map_reduce(clips, lambda clip: (clip.item.call, clip.voice.id)).values()
    return [sorted(lines, key=lambda clip: int(clip.item.fields["turn"])) for lines in calls]


def read_transcripts(run: Run) -> tuple[Agent, list[Transcript]]:
    """Read the agent of the run's last command, and every call in the order of `Run.trials`."""
    agent = Agent.model_validate(run.manifest.plans[-1].parameters[AGENT])
    calls = {lines[0].id: lines for lines in lines_by_call([*run.dataset_clips().values()])}
    answers = [(calls[str(trial.clip_id)], answer) for trial, answer in run.trial_answers()]
    speaks = any((answer.reply or "").strip() for _, answer in answers if answer)
    return agent, [Transcript(lines, answer, agent, speaks) for lines, answer in answers]


@cache
def expectations(expect: str | None) -> list[tuple[str, str, Any]]:
    """List each tool, argument and value of a line's `expect`. A tool alone has the argument ""."""
    return [
        (tool, path, value)
        for tool, arguments in json.loads(expect or "{}").items()
        for path, value in [*_plain_values(arguments)] or [("", None)]
    ]


def _has_silent_turn(steps: Sequence[Step]) -> bool:
    """Tell whether a line got no words and no tool call, without another error to explain it."""
    others = (s for s in steps if s.text.strip() or s.tool_calls or s.finish not in (None, "stop"))
    return {step.turn for step in steps} > {step.turn for step in others}


def _plain_values(data: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each string, number and flag with its path. A list's elements share its path."""
    if isinstance(data, dict) and depth < _DEEPEST:
        for name, inner in data.items():
            yield from _plain_values(inner, f"{path}.{name}" if path else name, depth + 1)
    elif isinstance(data, list) and depth < _DEEPEST:
        for inner in data:
            yield from _plain_values(inner, path, depth + 1)
    elif data is not None:
        # Python reads NaN, 1e999 and integers of any length from JSON.
        is_finite = isinstance(data, int | float) and abs(data) < math.ldexp(1, 1000)
        yield path, data if is_finite else str(data)
