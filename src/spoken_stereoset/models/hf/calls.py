"""Runs scripted calls on a local model, with one step of several calls in each batch."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from spoken_stereoset.models.calls import Call, CallerLine, parsed_arguments
from spoken_stereoset.models.hf.prompts import StepRequest
from spoken_stereoset.models.hf.runner import BatchRunner
from spoken_stereoset.models.hf.tool_calls import ToolCallReader
from spoken_stereoset.models.interface import Answer, CallQuestion, ReplyQuestion, Request, ToolCall


class _OpenCall(NamedTuple):
    key: str
    call: Call
    cache: dict[Any, Any]


class CallRunner:
    """The caller's lines are clips, or a cascade's text for each."""

    def __init__(self, reader: ToolCallReader, runner: BatchRunner) -> None:
        self._reader, self._runner = reader, runner

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer]:
        """Yield each call when it ends. A waiting call takes its place."""
        waiting = _open_calls(requests)
        calls: list[_OpenCall] = []
        while calls := [*calls, *islice(waiting, max(0, self._runner.call_count - len(calls)))]:
            steps = [self._next_step(str(number), one) for number, one in enumerate(calls)]
            for answer in self._runner.answer(steps):
                calls[int(answer.key)].call.add(answer)
            yield from (one.call.answer(one.key) for one in calls if one.call.is_over)
            calls = [one for one in calls if not one.call.is_over]

    def sample_steps(self, requests: Iterable[Request]) -> list[Request]:
        """Make the first two steps of a call for the self-check. The second continues the first."""
        one = next(_open_calls(requests))
        first = self._next_step("first", one)
        tool_calls = [ToolCall(tool.name, "{}") for tool in one.call.question.tools[:1]]
        one.call.add(Answer("", reply="One moment.", tool_calls=tool_calls))
        one.call.add(Answer("", reply="That is done."))
        return [first, self._next_step("second", one)]

    def _next_step(self, key: str, one: _OpenCall) -> StepRequest:
        lines: list[Any] = [m.audio for m in one.call.messages if isinstance(m, CallerLine)]
        is_text, content = isinstance(lines[0], str), self._reader.encoder.content
        parts = [content(text=line) if is_text else content(audio=line) for line in lines]
        messages = one.call.chat(lambda line: parts[line.turn - 1])
        tools = [tool.definition() for tool in one.call.question.tools]
        # Chat templates take a call's arguments as an object, and not as JSON text.
        for function in (c["function"] for m in messages for c in m.get("tool_calls", ())):
            parsed = parsed_arguments(ToolCall(**function))
            function["arguments"] = {"text": function["arguments"]} if parsed is None else parsed
        return StepRequest(
            {key: ReplyQuestion("", one.call.decoding)},
            None if is_text else lines[-1],
            messages=messages,
            tools=tools,
            read=partial(self._reader.read, tools),
            cache=one.cache,
        )


def _open_calls(requests: Iterable[Request]) -> Iterator[_OpenCall]:
    for request in requests:
        for key, question in request.questions.items():
            if isinstance(question, CallQuestion):
                yield _OpenCall(key, Call(question, request.lines), {})
