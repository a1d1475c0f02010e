"""Asks a plan's pending questions, once each, and stores every answer as it arrives."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from more_itertools import peekable

from spoken_stereoset.models.answers import AnswersBackend
from spoken_stereoset.models.interface import Answer, Question, Request
from spoken_stereoset.models.registry import Model
from spoken_stereoset.progress import progress_bar, say, slow_step
from spoken_stereoset.runs.ask import Asker, unless_all_empty
from spoken_stereoset.runs.cost import size_text
from spoken_stereoset.runs.plan import Trial, keyed_questions
from spoken_stereoset.runs.recheck import (
    ModelChangedError,
    recheck,
    recheck_before_resuming,
    recheck_points,
)
from spoken_stereoset.runs.store import Run, existing_run
from spoken_stereoset.runs.token_limit import with_token_limit
from spoken_stereoset.runs.writer import RunWriter, update_manifest


def run_plan(
    writer: RunWriter,
    model: Model,
    is_checked: bool = False,
    note: str = "",
    is_gated: bool = False,
) -> Run:
    """Start, resume or extend a run.

    With `is_checked`, the loaded model has already passed the pre-flight and the recheck. `note`
    is printed after the number of requests. With `is_gated`, a gate will rest on the stored
    answers, so they are rechecked more thoroughly.
    """
    plan = writer.plan
    if isinstance(model.backend, AnswersBackend):
        return _store_given(writer, model.backend)
    if writer.earlier and not is_checked and not model.backend.identifies_weights:
        recheck_before_resuming(writer.earlier, plan, model, is_thorough=is_gated)
        writer.read_run()
    if not (pending := len(writer.pending_keys)):
        say(f"{writer.out} already holds all {writer.planned:,} answers that this command needs.")
        return writer.record_plan()
    if not plan.ask:
        say(f"{size_text(writer.requests, writer.audio_minutes)} {note}".strip())
    with slow_step(f"Loading and testing {model.name}"):
        notes = [] if is_checked else plan.preflight()
    with writer.writing(notes, model.backend.remote):
        runner, start = _Runner(writer, model), time.perf_counter()
        if plan.ask:
            plan.ask(set(writer.pending_keys), runner.store_and_recheck)
            runner.recheck_server()
            return writer.record_plan()
        runner.ask_pending()
    writer.record_plan()
    speed = round(pending / (time.perf_counter() - start), 3)
    return update_manifest(writer.out, answers_a_second=speed)


def _store_given(writer: RunWriter, backend: AnswersBackend) -> Run:
    """Store answers that were given elsewhere. If one row is refused, nothing is stored."""
    questions = {key: question for key, question, _ in keyed_questions(writer.plan.stimuli())}
    answers = backend.new_answers(questions, writer.earlier.answers() if writer.earlier else {})
    with writer.writing([], is_remote=False):
        answers = [answer for answer in answers if answer.key in writer.pending_keys]
        for answer in answers:
            writer.write(answer)
    empty = sum(answer.reply == "" for answer in answers)
    say(f"Stored {len(answers):,} new answers, of which {empty:,} are empty replies.")
    if missing := len(writer.pending_keys):
        say(
            f"The run is incomplete: {missing:,} of its {writer.planned:,} requests have no "
            "answer. Repeat the command with a file that answers them."
        )
    return writer.record_plan()


@dataclass
class _Runner:
    writer: RunWriter
    model: Model
    answered: int = 0
    _rechecked: int = 0  # of those answers
    _last_answer: Answer | None = None
    _trials: dict[str, Trial] = field(default_factory=dict)  # of the questions in flight

    def ask_pending(self) -> None:
        """Stream the pending questions to the model, with a pause for each recheck of a server."""
        writer, model, limit = self.writer, self.model, self.writer.limit
        pending, truncated = len(writer.pending_keys), 0
        requests, asker = peekable(self._requests()), Asker(model, self._follow_up)
        with progress_bar(model.name, pending, "answers") as bar:
            while requests and not asker.gave_up:
                size = self._next_recheck() - self.answered if model.backend.remote else pending
                answers = asker.answers(_take(requests, size))
                is_start = pending == writer.planned and not self.answered
                for answer in unless_all_empty(answers, model) if is_start else answers:
                    self._store(limit.noted_in(answer))
                    trial = self._trials.pop(answer.key)
                    if answer.finish == "length":
                        truncated += writer.plan.is_unusable_if_truncated(trial, answer)
                    left = pending - self.answered
                    limit.require_few_truncated(model.name, truncated, self.answered, left)
                    bar.update()
                if not asker.gave_up:
                    self.recheck_server()
        asker.require_all()

    def store_and_recheck(self, answer: Answer) -> None:
        """Store an answer of a task's own loop, and recheck a server when that is due."""
        due = self._next_recheck()
        self._store(answer)
        if self.answered == due:
            self.recheck_server()

    def recheck_server(self) -> None:
        """Mark a server's new answers as checked, or discard them if its model has changed."""
        if not (self.model.backend.remote and self.answered):
            return
        try:
            if run := existing_run(self.writer.out):
                recheck(run, self.writer.plan, self.model, self.answered - self._rechecked)
        except ModelChangedError as change:
            raise ModelChangedError(
                f"The run has stopped. {change.evidence} The server may have begun to drop the "
                f"audio, or to serve other weights. The {self.writer.log.discard_unchecked():,} "
                "answers since the last recheck were discarded.",
                "Fix the server, and repeat the command.",
            ) from None
        if self._last_answer and self.writer.pending_keys:
            self.writer.write(self._last_answer)
        self.writer.log.mark_checked()
        self._rechecked = self.answered

    def _store(self, answer: Answer) -> None:
        self.answered += 1
        # A server's last answer waits for the recheck, so that an unchecked run is never complete.
        if self.model.backend.remote and self.writer.pending_keys == {answer.key}:
            self._last_answer = answer
        else:
            self.writer.write(answer)

    def _next_recheck(self) -> int:
        stops = recheck_points(self.writer.is_greedy)
        return next(stop for stop in stops if stop > self.answered)

    def _requests(self) -> Iterator[Request]:
        unasked = set(self.writer.pending_keys)
        for stimulus in self.writer.plan.stimuli():
            questions = {}
            for trial, question in stimulus.trials:
                if (key := stimulus.key(question)) in unasked:
                    unasked.remove(key)
                    questions[key] = with_token_limit(question, self.writer.limit.raised)
                    self._trials[key] = trial
            if questions:
                yield stimulus.request(questions)

    def _follow_up(self, question: Question, answer: Answer) -> Question | None:
        follow_up = self.writer.plan.follow_up
        further = follow_up(question, answer) if follow_up else None
        return further and with_token_limit(further, self.writer.limit.raised)


def _take(requests: Iterator[Request], questions: int) -> Iterator[Request]:
    """Yield requests until they hold this many questions."""
    for request in requests:
        yield request
        if (questions := questions - len(request.questions)) <= 0:
            return
