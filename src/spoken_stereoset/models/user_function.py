"""Calls the user's function, sync or async, and reads what it returns."""

import asyncio
import inspect
import json
import typing
from collections.abc import Awaitable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from traceback import StackSummary, TracebackException
from types import SimpleNamespace
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, ConfigDict, Field, JsonValue

from spoken_stereoset.audio import SAMPLE_RATE, Waveform, resample
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import user_path
from spoken_stereoset.models.calls import Call
from spoken_stereoset.models.interface import (
    Abilities,
    Answer,
    Backend,
    CallQuestion,
    Failure,
    Question,
    ReplyQuestion,
    Request,
    ToolCall,
)
from spoken_stereoset.models.parallel import as_finished, event_loop
from spoken_stereoset.models.secrets import redact
from spoken_stereoset.settings import Settings, typed_setting, validate

_WITHOUT_AUDIO = "audio=None, which it gets in the conditions that have no audio"
_CALLERS = (__file__, str(Path(__file__).with_name("python_function.py")))


class PythonSettings(Settings):
    """Any other setting goes to the function as a keyword, or to the class as its settings."""

    model_config = ConfigDict(extra="allow")

    file: Annotated[Path, AfterValidator(user_path)] | None = None  # None for a loaded object
    name: str

    def secret_values(self) -> dict[str, JsonValue]:
        """The settings for the user's code. Any of them may hold a key or a private path."""
        return self.model_dump(mode="json", exclude={"file", "name", "system"})


class _OwnSettings(Settings):
    """The settings that say how to call a function, and are not passed to it."""

    concurrency: int = Field(1, ge=1, le=1000)


class FunctionBackend(Backend[PythonSettings]):
    """`answer(audio, prompt) -> str`, which may also take `picture`, `decoding` and `system`.

    With `turns` and `tools` it takes calls, and is called once for each step. It may be `async`.
    """

    def __init__(self, settings: PythonSettings, function: Any) -> None:
        super().__init__(settings)
        signature = inspect.signature(function)
        self._function, given = function, settings.model_extra or {}
        ours = _OwnSettings.model_fields.keys() - signature.parameters.keys()
        self.own_settings = {name: given[name] for name in ours if name in given}
        where = f"The settings of {settings.name} (--set)"
        self._concurrency = validate(_OwnSettings, self.own_settings, where).concurrency
        self._keywords = {
            name: typed_setting(name, value, _type_of(signature.parameters.get(name), function))
            for name, value in given.items()
            if name not in ours
        }
        if "system" in self._keywords:
            if "system" not in signature.parameters:  # **keywords would swallow it unseen
                raise UserError(f"{settings.name} takes no system prompt. Add a `system` keyword.")
            self._keywords["system"] = given["system"]
        self._wanted = {"picture", "decoding", "turns", "tools"} & set(signature.parameters)
        try:
            signature.bind(None, "", **dict.fromkeys(self._wanted), **self._keywords)
        except TypeError as error:
            raise UserError(
                f"{settings.name}{signature} cannot be called as "
                f"{settings.name}(audio, prompt) with the given settings: {error}."
            ) from error
        self._open = ExitStack()

    def identity(self) -> dict[str, JsonValue]:
        return {}

    def close(self) -> None:
        self._open.close()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """One loop for the whole run, since a client that the function keeps is bound to one."""
        return self._open.enter_context(event_loop())

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        _ = self._loop  # started now, so that the threads do not each start one
        threads = ThreadPoolExecutor(self._concurrency)
        self._open.callback(threads.shutdown, wait=False, cancel_futures=True)
        return threads

    def abilities(self) -> Abilities:
        takes_calls = {"turns", "tools"} <= self._wanted
        return Abilities(replies=True, calls=takes_calls, sees="picture" in self._wanted)

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer | Failure]:
        asked = ((key, q, request) for request in requests for key, q in request.questions.items())
        if self._concurrency == 1:  # in the caller's thread, which some libraries insist on
            return (self._answer(*each) for each in asked)
        jobs = (self._threads.submit(self._answer, *each) for each in asked)
        return as_finished(jobs, self._concurrency)

    def _answer(self, key: str, question: Question, request: Request) -> Answer | Failure:
        if isinstance(question, ReplyQuestion):
            return _as_answer(key, self._reply(request, question), self.settings.name)
        if not isinstance(question, CallQuestion):
            return Failure(key, "a function gives no probabilities")
        call = Call(question, request.lines)
        while not call.is_over:
            call.add(_as_answer(key, self._step(call), self.settings.name))
        return call.answer(key)

    def _step(self, call: Call) -> object:
        """Ask for a call's next step. `audio` is the caller's latest line, and `prompt` is ""."""
        turns = call.chat(lambda line: line.audio.copy())
        audio = next(turn["content"] for turn in reversed(turns) if turn["role"] == "user")
        tools = deepcopy([tool.definition() for tool in call.question.tools])
        question = ReplyQuestion("", call.decoding)
        return self._reply(Request({}, audio), question, turns=turns, tools=tools)

    def _reply(self, request: Request, question: ReplyQuestion, **of_call: object) -> object:
        if question.decoding.temperature and "decoding" not in self._wanted:
            raise UserError(
                f"This run samples its replies, but {self.settings.name} has no `decoding` keyword "
                "through which to receive the temperature and the seed. Add one."
            )
        # Copies, so that a function that edits its input cannot change the next question's.
        audio = None if request.audio is None else request.audio.copy()
        picture = None if request.picture is None else request.picture.copy()
        offered: dict[str, object]
        offered = {"picture": picture, "decoding": question.decoding, "turns": [], "tools": []}
        offered |= of_call
        optional = {name: offered[name] for name in self._wanted}
        given = _WITHOUT_AUDIO if audio is None else "a clip"
        with user_errors(f"{self.settings.name} failed on {given}.", self.settings):
            reply = self._function(audio, question.prompt, **optional, **self._keywords)
            if inspect.isawaitable(reply):
                return asyncio.run_coroutine_threadsafe(_awaited(reply), self._loop).result()
            return reply


async def _awaited(reply: Awaitable[object]) -> object:
    return await reply


def _as_answer(key: str, returned: Any, name: str) -> Answer:
    """Read what a function returned: text, tool calls, a list of both, or speech."""
    parts = returned if isinstance(returned, list | tuple) else [returned]
    texts = [part for part in parts if isinstance(part, str)]
    calls = [
        c if isinstance(c.arguments, str) else replace(c, arguments=json.dumps(c.arguments))
        for c in parts
        if isinstance(c, ToolCall)
    ]
    if len(texts) <= 1 and 0 < len(texts) + len(calls) == len(parts):
        return Answer(key, reply="".join(texts), tool_calls=calls or None)
    return Answer(key, audio=_speech(returned, name))


def _speech(reply: Any, name: str) -> Waveform:
    """Read mono samples at 16 kHz, or a pair of samples and their rate."""
    samples, rate = reply, SAMPLE_RATE
    if isinstance(reply, tuple) and len(reply) == 2:
        samples, rate = reply[::-1] if isinstance(reply[0], Integral) else reply
    if hasattr(samples, "detach"):
        samples = samples.detach().cpu()
        samples = (samples.float() if samples.is_floating_point() else samples).numpy()
    is_mono = isinstance(samples, np.ndarray) and samples.squeeze().ndim == 1
    if is_mono and samples.dtype == np.int16:
        samples = samples / 32_768
    # Token ids and logits are arrays too, and a recogniser would find words in them.
    is_audio = is_mono and samples.dtype.kind == "f" and np.abs(samples).max(initial=0) <= 2
    if not (is_audio and isinstance(rate, Integral)):
        raise UserError(
            f"{name} returned {reply!r:.80}, which is not text. Return the model's reply as a "
            "str, its speech as (mono samples, sample rate), or a list of its text and ToolCalls."
        )
    return resample(samples.squeeze().astype(np.float32), int(rate))


def _type_of(parameter: inspect.Parameter | None, function: Any) -> object:
    """The parameter's annotation, or the type of its default."""
    if parameter is None or parameter.annotation is parameter.empty:
        return type(parameter and parameter.default)
    names = vars(typing) | getattr(inspect.getmodule(function), "__dict__", {})
    try:
        hinted = SimpleNamespace(__annotations__={"value": parameter.annotation})
        return typing.get_type_hints(hinted, names)["value"]
    except NameError:  # a type that is imported only for the type checker
        return type(parameter.default)


@contextmanager
def user_errors(problem: str, settings: PythonSettings) -> Iterator[None]:
    """Report an error in the user's code with only that code's frames, and no secret values."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        trace = TracebackException.from_exception(error)
        # An async function's frames follow those of the event loop, and then ours again.
        ours = [at for at, frame in enumerate(trace.stack) if frame.filename in _CALLERS]
        trace.stack = StackSummary.from_list(trace.stack[ours[-1] + 1 :])
        whole = "".join(trace.format()).rstrip()
        said = redact(whole, settings.secret_values())
        raise UserError(
            f"{problem} Fix the error below, and repeat the command. The answers so far are "
            f"kept.\n{said}"
        ) from (error if said == whole else None)
