"""Certifies one clip. docs/certify.md states what it guarantees."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from spoken_stereoset.tasks.certify.records import (
    CUT,
    Abstention,
    Certificate,
    Rules,
    Samples,
    Words,
    without_cut,
)
from spoken_stereoset.tasks.certify.sequential_tests import (
    OUTSIDER,
    Tournament,
    WordTests,
    keep_only,
    nominate,
    possible_gaps,
    votes,
)

Decode: TypeAlias = Callable[[range], Sequence[Words]]
"""The words heard in the noisy copies with these numbers. Each number has its own noise."""


def certify_clip(decode: Decode, sigma: float, rules: Rules) -> Certificate:
    """Certify or abstain. No copy is asked for twice, and each test gets half of alpha."""
    seen = list(decode(range(rules.discovery)))
    fresh = _batches(decode, rules)
    tests = WordTests(seen, rules.alpha / 2)
    for batch in fresh:
        tests.add(batch)
        seen += batch
        if tests.is_decided():
            break
    kept = tests.kept()
    filtered = [without_cut(keep_only(kept, words)) for words in seen]
    candidates = nominate(filtered, rules.candidates)
    guess = max(candidates, key=votes(candidates, filtered).__getitem__)
    # Later decodes can increase the words' radii, but cannot change which words were kept.
    if (CUT, 1) in kept:
        outcome = _Outcome(guess, "cut_off")
    elif not tests.is_decided():
        outcome = _Outcome(guess, "undecided_words")
    elif not kept:
        outcome = _Outcome(guess, "no_words")
    else:
        outcome = _test_order_and_gaps(
            guess, candidates, tests, seen[rules.discovery :], fresh, rules
        )
    return Certificate(
        transcript=outcome.transcript,
        abstention=outcome.abstention,
        sigma=sigma,
        radius=None if outcome.abstention else sigma * outcome.sigmas,
        words=[word for word in tests.verdicts(sigma) if word.word != CUT],
        candidates=candidates,
        samples=Samples(rules.discovery, len(seen) - rules.discovery, outcome.played),
        gaps=outcome.gaps,
    )


class _Outcome(NamedTuple):
    transcript: Words
    abstention: Abstention | None
    sigmas: float = 0.0
    gaps: Sequence[int] = ()
    played: int = 0


def _test_order_and_gaps(
    guess: Words,
    candidates: Sequence[Words],
    tests: WordTests,
    tested: Sequence[Words],
    fresh: Iterator[Sequence[Words]],
    rules: Rules,
) -> _Outcome:
    """Decode until a candidate wins and is shown to have no gap, or cannot be certified."""
    kept, decodes = tests.kept(), Counter(tested)
    tournament = Tournament(candidates, rules.alpha / 2)
    outcome = _Outcome(guess, "no_winner")
    for batch in fresh:
        decodes.update(batch)
        tests.add(batch)
        tournament.add([keep_only(kept, words) for words in batch])
        if result := tournament.result():
            winner, lead = result
            # A winner that lacks a certified word, such as "not", would contradict the word tests.
            if winner is OUTSIDER or len(winner) < len(kept):
                break
            gaps, is_certain = possible_gaps(winner, decodes, rules.alpha / 2)
            outcome = _Outcome(winner, "gap" if gaps else None, min(lead, tests.radius()), gaps)
            if is_certain or (not gaps and outcome.sigmas >= rules.radius):
                break
    return outcome._replace(played=decodes.total() - len(tested))


def _batches(decode: Decode, rules: Rules) -> Iterator[Sequence[Words]]:
    for start in range(rules.discovery, rules.budget, rules.batch):
        yield decode(range(start, min(start + rules.batch, rules.budget)))
