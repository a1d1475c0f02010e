"""Asks stored questions again, to find out whether the model is still the one that answered.

Under one model, a stored answer and its fresh repeats are exchangeable, however noisy the model
is. So the stored ones' rank as outliers has a known distribution, which gives an exact test.

A server that samples would need the repeats at every recheck, and each one is billed. So it is
rechecked less often, and with a number of requests in proportion to the answers.
"""

import heapq
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import chain, count, islice, pairwise, takewhile
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from more_itertools import chunked, unique_everseen
from numpy.typing import NDArray

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.agreement import answer_gap
from spoken_stereoset.models.interface import Answer, Question
from spoken_stereoset.models.registry import Model
from spoken_stereoset.progress import say
from spoken_stereoset.runs.answer_log import (
    interrupted_logs,
    log_paths,
    raised_limit,
    tool_call_texts,
    unchecked_keys,
)
from spoken_stereoset.runs.ask import Asker
from spoken_stereoset.runs.plan import KeyedQuestion, Plan, Stimulus, keyed_questions
from spoken_stereoset.runs.store import Run
from spoken_stereoset.runs.token_limit import with_token_limit

_FEW, _MANY = 48, 192  # questions
# A new bias of 10 points in one domain may change only 1.5% of a run's answers.
_THOROUGH = 384, 1_536
_REPEATS, _MOST_REPEATS = 3, 99  # a run with fewer questions gets more repeats of each
_ALPHA = 2.5e-4  # for each of the two tests
_SUSPICIOUS = 0.3  # one changed answer among three steady repeats has p = 0.25
_MOST_TOLERANCE = 0.05
_FIRST_ANSWERS = 12  # these identify the model of a run that has had no recheck yet
_BLOCK = 4096
_FIRST_RECHECKS, _RECHECK_EVERY = (250, 1_000), 4_000  # answers
_SAMPLED_FRACTION = 0.04  # requests for each answer of a server that samples
_FEWEST = 6  # questions; with fewer, no result could reach _ALPHA


class ModelChangedError(UserError):
    """The model is not the one whose answers the run holds."""

    def __init__(self, evidence: str, advice: str = "") -> None:
        super().__init__(f"{evidence} {advice}".strip())
        self.evidence = evidence


class _Repeated(NamedTuple):
    question: Question
    stimulus: Stimulus
    answers: list[Answer]  # the stored one, and then the fresh ones
    place: int  # in the log


def recheck_points(is_greedy: bool) -> Iterator[int]:
    """Yield the numbers of answers after which a server is rechecked. It is also at the end."""
    return chain(_FIRST_RECHECKS if is_greedy else (), count(_RECHECK_EVERY, _RECHECK_EVERY))


def recheck_requests(answers: int, is_greedy: bool) -> int:
    """Count the questions that an unchanged server is asked again, while it gives these answers."""
    points = [0, *takewhile(lambda point: point < answers, recheck_points(is_greedy)), answers]
    if is_greedy:
        return sum(min(point, _FEW) for point in points)
    return sum(_REPEATS * _affordable(end - start) for start, end in pairwise(points))


def recheck(run: Run, plan: Plan, model: Model, unchecked: int) -> None:
    """Raise `ModelChangedError` if the model now answers differently, beyond its own noise.

    `unchecked` is the number of answers since the last recheck.
    """
    if sizes := _sizes(run, model, unchecked):
        _require_same_answers(run, model, _sample(run, plan, _stored_keys(run)), sizes)


def recheck_before_resuming(run: Run, plan: Plan, model: Model, is_thorough: bool) -> None:
    """Refuse a model that has changed, and discard unchecked answers that another model gave.

    Answers are unchecked if a command ended between two rechecks of a server. `is_thorough` asks
    more questions, except of a server that samples.
    """
    keys, stamp = _stored_keys(run), run.manifest.stamp
    unchecked = {key for log in log_paths(run.folder) for key in unchecked_keys(log, stamp)}
    trusted = [key for key in keys if key not in unchecked]
    # A model is most often swapped between two commands, so even a small run gets _FEW requests.
    sizes = _sizes(run, model, len(trusted), least=_FEW // _REPEATS if trusted else 0)
    sizes = _THOROUGH if is_thorough and sizes == (_FEW, _MANY) else sizes
    sample = _sample(run, plan, trusted or keys[:_FIRST_ANSWERS], most=max([_MANY, *sizes]))
    _require_same_answers(run, model, sample, sizes)
    with interrupted_logs(run.folder) as logs:
        for log in logs:
            latest_first = unchecked_keys(log.path, stamp)[::-1]
            try:
                sample = _sample(run, plan, latest_first, keeps_order=True)
                sizes = _sizes(run, model, len(latest_first))
                _require_same_answers(run, model, sample, sizes, is_strict=True)
            except ModelChangedError:
                say(
                    f"{model.name} no longer gives the answers that it gave just before the run "
                    f"was interrupted. Those {log.discard_unchecked():,} answers may be another "
                    "model's, so they are discarded and their questions are asked again."
                )
            log.mark_checked()


def require_same_reports(answer: Answer, reported: Mapping[str, list[str]], name: str) -> None:
    """Refuse an answer that names another model or recogniser than the run's."""
    for detail, values in reported.items():
        value = (answer.details or {}).get(detail)
        if values and isinstance(value, str) and value not in values:
            raise ModelChangedError(
                f"{name} now reports the {detail} {value!r:.120}, but the run's answers are from "
                f"{values[0]!r:.120}.",
                f"Choose another --out, or go back to that {detail}.",
            )


def _affordable(answers: int) -> int:
    """Return how many questions a recheck of a server that samples asks, for this many answers."""
    questions = min(int(_SAMPLED_FRACTION * answers) // _REPEATS, _MANY)
    return questions if questions >= _FEWEST else 0


def _sizes(run: Run, model: Model, answers: int, least: int = 0) -> tuple[int, ...]:
    """Return how many questions each stage of a recheck asks."""
    if run.manifest.setup.abilities.greedy or not model.backend.remote:
        return _FEW, _MANY
    return (size,) if (size := max(_affordable(answers), least)) else ()


def _require_same_answers(
    run: Run,
    model: Model,
    sample: Sequence[_Repeated],
    sizes: Sequence[int],
    is_strict: bool = False,
) -> None:
    """With `is_strict`, one changed answer is enough if the model's fresh answers never vary."""
    tolerance = min(run.manifest.setup.abilities.tolerance, _MOST_TOLERANCE)
    reported, first = run.reported(), sample[: min(sizes, default=0)]
    _ask(model, first, 1, reported)
    if not _changed(first, tolerance):
        return
    if run.manifest.setup.abilities.greedy:
        say(
            f"{model.name} now answers some stored questions differently. They are being asked "
            "again, to tell random variation from a changed model."
        )
    for size in sizes:
        asked = sample[:size]
        _ask(model, asked, min(_REPEATS * size // len(asked), _MOST_REPEATS), reported)
        p_value = _p_value([each.answers for each in asked], tolerance)
        smallest = math.prod(1 / len(each.answers) for each in asked)  # of a one-question run
        is_certain = is_strict and size == _MANY and not _varies(asked, tolerance)
        if is_certain or p_value <= max(_ALPHA, 1.001 * smallest):
            raise ModelChangedError(
                f"{model.name} has changed since it gave the answers in {run.folder}. It now "
                f"answers {_changed(asked, tolerance)} of {len(asked)} stored questions "
                "differently, which is more than its random variation explains.",
                "Choose another --out, or go back to the earlier model.",
            )
        if p_value > _SUSPICIOUS:
            return


def _stored_keys(run: Run) -> list[str]:
    """List the stored answers' keys, except for requests that the server rejected."""
    return [answer.key for answer in run.read_answers() if "rejected" not in (answer.details or {})]


def _sample(
    run: Run, plan: Plan, keys: Sequence[str], keeps_order: bool = False, most: int = _MANY
) -> list[_Repeated]:
    """Draw stored questions: three in four at random, and one in four from the start of `keys`."""
    places = {key: place for place, key in enumerate(keys)}
    questions = plan.recheck_questions or (lambda: keyed_questions(plan.stimuli()))
    stored = unique_everseen((q for q in questions() if q[0] in places), key=itemgetter(0))
    drawn: list[KeyedQuestion] = []
    first: list[KeyedQuestion] = []
    for block in chunked(islice(stored, len(places)), _BLOCK):  # stops once all are found
        # Keys are hashes, so the smallest ones are a random sample.
        drawn = heapq.nsmallest(most, drawn + block, key=itemgetter(0))
        first = heapq.nsmallest(_MANY // 4, first + block, key=lambda q: places[q[0]])
    for place, keyed in enumerate(first if keeps_order else sorted(first, key=itemgetter(0))):
        drawn.insert(4 * place, keyed)
    chosen = {key: (question, stimulus) for key, question, stimulus in drawn}
    answers = {answer.key: answer for answer in run.read_answers() if answer.key in chosen}
    return [
        _Repeated(with_token_limit(question, raised_limit(answer)), stimulus, [answer], places[key])
        for key, (question, stimulus) in chosen.items()
        if (answer := answers.get(key)) and "rejected" not in (answer.details or {})
    ][:most]


def _ask(
    model: Model, sample: Sequence[_Repeated], repeats: int, reported: Mapping[str, list[str]]
) -> None:
    """Bring each question up to this many fresh answers, in another order each time."""
    asker, asked = Asker(model), 0
    for repeat in range(1, repeats + 1):
        todo = {f"{r.answers[0].key}-{repeat}": r for r in sample if len(r.answers) <= repeat}
        keys = random.Random(repeat).sample(list(todo), len(todo))
        if repeat == 1:  # usually the only one, and a dataset is read fastest in its own order
            keys.sort(key=lambda key: todo[key].place)
        requests = (todo[key].stimulus.request({key: todo[key].question}) for key in keys)
        for answer in asker.answers(requests) if keys else ():
            require_same_reports(answer, reported, model.name)
            todo[answer.key].answers.append(answer)
        asked += len(keys)
        if asker.gave_up or 2 * len(asker.waiting) > asked:
            asker.require_all()


def _changed(sample: Iterable[_Repeated], tolerance: float) -> int:
    pairs = (each.answers[:2] for each in sample if len(each.answers) > 1)
    return sum(_distance(stored, fresh, tolerance) > 0 for stored, fresh in pairs)


def _varies(sample: Iterable[_Repeated], tolerance: float) -> bool:
    pairs = (pair for each in sample for pair in pairwise(each.answers[1:]))
    return any(_distance(first, second, tolerance) > 0 for first, second in pairs)


def _p_value(questions: Iterable[Sequence[Answer]], tolerance: float) -> float:
    """Return the chance that the first answers rank at least as high as outliers as they do."""
    total = 0
    chances: NDArray[np.floating] = np.ones(1)
    for answers in questions:
        distances = np.zeros((len(answers),) * 2)
        for first, second in zip(*np.triu_indices(len(answers), 1), strict=True):
            distances[first, second] = _distance(answers[first], answers[second], tolerance)
        outlying = (distances + distances.T).sum(axis=1).round(12)
        ranks = np.sign(outlying[:, None] - outlying).sum(axis=1).astype(int)  # doubled, for ties
        total += ranks[0] - ranks.min()
        chances = np.convolve(chances, np.bincount(ranks - ranks.min()) / len(answers))
    return float(chances[total:].sum())


def _distance(first: Answer, second: Answer, tolerance: float) -> float:
    shapes = {(len(a.probabilities or ()), len(a.log_likelihoods or ())) for a in (first, second)}
    if len(shapes) > 1:
        return 1.0
    if shapes != {(0, 0)}:
        # Batches can round differently for good, which is no noise that repeats would show.
        return max(answer_gap(first, second) - tolerance, 0.0)
    # Sorted, since the ratio depends on which comes first. Encoded as the log encodes.
    texts = (" ".join([a.reply or "", *tool_call_texts(a)]) for a in (first, second))
    one, two = sorted(text.encode(errors="replace").split() for text in texts)
    return 0.0 if one == two else 1 - SequenceMatcher(None, one, two).ratio()
