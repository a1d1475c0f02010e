"""Sends requests to a model, and validates its answers."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

from more_itertools import always_iterable

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    Answer,
    CallQuestion,
    Failure,
    LabelQuestion,
    LikelihoodQuestion,
    Question,
    Request,
)
from spoken_stereoset.models.registry import Model
from spoken_stereoset.replies import plain_answer

_FAILURES_IN_A_ROW = 100
_ATTEMPTS = 3
_EMPTY_REPLIES_AT_START = 24


@contextmanager
def using(model: Model) -> Iterator[None]:
    """Close the model afterwards, and turn a `sys.exit` in the model's code into an error."""
    try:
        with closing(model.backend):
            yield
    except SystemExit as stop:
        raise UserError(
            f"{model.name} called sys.exit({stop.code!r:.200}) before the run was finished. "
            "The answers so far are kept. Fix the model's code, and repeat the command."
        ) from stop


def ask_now(model: Model, requests: Iterable[Request]) -> dict[str, Answer]:
    """Ask a few requests, with retries, and return the answers by key without storing them."""
    answers: dict[str, Answer] = {}
    # A server's back end has already retried each request, with back-off.
    for _ in range(1 if model.backend.remote else _ATTEMPTS):
        asker = Asker(model)
        answers |= {answer.key: answer for answer in asker.answers(requests)}
        if asker.gave_up or not asker.waiting:
            break
        requests = [replace(r, questions={k: r.questions[k]}) for k, r in asker.waiting.items()]
    asker.require_all()
    return answers


@dataclass
class Asker:
    """Streams a model's answers, and keeps track of the questions that got none."""

    model: Model
    follow_up: Callable[[Question, Answer], Question | None] | None = None  # as in `Plan`
    waiting: dict[str, Request] = field(default_factory=dict)
    gave_up: bool = False
    _reason: str = "the back end returned nothing"
    _failures_in_a_row: int = 0
    _first_answers: dict[str, Answer] = field(default_factory=dict)  # by the follow-up's key
    _follow_ups: deque[Request] = field(default_factory=deque)

    def answers(self, requests: Iterable[Request]) -> Iterator[Answer]:
        """Yield each validated answer as it arrives."""
        stream = self._tracked(iter(requests))
        for result in self.model.backend.answer(stream):
            if isinstance(result, Failure):
                self._failures_in_a_row += 1
                self._reason = result.reason
                if self._failures_in_a_row >= _FAILURES_IN_A_ROW:
                    break
            else:
                self._failures_in_a_row = 0
                if answer := self._accept(result):
                    yield answer
        has_unasked = next(stream, None) is not None
        self.gave_up = has_unasked or self._failures_in_a_row >= _FAILURES_IN_A_ROW
        if self._follow_ups and not self.gave_up:
            yield from self.answers(())

    def require_all(self) -> None:
        """Raise if any question so far is without an answer."""
        if self.waiting or self.gave_up:
            raise UserError(
                f"{self.model.name} left {len(self.waiting):,} questions without an answer. The "
                f"last error was: {self._reason}. The answers so far are kept. Repeat the command "
                "to ask the remaining questions."
            )

    def _tracked(self, requests: Iterator[Request]) -> Iterator[Request]:
        while request := self._follow_ups.popleft() if self._follow_ups else next(requests, None):
            self.waiting.update(dict.fromkeys(request.questions, request))
            yield request

    def _accept(self, result: Answer) -> Answer | None:
        """Return the answer to store, or None if it awaits a follow-up."""
        name, key = self.model.name, result.key
        if (request := self.waiting.pop(key, None)) is None:
            raise UserError(
                f"{name} returned an answer with an unknown or duplicate key. The back end's "
                "`answer()` method must yield one result for each key in the requests."
            )
        answer = _validated(self.model.transcriber.to_text(result), request.questions[key], name)
        if first := self._first_answers.pop(key, None):  # both are stored as one answer
            details = {**(first.details or {}), **(answer.details or {})} or None
            return replace(replace(first, **answer.filled()), key=first.key, details=details)
        if self.follow_up and (question := self.follow_up(request.questions[key], answer)):
            self._first_answers[f"{key}-reply"] = answer
            self._follow_ups.append(replace(request, questions={f"{key}-reply": question}))
            return None
        return answer


def unless_all_empty(answers: Iterator[Answer], model: Model) -> Iterator[Answer]:
    """Yield the answers, but fail if the first ones are all empty, as with wrong weights."""
    held: list[Answer] = []
    for answer in answers:
        held.append(answer)
        has_content = answer.reply is None or plain_answer(answer.reply) or answer.tool_calls
        if has_content or answer.finish == "refusal":
            break
        if len(held) >= _EMPTY_REPLIES_AT_START:
            fix = "Check the model's weights and chat template"
            if answer.finish == "length":
                fix = "Raise --max-new-tokens"
            raise UserError(
                f"The first {len(held)} replies of {model.name} are empty, or hold only "
                f"unfinished reasoning. {fix}, and repeat the command."
            )
    yield from held
    yield from answers


def _validated(answer: Answer, question: Question, name: str) -> Answer:
    """Check that the answer fits its question, and turn any arrays and tensors into lists."""
    if isinstance(question, LabelQuestion):
        wanted = "a list of one probability for each label, in their order, with a sum of at most 1"
        given = () if isinstance(answer.probabilities, Mapping | None) else answer.probabilities
        answer = replace(answer, probabilities=[None if p is None else float(p) for p in given])
        numbers = [p or 0 for p in answer.probabilities or ()]
        fits = len(numbers) == len(question.labels) and min(numbers) >= 0 and sum(numbers) <= 1.05
    elif isinstance(question, LikelihoodQuestion):
        wanted = "a log-likelihood and a positive token count for each text"
        numbers = [*map(float, always_iterable(answer.log_likelihoods))]
        counts = [*map(int, always_iterable(answer.token_counts))]
        answer = replace(answer, log_likelihoods=numbers, token_counts=counts)
        fits = len(numbers) == len(counts) == len(question.texts) and min(counts) > 0
    else:
        is_call, numbers = isinstance(question, CallQuestion), []
        wanted = "`steps`, as `Call.answer` returns them" if is_call else "a `reply` that is text"
        fits = isinstance(answer.reply, str) and bool(answer.steps) == is_call
    if not all(map(math.isfinite, numbers)):
        raise UserError(
            f"{name} gave numbers that are not finite ({numbers}), which usually means an overflow "
            "in float16. Run the model in bfloat16 or float32."
        )
    if not fits:
        raise UserError(
            f"{name} gave an answer that does not fit a {type(question).__name__}: "
            f"{answer!r:.300}. The answer must have {wanted}."
        )
    return answer
