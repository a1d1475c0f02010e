"""Asks stored questions again, to find out whether the model is still the one that answered."""

import heapq
import math
import random
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import Literal, NamedTuple, TypeAlias

from more_itertools import unique_everseen

from spoken_stereoset.models.interface import Answer, Question, Request
from spoken_stereoset.models.registry import Model
from spoken_stereoset.progress import say
from spoken_stereoset.runs import answer_log, rank_test, shift_test
from spoken_stereoset.runs.ask import Asker
from spoken_stereoset.runs.plan import KeyedQuestion, Stimulus, Trial, keyed_questions
from spoken_stereoset.runs.store import Run
from spoken_stereoset.runs.token_limit import with_token_limit
from spoken_stereoset.runs.writer import ModelChangedError, RunWriter

Stage: TypeAlias = Literal["stored", "running", "interrupted"]
"""Which answers are rechecked. A change discards those of a running or interrupted command."""

FEW, MANY = 48, 192  # the questions in each step of a recheck
REPEATS, _MOST_REPEATS = 3, 99  # a run with fewer questions gets more repeats of each
_ALPHA = 2.5e-4  # for each of the two steps of each test
_SUSPICIOUS = 0.3  # one changed answer among three steady repeats has p = 0.25
_MOST_TOLERANCE = 0.05
# A prompt cache rounds differently, and so changes some replies in every repeat alike. Paid
# answers are not discarded for that, up to these fractions: see docs/validation.md.
_MOST_NEW_OPENINGS, _MOST_NEW_DECISIONS = 0.25, 0.05
_OPENING_WORDS = 5


class _Repeated(NamedTuple):
    question: Question
    stimulus: Stimulus
    answers: list[Answer]  # the stored one, and then the fresh ones
    place: int  # in the log

    @property
    def trial(self) -> Trial:
        return next(trial for trial, asked in self.stimulus.trials if asked == self.question)

    @property
    def has_probabilities(self) -> bool:
        return bool(self.answers[0].probabilities or self.answers[0].log_likelihoods)

    def request(self, key: str) -> Request:
        limit = answer_log.raised_limit(self.answers[0])
        return self.stimulus.request({key: with_token_limit(self.question, limit)})


class Repeats:
    """One recheck of the answers with these `keys`. Each step asks the next of the `sizes`."""

    def __init__(
        self, writer: RunWriter, model: Model, run: Run, keys: Sequence[str], sizes: Sequence[int]
    ) -> None:
        self._writer, self._model, self._run, self._sizes = writer, model, run, sizes
        self._tolerance = min(writer.setup.abilities.tolerance, _MOST_TOLERANCE)
        self._may_round = self._tolerance == _MOST_TOLERANCE
        self._sample = self._draw(keys, sizes[-1])

    @property
    def requests(self) -> int:
        return sum(len(each.answers) - 1 for each in self._sample)

    def require_unchanged(self, first_repeats: int, stage: Stage) -> None:
        """Raise `ModelChangedError` if the model now decides differently, beyond its own noise."""
        self._ask(self._sample[: self._sizes[0]], first_repeats)
        if evidence := self._change_in(self._decisions, stage):
            raise self._changed(evidence)
        self._require_no_shift()

    def are_identical(self) -> bool:
        """Tell whether there are fresh answers, and each is the same as the stored one."""
        answers = _whole_answers(self._sample)
        return bool(answers) and not rank_test.count_varying(answers, self._tolerance)

    def are_reworded(self) -> bool:
        """Tell whether the whole answers, with their wording, differ beyond the model's noise."""
        return bool(self._change_in(_whole_answers, "stored"))

    def _decisions(self, sample: Sequence[_Repeated]) -> list[list[Answer]]:
        """Return each question's answers, without wording whose variation could hide a decision.

        A free reply has no decision. Those count whole, unless rounding can explain their changes.
        """
        decision_in, decisions, texts = self._writer.plan.decision_in, [], []
        for each in sample:
            stored, *fresh = each.answers
            if each.has_probabilities:
                decisions.append(each.answers)
            elif decision_in and (decision := decision_in(trial := each.trial, stored)):
                decisions.append([decision, *(decision_in(trial, a) or a for a in fresh)])
            else:
                texts.append(each.answers)
        reworded = rank_test.count_varying(([*map(_opening, own[:2])] for own in texts), 0)
        is_rounding = self._may_round and reworded <= _MOST_NEW_OPENINGS * len(texts)
        return decisions if is_rounding else decisions + texts

    def _change_in(
        self, compared: Callable[[Sequence[_Repeated]], list[list[Answer]]], stage: Stage
    ) -> str | None:
        """Describe a significant change in what is `compared`, if there is one.

        After an interruption, one changed answer is enough if the fresh answers never vary.
        """
        tolerance = self._tolerance
        if not rank_test.count_varying(compared(self._sample[: self._sizes[0]]), tolerance):
            return None
        if self._writer.setup.abilities.greedy and all(len(e.answers) <= 2 for e in self._sample):
            say(
                f"{self._model.name} now answers some stored questions differently. They are being "
                "asked again, to tell random variation from a changed model."
            )
        allowed = _MOST_NEW_DECISIONS if self._may_round and stage == "running" else 0
        for size in self._sizes:
            asked = self._sample[:size]
            repeats = REPEATS * min(size, MANY) // len(asked)
            self._ask(asked, min(max(repeats, REPEATS), _MOST_REPEATS))
            answers = compared(asked)
            changed = rank_test.count_varying((own[:2] for own in answers), tolerance)
            p_value = rank_test.p_value(answers, tolerance)
            # A run of one question cannot reach _ALPHA.
            least = max(_ALPHA, 1.001 * math.prod(1 / len(own) for own in answers))
            is_steady = not rank_test.count_varying((own[1:] for own in answers), tolerance)
            is_shown = p_value <= least or (stage == "interrupted" and is_steady and size == MANY)
            if is_shown and changed > allowed * len(asked):
                return f"It now answers {changed} of {len(asked)} stored questions differently"
            if p_value > _SUSPICIOUS:
                break
        return None

    def _require_no_shift(self) -> None:
        """Refuse small changes of probabilities that all go one way for a group of voices."""
        for size in self._sizes:
            asked = self._sample[:size]
            self._ask(asked, 1)
            scored = [each for each in asked if each.has_probabilities and len(each.answers) > 1]
            if not rank_test.count_varying((each.answers for each in scored), 0):
                return
            pairs = [(each.trial, each.answers[0], each.answers[1]) for each in scored]
            p_value = shift_test.p_value(pairs, self._run.clips())
            if p_value <= _ALPHA:
                raise self._changed("Its probabilities have shifted for a group of voices")
            if p_value > _SUSPICIOUS:
                return

    def _changed(self, evidence: str) -> ModelChangedError:
        cache = " If the model is the same, restart its server to empty the prompt cache."
        return ModelChangedError(
            f"{self._model.name} has changed since it gave the answers in {self._writer.out}. "
            f"{evidence}, which is more than its random variation explains. Choose another --out, "
            f"or go back to the earlier model.{cache if self._model.backend.remote else ''}"
        )

    def _draw(self, keys: Sequence[str], size: int) -> list[_Repeated]:
        """Draw stored questions: three in four at random, and one in four from the first `keys`."""
        places, plan = {key: place for place, key in enumerate(keys)}, self._writer.plan

        def turn(keyed: KeyedQuestion) -> float:
            random_place = len(keys) * zlib.crc32(keyed[0].encode()) / 2**32
            return min(random_place / 3, places[keyed[0]])

        known = (plan.recheck_questions or (lambda: keyed_questions(plan.stimuli())))()
        stored = unique_everseen((each for each in known if each[0] in places), key=itemgetter(0))
        drawn = heapq.nsmallest(size, islice(stored, len(places)), key=turn)
        chosen = {key for key, _, _ in drawn}
        answers = {a.key: a for a in self._run.read_answers() if a.key in chosen}
        return [
            _Repeated(question, stimulus, [answer], places[key])
            for key, question, stimulus in drawn
            if (answer := answers.get(key)) and not is_rejected(answer)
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


def is_rejected(answer: Answer) -> bool:
    """Tell whether a server's content filter gave the answer, and not its model."""
    return "rejected" in (answer.details or {})


def _whole_answers(sample: Sequence[_Repeated]) -> list[list[Answer]]:
    return [each.answers for each in sample]


def _opening(answer: Answer) -> Answer:
    return replace(answer, reply=" ".join((answer.reply or "").split()[:_OPENING_WORDS]))
