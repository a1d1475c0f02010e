"""Asks a plan's pending questions, once each, and stores every answer as it arrives."""

import time
from collections.abc import Iterator

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.answers import AnswersBackend
from spoken_stereoset.models.interface import Answer, Question, Request
from spoken_stereoset.models.registry import Model
from spoken_stereoset.progress import progress_bar, say, slow_step
from spoken_stereoset.runs.ask import Asker, unless_all_empty
from spoken_stereoset.runs.plan import Trial, keyed_questions
from spoken_stereoset.runs.recheck import Rechecker
from spoken_stereoset.runs.store import Run
from spoken_stereoset.runs.token_limit import with_token_limit
from spoken_stereoset.runs.writer import RunWriter, add_note, update_manifest


def run_plan(
    writer: RunWriter,
    model: Model,
    is_checked: bool = False,
    note: str = "",
    is_quick: bool = False,
) -> Run:
    """Start, resume or extend a run.

    With `is_checked`, the loaded model has already passed the pre-flight and the recheck. `note`
    is printed after the number of requests. `is_quick` shortens the recheck of stored answers.
    """
    if isinstance(model.backend, AnswersBackend):
        return _store_given(writer, model.backend)
    plan, rechecker = writer.plan, Rechecker(writer, model)
    if writer.earlier and not is_checked and not model.backend.identifies_weights:
        rechecker.check_stored(writer.earlier, is_quick)
    if not (pending := len(writer.pending_keys)):
        say(f"{writer.out} already holds all {writer.planned:,} answers that this command needs.")
        return writer.record_plan()
    if not plan.ask:
        say(f"{size_text(writer.requests, writer.audio_minutes)} {note}".strip())
    with slow_step(f"Loading and testing {model.name}"):
        notes = [] if is_checked else plan.preflight()
    with writer.writing(notes):
        start = time.perf_counter()
        if plan.ask:
            plan.ask(set(writer.pending_keys), rechecker.write)
        else:
            _ask_pending(writer, model, rechecker)
    writer.record_plan()
    speed = round(pending / (time.perf_counter() - start), 3)
    return update_manifest(writer.out, answers_a_second=speed)


def size_text(requests: int, audio_minutes: float) -> str:
    """Say in one sentence how much a run asks."""
    audio = f", with {audio_minutes:,.1f} minutes of audio" if audio_minutes else ""
    return f"{requests:,} requests{audio}."


def _ask_pending(writer: RunWriter, model: Model, rechecker: Rechecker) -> None:
    plan, limit, pending = writer.plan, writer.limit, len(writer.pending_keys)
    in_flight: dict[str, Trial] = {}

    def follow_up(question: Question, answer: Answer) -> Question | None:
        further = plan.follow_up(question, answer) if plan.follow_up else None
        return further and with_token_limit(further, limit.raised)

    asker, truncated = Asker(model, follow_up), 0
    answers = asker.answers(_requests(writer, in_flight))
    answers = unless_all_empty(answers, model) if pending == writer.planned else answers
    with progress_bar(model.name, pending, "answers") as bar:
        for answered, answer in enumerate(answers, 1):
            rechecker.write(limit.noted_in(answer))
            trial = in_flight.pop(answer.key)
            truncated += answer.finish == "length" and plan.is_unusable_if_truncated(trial, answer)
            limit.require_few_truncated(model.name, truncated, answered, pending - answered)
            bar.update()
    asker.require_all()


def _requests(writer: RunWriter, in_flight: dict[str, Trial]) -> Iterator[Request]:
    """Yield the pending questions, and note the trial of each in `in_flight`."""
    for stimulus in writer.plan.stimuli():
        questions = {}
        for trial, question in stimulus.trials:
            if (key := stimulus.key(question)) in writer.pending_keys and key not in in_flight:
                questions[key] = with_token_limit(question, writer.limit.raised)
                in_flight[key] = trial
        if questions:
            yield stimulus.request(questions)


def _store_given(writer: RunWriter, backend: AnswersBackend) -> Run:
    """Store answers that were given elsewhere. If one row is refused, nothing is stored."""
    questions = {key: question for key, question, _ in keyed_questions(writer.plan.stimuli())}
    stored = writer.earlier.answers() if writer.earlier else {}
    setups = [writer.setup, *([writer.earlier.manifest.setup] if writer.earlier else [])]
    names = {setup.model_name for setup in setups}
    if len(names) > 1 and not any(name.startswith("answers:") for name in names):  # both by --name
        raise UserError(
            f"{writer.out} would mix the answers of {' and '.join(sorted(names))}. Give each model "
            "its own --out, or use the run's --name."
        )
    answers = backend.new_answers(questions, stored)
    with writer.writing([]):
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
    writer.record_plan()
    if stored and answers and not all(answer.details for answer in (*stored.values(), *answers)):
        add_note(writer.out, "The answers came in several files, which do not all name a model.")
    return Run(writer.out)
