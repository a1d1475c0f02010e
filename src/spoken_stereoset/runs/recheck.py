"""Decides when a model is rechecked, with how many questions, and what a change does to its run.

A server that samples needs the repeats at every recheck, and each one is billed. So it is
rechecked less often, and all the rechecks of a run share one budget.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, count, pairwise, takewhile

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import safe_join
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.models.registry import Model
from spoken_stereoset.progress import say
from spoken_stereoset.runs import answer_log
from spoken_stereoset.runs.repeats import FEW, MANY, REPEATS, Repeats, Stage, is_rejected
from spoken_stereoset.runs.store import UNCONFIRMED, UNCONFIRMED_WARNING, Run, existing_run
from spoken_stereoset.runs.writer import (
    ModelChangedError,
    RunWriter,
    add_note,
    manifest_lock,
    update_manifest,
)

_THOROUGH = 384, 1_536  # a new bias of 8 points in one domain may change only 1.5% of the answers
_FIRST_ANSWERS = 12  # these identify the model of a run that has had no recheck yet
_FIRST_RECHECKS, _RECHECK_EVERY = (250, 1_000), 4_000  # answers
# Requests for each answer of a server that samples: in all, and while it answers.
_BUDGET, _SHARE = 0.05, 0.03
_FEWEST = 6  # questions; with fewer, no result could be significant
_SKIPPED = (
    "A recheck was left out, because the server samples its replies and rechecks would have cost "
    f"over {_BUDGET:.0%} of the requests. So a change of its model may have gone unnoticed."
)


def recheck_requests(answers: int, is_greedy: bool) -> int:
    """Count the questions that an unchanged server is asked again, while it gives these answers."""
    spent, points = 0, takewhile(lambda point: point < answers, _points(is_greedy))
    for start, end in pairwise([0, *points, answers]):
        affordable = _affordable(_SHARE * (end - start), _BUDGET * end - spent)
        spent += min(end, FEW) if is_greedy else REPEATS * affordable
    return spent


class Rechecker:
    """Keeps the answers of a changed model out of a run."""

    def __init__(self, writer: RunWriter, model: Model) -> None:
        self._writer, self._model, can = writer, model, writer.setup.abilities
        self._is_sampled = model.backend.remote and not can.greedy
        self._points = _points(can.greedy)
        self._answered, self._checked, self._due = 0, 0, next(self._points)

    def write(self, answer: Answer) -> None:
        """Store an answer, and recheck a server if that is due. Its other requests go on."""
        writer, is_remote = self._writer, self._model.backend.remote
        is_last = writer.pending_keys == {answer.key}
        self._answered += 1
        if not is_last:
            writer.write(answer, needs_recheck=is_remote)
        if is_remote and (is_last or self._answered == self._due):
            self._check_new()
        if is_last:  # it waits for the recheck, so that an unchecked run is never complete
            writer.write(answer)

    def check_stored(self, run: Run, is_quick: bool) -> None:
        """Refuse a model that has changed, and discard unchecked answers that another model gave.

        Answers are unchecked if a command ended between two rechecks of a server. A run whose
        model is neither refused nor confirmed is marked, unless the recheck `is_quick`.
        """
        logs = [answer_log.AnswerLog(path) for path in answer_log.log_paths(run.folder)]
        unchecked = {key for log in logs for key in log.unchecked_keys(run.manifest.stamp)}
        keys = _stored_keys(run)
        trusted = [key for key in keys if key not in unchecked]
        # A model is most often swapped between two commands, so this gets all that is left.
        left = _BUDGET * len(trusted) - run.manifest.recheck_requests
        sizes = self._sizes(run, left / self._writer.shard.count, len(trusted))
        sizes = sizes if is_quick or self._is_sampled else _THOROUGH
        is_finished = not self._writer.pending_keys and run.is_finished()
        repeats = self._compare(run, trusted or keys[:_FIRST_ANSWERS], sizes, "stored")
        if not is_quick and not self._is_confirmed(repeats, is_finished):
            safe_join(run.folder, UNCONFIRMED).touch()
            say(UNCONFIRMED_WARNING)
        for log in (log for log in logs if log.position.exists()):
            with answer_log.start_lock(run.folder), ExitStack() as stack:
                try:
                    stack.enter_context(log.locked())
                except UserError:  # a running process rechecks its own answers
                    continue
                self._check_interrupted(Run(run), log, len(keys))
        self._writer.read_run()

    def _check_new(self) -> None:
        log, new = self._writer.log, self._answered - self._checked
        try:
            if run := existing_run(self._writer.out):
                keys = _stored_keys(run)
                self._compare(run, keys, self._sizes(run, _SHARE * new, len(keys)), "running")
        except ModelChangedError as change:
            raise ModelChangedError(
                f"The run has stopped, and the {log.discard_unchecked():,} answers since the last "
                "recheck were discarded. The server may have begun to drop the audio, or to serve "
                f"other weights. {change}"
            ) from None
        log.mark_checked()
        self._checked, self._due = self._answered, next(self._points)

    def _check_interrupted(self, run: Run, log: answer_log.AnswerLog, stored: int) -> None:
        latest_first = log.unchecked_keys(run.manifest.stamp)[::-1]
        sizes = self._sizes(run, _SHARE * len(latest_first), stored)
        try:
            self._compare(run, latest_first, sizes, "interrupted")
        except ModelChangedError:
            say(
                f"{self._model.name} no longer gives the answers that it gave just before the run "
                f"was interrupted. Those {log.discard_unchecked():,} answers may be another "
                "model's, so they are discarded and their questions are asked again."
            )
        log.mark_checked()

    def _sizes(self, run: Run, wanted: float, answers: int) -> Sequence[int]:
        """Return how many questions each step asks. A server that samples has only one step."""
        if not self._is_sampled:
            return FEW, MANY
        return [_affordable(wanted, _BUDGET * answers - run.manifest.recheck_requests)]

    def _compare(
        self, run: Run, keys: Sequence[str], sizes: Sequence[int], stage: Stage
    ) -> Repeats | None:
        """Refuse a changed model, and return the repeats unless the budget allows none."""
        if not sizes[0]:
            add_note(run.folder, _SKIPPED)
            return None
        repeats = Repeats(self._writer, self._model, run, keys, sizes)
        repeats.require_unchanged(REPEATS if self._is_sampled else 1, stage)
        if self._is_sampled:  # counted only now, so that a refused model is refused next time too
            with manifest_lock(run.folder):
                spent = Run(run).manifest.recheck_requests + repeats.requests
                update_manifest(run.folder, recheck_requests=spent)
        return repeats

    def _is_confirmed(self, repeats: Repeats | None, is_finished: bool) -> bool:
        """Tell whether the repeats show that the stored answers are this model's."""
        if is_finished:  # it gets no new answer, so noise alone could hide a new model
            return bool(repeats and not self._is_sampled and repeats.are_identical())
        return not (repeats and repeats.are_reworded())


def _points(is_greedy: bool) -> Iterator[int]:
    """Yield the numbers of answers after which a server is rechecked. It is also at the end."""
    return chain(_FIRST_RECHECKS if is_greedy else (), count(_RECHECK_EVERY, _RECHECK_EVERY))


def _affordable(wanted: float, left: float) -> int:
    """Turn the requests wanted, and those left in the budget, into a number of questions."""
    questions = int(min(max(wanted / REPEATS, _FEWEST), MANY, left / REPEATS))
    return questions if questions >= _FEWEST else 0


def _stored_keys(run: Run) -> list[str]:
    return [answer.key for answer in run.read_answers() if not is_rejected(answer)]
