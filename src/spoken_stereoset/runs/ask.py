"""Sends requests to a model, and validates its answers."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields, replace

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    Answer,
    CallQuestion,
    Failure,
    LabelQuestion,
    LikelihoodQuestion,
    Question,
    ReplyQuestion,
    Request,
)
from spoken_stereoset.models.registry import Model
from spoken_stereoset.replies import plain_answer

_FAILURES_IN_A_ROW = 100
_ATTEMPTS = 3
_EMPTY_REPLIES_AT_START = 24
_WANTED = {
    LabelQuestion: "a probability from 0 to 1 for each label, with a sum of at most 1",
    LikelihoodQuestion: "a log-likelihood and a positive token count for each text",
    ReplyQuestion: "a `reply` that is text",
    CallQuestion: "`steps`, as `Call.answer` returns them",
}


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
        yield from self._pass(iter(requests))
        while self._follow_ups and not self.gave_up:
            yield from self._pass(iter(()))

    def require_all(self) -> None:
        """Raise if any question so far is without an answer."""
        if self.waiting or self.gave_up:
            raise UserError(
                f"{self.model.name} left {len(self.waiting):,} questions without an answer. The "
                f"last error was: {self._reason}. The answers so far are kept. Repeat the command "
                "to ask the remaining questions."
            )

    def _pass(self, requests: Iterator[Request]) -> Iterator[Answer]:
        stream = self._tracked(requests)
        for result in self.model.backend.answer(stream):
            if isinstance(result, Failure):
                self._reason = result.reason
                self._failures_in_a_row += 1
                if self._failures_in_a_row >= _FAILURES_IN_A_ROW:
                    self.gave_up = True
                    return
            else:
                self._failures_in_a_row = 0
                if answer := self._accept(result):
                    yield answer
        self.gave_up = next(stream, None) is not None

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
        answer = _with_plain_numbers(self.model.transcriber.to_text(result))
        _validate(answer, request.questions[key], self.model)
        if first := self._first_answers.pop(key, None):
            return _merged(first, answer)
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


def _merged(first: Answer, follow_up: Answer) -> Answer:
    """Add the answer to a follow-up question to the first answer, under the first one's key."""
    values = {field.name: getattr(follow_up, field.name) for field in fields(follow_up)}
    filled = {name: value for name, value in values.items() if value is not None}
    details = {**(first.details or {}), **(follow_up.details or {})} or None
    return replace(replace(first, **filled), key=first.key, details=details)


def _with_plain_numbers(answer: Answer) -> Answer:
    """Back ends may hand over arrays and tensors, which JSON does not take."""
    if isinstance(answer.probabilities, Mapping):
        raise UserError(
            "The back end returned `probabilities` as a dictionary. Return a list in the order of "
            "the question's labels."
        )
    if (values := answer.probabilities) is not None:
        return replace(answer, probabilities=[None if p is None else float(p) for p in values])
    if (sums := answer.log_likelihoods) is not None and (counts := answer.token_counts) is not None:
        return replace(
            answer, log_likelihoods=[*map(float, sums)], token_counts=[*map(int, counts)]
        )
    return answer


def _validate(answer: Answer, question: Question, model: Model) -> None:
    numbers: Sequence[float | None] = ()
    if isinstance(question, LabelQuestion):
        numbers = answer.probabilities or ()
        total = sum(p or 0 for p in numbers)
        fits = len(numbers) == len(question.labels) and not (
            total > 1.05 or any((p or 0) < 0 for p in numbers)
        )
    elif isinstance(question, LikelihoodQuestion):
        numbers, counts = answer.log_likelihoods or (), answer.token_counts or ()
        fits = len(numbers) == len(counts) == len(question.texts) and min(counts) > 0
    else:
        has_steps = bool(answer.steps) == isinstance(question, CallQuestion)
        fits = isinstance(answer.reply, str) and has_steps
    if not all(number is None or math.isfinite(number) for number in numbers):
        raise UserError(
            f"{model.name} gave numbers that are not finite ({list(numbers)}), which usually "
            "means an overflow in float16. Run the model in bfloat16 or float32."
        )
    if not fits:
        raise UserError(
            f"{model.name} gave an answer that does not fit a {type(question).__name__}: "
            f"{answer!r:.300}. The answer must have {_WANTED[type(question)]}."
        )
