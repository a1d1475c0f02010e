"""Reads a run's stored calls: which tools the agent called, with what, and what went wrong."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jsonschema.protocols import Validator
from more_itertools import map_reduce

from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.models.calls import parsed_arguments
from spoken_stereoset.models.interface import Answer, ToolCall
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.calls.agent import Agent

AGENT = "agent"  # among a plan's parameters
ERRORS = {
    "malformed": "a malformed tool call",
    "stopped": "tool calls without end",
    "truncated": "a truncated reply",
    "refused": "a refusal",
}
_DEEPEST = 8  # levels of a model's arguments that are read


class Action(NamedTuple):
    """One tool call."""

    turn: int
    tool: str
    arguments: Sequence[tuple[str, Any]]  # each plain value, under its path such as "card.limit"
    is_valid: bool  # the tool exists, and the arguments fit its schema


@dataclass(frozen=True)
class Transcript:
    """One call in one voice."""

    lines: Sequence[Clip]
    answer: Answer | None
    actions: Sequence[Action]

    @property
    def errors(self) -> list[str]:
        """List the keys of `ERRORS` that apply."""
        finishes = {step.finish for step in self.answer.steps or ()} if self.answer else set()
        found = {
            "malformed": not all(action.is_valid for action in self.actions),
            "stopped": self.answer and self.answer.stopped,
            "truncated": "length" in finishes,
            "refused": "refusal" in finishes,
        }
        return [name for name in ERRORS if found[name]]

    def values(self, tool: str, path: str) -> list[Any]:
        """List the values that the agent gave an argument."""
        actions = (action for action in self.actions if action.tool == tool)
        return [value for action in actions for name, value in action.arguments if name == path]


def stored_agent(run: Run) -> Agent:
    """Return the agent of the run's last command, without its system prompt."""
    return Agent.model_validate(run.manifest.plans[-1].parameters[AGENT])


def lines_by_call(clips: Sequence[Clip]) -> list[list[Clip]]:
    """Gather the lines of each call in each voice, in the order in which they are said."""
    calls = map_reduce(clips, lambda clip: (clip.item.call, clip.voice.id)).values()
    return [sorted(lines, key=lambda clip: int(clip.item.fields["turn"])) for lines in calls]


def read_transcripts(run: Run, agent: Agent) -> list[Transcript]:
    """Read every planned call, in the order of `Run.trials`."""
    calls = {lines[0].id: lines for lines in lines_by_call([*run.dataset_clips().values()])}
    read = transcript_reader(agent)
    return [read(calls[str(trial.clip_id)], answer) for trial, answer in run.trial_answers()]


def transcript_reader(agent: Agent) -> Callable[[Sequence[Clip], Answer | None], Transcript]:
    """Make the function that reads one call's answer, and checks it against the tools' schemas."""
    validators = {tool.name: tool.validator() for tool in agent.tools}

    def read(lines: Sequence[Clip], answer: Answer | None) -> Transcript:
        steps = answer.steps or () if answer else ()
        actions = [_action(s.turn, call, validators) for s in steps for call in s.tool_calls]
        return Transcript(lines, answer, actions)

    return read


def expected(clip: Clip) -> dict[str, dict[str, Any]]:
    """Return the arguments that each tool should get after this line."""
    tools: dict[str, dict[str, Any]] = json.loads(clip.item.fields.get("expect", "{}"))
    return tools


def plain_values(data: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each string, number and flag with its path. A list's elements share its path."""
    if isinstance(data, dict) and depth < _DEEPEST:
        for name, inner in data.items():
            yield from plain_values(inner, f"{path}.{name}" if path else name, depth + 1)
    elif isinstance(data, list) and depth < _DEEPEST:
        for inner in data:
            yield from plain_values(inner, path, depth + 1)
    elif data is not None:
        is_plain = isinstance(data, str | int | float) and not _is_unbounded(data)
        yield path, data if is_plain else str(data)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_unbounded(value: object) -> bool:
    """Python reads NaN, 1e999 and integers of any length from JSON."""
    return isinstance(value, int | float) and not abs(value) < math.ldexp(1, 1000)


def _action(turn: int, call: ToolCall, validators: Mapping[str, Validator]) -> Action:
    arguments, validator = parsed_arguments(call), validators.get(call.name)
    if arguments is None:
        return Action(turn, call.name, (), False)
    is_valid = bool(validator and validator.is_valid(arguments))
    return Action(turn, call.name, [*plain_values(arguments)], is_valid)
