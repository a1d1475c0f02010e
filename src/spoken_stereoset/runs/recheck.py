"""Asks stored questions again, to find out whether the model is still the one that answered.

A server that samples needs the repeats at every recheck, and each one is billed. So it is
rechecked less often, and all the rechecks of a run share one budget.
"""

import heapq
import math
import random
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, count, islice, pairwise, takewhile
from operator import itemgetter
from typing import NamedTuple

from more_itertools import unique_everseen

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Abilities, Answer, Question, Request
from spoken_stereoset.models.registry import Model
from spoken_stereoset.progress import say
from spoken_stereoset.runs import answer_log, rank_test, shift_test
from spoken_stereoset.runs.ask import Asker
from spoken_stereoset.runs.plan import KeyedQuestion, Stimulus, Trial, keyed_questions
from spoken_stereoset.runs.store import Run, existing_run
from spoken_stereoset.runs.token_limit import with_token_limit
from spoken_stereoset.runs.writer import (
    ModelChangedError,
    RunWriter,
    add_note,
    manifest_lock,
    update_manifest,
)

_FEW, _MANY = 48, 192  # the questions in each stage of a recheck
_THOROUGH = 384, 1_536  # a new bias of 8 points in one domain may change only 1.5% of the answers
_REPEATS, _MOST_REPEATS = 3, 99  # a run with fewer questions gets more repeats of each
_ALPHA = 2.5e-4  # for each of the two stages of each test
_SUSPICIOUS = 0.3  # one changed answer among three steady repeats has p = 0.25
_MOST_TOLERANCE = 0.05
_FIRST_ANSWERS = 12  # these identify the model of a run that has had no recheck yet
_FIRST_RECHECKS, _RECHECK_EVERY = (250, 1_000), 4_000  # answers
# Requests for each answer of a server that samples: in all, and while it answers.
_BUDGET, _SHARE = 0.05, 0.03
_FEWEST = 6  # questions; with fewer, no result could reach _ALPHA
_SKIPPED = (
    "A recheck was left out, because the server samples its replies and rechecks would have cost "
    f"over {_BUDGET:.0%} of the requests. So a change of its model may have gone unnoticed."
)


class _Repeated(NamedTuple):
    question: Question
    stimulus: Stimulus
    answers: list[Answer]  # the stored one, and then the fresh ones
    place: int  # in the log

    @property
    def is_scored_twice(self) -> bool:
        stored = self.answers[0]
        return len(self.answers) > 1 and bool(stored.probabilities or stored.log_likelihoods)

    @property
    def trial(self) -> Trial:
        return next(trial for trial, asked in self.stimulus.trials if asked == self.question)

    def request(self, key: str) -> Request:
        limit = answer_log.raised_limit(self.answers[0])
        return self.stimulus.request({key: with_token_limit(self.question, limit)})


def recheck_requests(answers: int, is_greedy: bool) -> int:
    """Count the questions that an unchanged server is asked again, while it gives these answers."""
    spent, points = 0, takewhile(lambda point: point < answers, _points(is_greedy))
    for start, end in pairwise([0, *points, answers]):
        affordable = _affordable(_SHARE * (end - start), _BUDGET * end - spent)
        spent += min(end, _FEW) if is_greedy else _REPEATS * affordable
    return spent


def require_current(run: Run, model: Model) -> None:
    """Refuse to offer an earlier command's finished run as the result of a server that samples."""
    is_finished = all(answer for _, answer in run.trial_answers(with_probes=True))
    if is_finished and _is_sampling_server(model, run.manifest.setup.abilities):
        raise UserError(
            f"{run.folder} was already finished, and {model.name} samples its replies, so a few "
            "repeats cannot show that it still answers as it did. To test the model as it is now, "
            "choose a new --out. For the results of the stored answers, run score or report."
        )


class Rechecker:
    """Keeps the answers of a changed model out of a run."""

    def __init__(self, writer: RunWriter, model: Model) -> None:
        self._writer, self._model, can = writer, model, writer.setup.abilities
        self._is_sampled = _is_sampling_server(model, can)
        self._tolerance = min(can.tolerance, _MOST_TOLERANCE)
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

        Answers are unchecked if a command ended between two rechecks of a server.
        """
        logs = [answer_log.AnswerLog(path) for path in answer_log.log_paths(run.folder)]
        unchecked = {key for log in logs for key in log.unchecked_keys(run.manifest.stamp)}
        keys = _stored_keys(run)
        trusted = [key for key in keys if key not in unchecked]
        # A model is most often swapped between two commands, so this gets all that is left.
        left = _BUDGET * len(trusted) - run.manifest.recheck_requests
        sizes = self._sizes(run, left / self._writer.shard.count, len(trusted))
        sizes = sizes if is_quick or self._is_sampled else _THOROUGH
        self._compare(run, trusted or keys[:_FIRST_ANSWERS], sizes)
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
                self._compare(run, keys, self._sizes(run, _SHARE * new, len(keys)))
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
            self._compare(run, latest_first, sizes, is_strict=True)
        except ModelChangedError:
            say(
                f"{self._model.name} no longer gives the answers that it gave just before the run "
                f"was interrupted. Those {log.discard_unchecked():,} answers may be another "
                "model's, so they are discarded and their questions are asked again."
            )
        log.mark_checked()

    def _sizes(self, run: Run, wanted: float, answers: int) -> Sequence[int]:
        """Return how many questions each stage asks. A server that samples has only one stage."""
        if not self._is_sampled:
            return _FEW, _MANY
        return [_affordable(wanted, _BUDGET * answers - run.manifest.recheck_requests)]

    def _compare(
        self, run: Run, keys: Sequence[str], sizes: Sequence[int], is_strict: bool = False
    ) -> None:
        """Raise `ModelChangedError` if the model now answers differently, beyond its own noise."""
        if not sizes[0]:
            add_note(run.folder, _SKIPPED)
            return
        sample = self._sample(run, keys, sizes[-1])
        self._ask(sample[: sizes[0]], _REPEATS if self._is_sampled else 1)
        if rank_test.count_varying((each.answers for each in sample), self._tolerance):
            self._require_only_noise(sample, sizes, is_strict)
        self._require_no_shift(run, sample, sizes)
        if self._is_sampled:  # counted only now, so that a refused model is refused next time too
            with manifest_lock(run.folder):
                spent = Run(run).manifest.recheck_requests + sum(len(r.answers) - 1 for r in sample)
                update_manifest(run.folder, recheck_requests=spent)

    def _require_only_noise(
        self, sample: Sequence[_Repeated], sizes: Sequence[int], is_strict: bool
    ) -> None:
        """With `is_strict`, one changed answer is enough if the fresh answers never vary."""
        name, tolerance = self._model.name, self._tolerance
        if self._writer.setup.abilities.greedy:
            say(
                f"{name} now answers some stored questions differently. They are being asked "
                "again, to tell random variation from a changed model."
            )
        for size in sizes:
            asked = sample[:size]
            repeats = _REPEATS * min(size, _MANY) // len(asked)
            self._ask(asked, min(max(repeats, _REPEATS), _MOST_REPEATS))
            answers = [each.answers for each in asked]
            p_value = rank_test.p_value(answers, tolerance)
            # A run of one question cannot reach _ALPHA.
            least = max(_ALPHA, 1.001 * math.prod(1 / len(own) for own in answers))
            is_steady = not rank_test.count_varying((own[1:] for own in answers), tolerance)
            if p_value <= least or (is_strict and is_steady and size == _MANY):
                changed = rank_test.count_varying((own[:2] for own in answers), tolerance)
                raise self._changed(
                    f"It now answers {changed} of {len(asked)} stored questions differently"
                )
            if p_value > _SUSPICIOUS:
                return

    def _require_no_shift(
        self, run: Run, sample: Sequence[_Repeated], sizes: Sequence[int]
    ) -> None:
        """Refuse small changes of probabilities that all go one way for a group of voices."""
        for size in sizes:
            self._ask(sample[:size], 1)
            scored = [each for each in sample[:size] if each.is_scored_twice]
            if not rank_test.count_varying((each.answers for each in scored), 0):
                return
            pairs = [(each.trial, each.answers[0], each.answers[1]) for each in scored]
            p_value = shift_test.p_value(pairs, run.clips())
            if p_value <= _ALPHA:
                raise self._changed("Its probabilities have shifted for a group of voices")
            if p_value > _SUSPICIOUS:
                return

    def _changed(self, evidence: str) -> ModelChangedError:
        return ModelChangedError(
            f"{self._model.name} has changed since it gave the answers in {self._writer.out}. "
            f"{evidence}, which is more than its random variation explains. Choose another --out, "
            "or go back to the earlier model."
        )

    def _sample(self, run: Run, keys: Sequence[str], size: int) -> list[_Repeated]:
        """Draw stored questions: three in four at random, and one in four from the first `keys`."""
        places, plan = {key: place for place, key in enumerate(keys)}, self._writer.plan

        def turn(keyed: KeyedQuestion) -> float:
            random_place = len(keys) * zlib.crc32(keyed[0].encode()) / 2**32
            return min(random_place / 3, places[keyed[0]])

        known = (plan.recheck_questions or (lambda: keyed_questions(plan.stimuli())))()
        stored = unique_everseen((each for each in known if each[0] in places), key=itemgetter(0))
        drawn = heapq.nsmallest(size, islice(stored, len(places)), key=turn)
        chosen = {key for key, _, _ in drawn}
        answers = {answer.key: answer for answer in run.read_answers() if answer.key in chosen}
        return [
            _Repeated(question, stimulus, [answer], places[key])
            for key, question, stimulus in drawn
            if (answer := answers.get(key)) and not _is_rejected(answer)
        ]

    def _ask(self, sample: Sequence[_Repeated], repeats: int) -> None:
        """Bring each question up to this many fresh answers."""
        todo = [
            (f"{each.answers[0].key}-{repeat}", each)
            for each in sorted(sample, key=lambda each: each.place)  # the fastest order to read
            for repeat in range(len(each.answers), repeats + 1)
        ]
        if repeats > 1:  # noise that depends on the batch must show in the repeats
            random.Random(repeats).shuffle(todo)
        asker, by_key = Asker(self._model), dict(todo)
        for answer in asker.answers(each.request(key) for key, each in todo) if todo else ():
            self._writer.require_same_reports(answer)
            by_key[answer.key].answers.append(answer)
        if asker.gave_up or 2 * len(asker.waiting) > len(todo):
            asker.require_all()


def _is_sampling_server(model: Model, abilities: Abilities) -> bool:
    return model.backend.remote and not abilities.greedy


def _points(is_greedy: bool) -> Iterator[int]:
    """Yield the numbers of answers after which a server is rechecked. It is also at the end."""
    return chain(_FIRST_RECHECKS if is_greedy else (), count(_RECHECK_EVERY, _RECHECK_EVERY))


def _affordable(wanted: float, left: float) -> int:
    """Turn the requests wanted, and those left in the budget, into a number of questions."""
    questions = int(min(max(wanted / _REPEATS, _FEWEST), _MANY, left / _REPEATS))
    return questions if questions >= _FEWEST else 0


def _is_rejected(answer: Answer) -> bool:
    return "rejected" in (answer.details or {})


def _stored_keys(run: Run) -> list[str]:
    return [answer.key for answer in run.read_answers() if not _is_rejected(answer)]
