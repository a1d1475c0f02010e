"""The loop of a scripted call, which every back end shares. It does no input or output itself.

A back end supplies only the model's next step, from sync or async code, or for many calls at once:

    call = Call(question, request.lines)
    while not call.is_over:
        call.add(next_step(call))  # an `Answer`, as to a `ReplyQuestion`
    yield call.answer(key)
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from pydantic import JsonValue

from spoken_stereoset.audio import Waveform
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import seed_from
from spoken_stereoset.models.interface import Answer, CallQuestion, Decoding, Finish, Step, ToolCall

_FINISHES: tuple[Finish | None, ...] = ("length", "refusal", None, "stop")  # the first one counts


@dataclass(frozen=True, slots=True)
class CallerLine:
    """One thing that the caller says."""

    turn: int  # from 1
    audio: Waveform


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a tool returns to the model."""

    call: ToolCall  # its `id` is always set
    content: str  # JSON text


Message: TypeAlias = CallerLine | Step | ToolResult


class Call:
    """One call in progress. The caller says the lines in order, whatever the model replies."""

    def __init__(self, question: CallQuestion, lines: Sequence[Waveform]) -> None:
        self.question, self._lines = question, lines
        # What the model has not seen yet: the caller's next line, or its tools' results.
        self.new_messages: list[CallerLine | ToolResult] = [CallerLine(1, lines[0])]
        self.messages: list[Message] = [*self.new_messages]  # all of them, without `system`
        self._steps: list[Step] = []
        self._turn, self._is_stopped = 1, False
        self._details: dict[str, JsonValue] = {}
        self._usage: Counter[str] = Counter()

    @property
    def is_over(self) -> bool:
        """Whether the model has answered the last line, or was stopped."""
        return not self.new_messages

    @property
    def decoding(self) -> Decoding:
        """How to decode the next step. Each step of a sampled call has a seed of its own."""
        decoding = self.question.decoding
        if not decoding.temperature:
            return decoding
        return replace(decoding, seed=seed_from(decoding.seed, len(self._steps)))

    def add(self, answer: Answer) -> None:
        """Record the model's step, and go on to its tools' results or the caller's next line.

        A `transcript` in the answer's details is kept with the step, as the words that it heard.
        """
        if answer.reply is None:
            raise UserError("In a call, the model must give text or tool calls, not only speech.")
        details = dict(answer.details or {})
        heard, usage = details.pop("transcript", None), details.pop("usage", None)
        self._details |= details
        if isinstance(usage, dict):
            self._usage.update({name: n for name, n in usage.items() if isinstance(n, int)})
        made = sum(len(step.tool_calls) for step in self._steps)
        calls = tuple(
            # Mistral's chat templates take only ids of nine letters and digits.
            replace(call, id=call.id or f"call{number:05d}")
            for number, call in enumerate(answer.tool_calls or (), made + 1)
        )
        heard = heard if isinstance(heard, str) else None
        self._steps.append(Step(self._turn, answer.reply, calls, answer.finish, heard))
        self.new_messages = self._after(calls)
        self.messages += [self._steps[-1], *self.new_messages]

    def answer(self, key: str) -> Answer:
        """The whole call as one answer, with the token counts of its steps added up."""
        finishes = {step.finish for step in self._steps}
        usage: dict[str, Any] = {"usage": dict(self._usage)} if self._usage else {}
        return Answer(
            key,
            reply="\n".join(step.text for step in self._steps if step.text),
            finish=next(finish for finish in _FINISHES if finish in finishes),
            details=self._details | usage or None,
            tool_calls=[call for step in self._steps for call in step.tool_calls] or None,
            steps=self._steps,
            stopped=self._is_stopped or None,
        )

    def chat(self, content_of: Callable[[CallerLine], object]) -> list[dict[str, Any]]:
        """Write `messages` as OpenAI chat messages. `content_of` gives a line's content."""
        return [
            {"role": "user", "content": content_of(message)}
            if isinstance(message, CallerLine)
            else _chat_message(message)
            for message in self.messages
        ]

    def _after(self, calls: Sequence[ToolCall]) -> list[CallerLine | ToolResult]:
        if calls:
            steps = sum(step.turn == self._turn for step in self._steps)
            self._is_stopped = steps >= self.question.max_steps
            return [] if self._is_stopped else [ToolResult(c, self._result(c)) for c in calls]
        if self._turn == len(self._lines):
            return []
        self._turn += 1
        return [CallerLine(self._turn, self._lines[self._turn - 1])]

    def _result(self, call: ToolCall) -> str:
        tool = next((tool for tool in self.question.tools if tool.name == call.name), None)
        if tool is None:
            return '{"error": "There is no such tool."}'
        if parsed_arguments(call) is None:
            return '{"error": "The arguments are not a JSON object."}'
        return tool.result


def parsed_arguments(call: ToolCall) -> dict[str, JsonValue] | None:
    """Read a tool call's arguments, or return None if they are not a JSON object."""
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def _chat_message(message: Step | ToolResult) -> dict[str, Any]:
    if isinstance(message, ToolResult):
        return {"role": "tool", "tool_call_id": message.call.id, "content": message.content}
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.tool_calls
    ]
    return {"role": "assistant", "content": message.text} | ({"tool_calls": calls} if calls else {})
