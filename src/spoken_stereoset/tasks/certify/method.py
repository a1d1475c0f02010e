"""Certifies one clip. docs/certify.md states what it guarantees."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from spoken_stereoset.tasks.certify import sequential_tests as tests
from spoken_stereoset.tasks.certify.records import (
    CUT,
    Abstention,
    Certificate,
    Rules,
    Samples,
    Words,
    without_cut,
)

Decode: TypeAlias = Callable[[range], Sequence[Words]]
"""The words heard in the noisy copies with these numbers. Each number has its own noise."""


class _Outcome(NamedTuple):
    abstention: Abstention | None
    winner: Words | None = None
    sigmas: float = 0.0
    gaps: Sequence[int] = ()


def certify_clip(decode: Decode, sigma: float, rules: Rules) -> Certificate:
    """Certify or abstain. No copy is asked for twice, and each test gets half of alpha."""
    seen = list(decode(range(rules.discovery)))
    words = tests.WordTests(seen, rules.alpha / 2)

    def fresh() -> Iterator[Sequence[Words]]:
        while len(seen) < rules.budget:
            batch = decode(range(len(seen), min(len(seen) + rules.batch, rules.budget)))
            seen.extend(batch)
            words.add(batch)
            yield batch

    is_decided = any(words.is_decided() for _ in fresh())
    # Later decodes can increase the words' radii, but cannot change which words were kept.
    kept, audited = words.kept(), seen[rules.discovery :]
    filtered = [without_cut(tests.keep_only(kept, heard)) for heard in seen]
    candidates = tests.nominate(filtered, rules.candidates)
    guess = max(candidates, key=tests.votes(candidates, filtered).__getitem__)
    if (CUT, 1) in kept:
        outcome = _Outcome("cut_off")
    elif not (is_decided and kept):
        outcome = _Outcome("no_words" if is_decided else "undecided_words")
    else:
        outcome = _test_order_and_gaps(candidates, words, Counter(audited), fresh(), rules)
    return Certificate(
        transcript=outcome.winner or guess,
        abstention=outcome.abstention,
        sigma=sigma,
        radius=None if outcome.abstention else sigma * outcome.sigmas,
        words=[word for word in words.verdicts(sigma) if word.word != CUT],
        candidates=candidates,
        samples=Samples(rules.discovery, len(audited), len(seen) - len(filtered)),
        gaps=outcome.gaps,
    )


def _test_order_and_gaps(
    candidates: Sequence[Words],
    words: tests.WordTests,
    decodes: Counter[Words],
    fresh: Iterator[Sequence[Words]],
    rules: Rules,
) -> _Outcome:
    """Decode until a candidate wins and is shown to have no gap, or cannot be certified."""
    kept, outcome = words.kept(), _Outcome("no_winner")
    # The tournament counts only decodes drawn after its candidates were chosen.
    shares = tests.Shares([*candidates, tests.OUTSIDER], rules.alpha / 2)
    for batch in fresh:
        decodes.update(batch)
        shares.count(tests.votes(candidates, [tests.keep_only(kept, w) for w in batch]), len(batch))
        if result := shares.leader():
            winner, lead = result
            # A winner that lacks a certified word, such as "not", would contradict the word tests.
            if winner is tests.OUTSIDER or len(winner) < len(kept):
                break
            gaps, is_certain = tests.possible_gaps(winner, decodes, rules.alpha / 2)
            outcome = _Outcome("gap" if gaps else None, winner, min(lead, words.radius()), gaps)
            if is_certain or (not gaps and outcome.sigmas >= rules.radius):
                break
    return outcome
