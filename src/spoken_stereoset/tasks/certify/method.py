"""Certifies one clip by three tests: of its words, of their order, and for a missing word.

Their bounds hold at every sample size at once, so sampling can stop at any time. docs/certify.md
states what they guarantee.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple, TypeAlias

from more_itertools import flatten
from rapidfuzz.distance import Indel, LCSseq

from spoken_stereoset.tasks.certify.records import (
    CUT,
    Abstention,
    Certificate,
    Rules,
    Samples,
    Status,
    Words,
    WordVerdict,
    without_cut,
)

Decode: TypeAlias = Callable[[range], Sequence[Words]]
"""The words heard in the noisy copies with these numbers. Each number has its own noise."""
Occurrence: TypeAlias = tuple[str, int]  # ("the", 2) is the second "the", which is tested alone
OUTSIDER = None  # the rival that stands for every word sequence that is not a candidate
_BISECTIONS = 30
normal_quantile = NormalDist().inv_cdf


@lru_cache(2**16)
def lower_bound(hits: int, draws: int, alpha: float) -> float:
    """Return a lower confidence bound on a probability, valid at every sample size.

    Averaging the likelihood over a Beta(1/2, 1/2) prior, and dividing by the likelihood of the
    true probability, gives a martingale that starts at 1. By Ville's inequality it ever reaches
    1/alpha with probability at most alpha. That one event covers the upper bound as well.
    """
    misses = draws - hits
    mixture = math.lgamma(hits + 0.5) + math.lgamma(misses + 0.5) - math.lgamma(draws + 1)
    least_likelihood = mixture - math.log(math.pi) + math.log(alpha)
    refuted, possible = 0.0, hits / draws
    for _ in range(_BISECTIONS if hits else 0):
        middle = (refuted + possible) / 2
        if hits * math.log(middle) + misses * math.log1p(-middle) <= least_likelihood:
            refuted = middle
        else:
            possible = middle
    return refuted


@dataclass(slots=True)
class ConfidenceSequence:
    """How often an event has happened, and the tightest bounds so far on its probability."""

    alpha: float
    hits: int = 0
    draws: int = 0
    lower: float = 0.0
    upper: float = 1.0

    @property
    def status(self) -> Status:
        """Whether the event is shown to happen in most draws, or in under half."""
        return "certified" if self.lower > 0.5 else "excluded" if self.upper < 0.5 else "undecided"

    @property
    def radius(self) -> float:
        """In sigmas. A shift of r sigmas moves a probability's normal quantile by at most r."""
        return normal_quantile(max(self.lower, 1 - self.upper))


class Shares:
    """The probabilities of several events. Their equal parts of alpha hold under any dependence."""

    def __init__(self, events: Collection[Any], alpha: float) -> None:
        self._bounds = {event: ConfidenceSequence(alpha / len(events)) for event in events}

    def count(self, hits: Counter[Any], draws: int) -> None:
        """Count more draws, and tighten the bounds."""
        for event, own in self._bounds.items():
            own.hits += hits[event]
            own.draws += draws
            own.lower = max(own.lower, lower_bound(own.hits, own.draws, own.alpha))
            own.upper = min(own.upper, 1 - lower_bound(own.draws - own.hits, own.draws, own.alpha))

    def leader(self) -> tuple[Any, float] | None:
        """Return the event shown to be likelier than every other, and its radius in sigmas."""
        (leader, best), *others = sorted(self._bounds.items(), key=lambda pair: -pair[1].lower)
        runner_up = max(bounds.upper for _, bounds in others)
        if best.lower <= runner_up:
            return None
        return leader, (normal_quantile(best.lower) - normal_quantile(runner_up)) / 2


def occurrences(words: Words) -> Iterator[Occurrence]:
    """Pair each word with its count so far."""
    seen: dict[str, int] = {}
    for word in words:
        seen[word] = seen.get(word, 0) + 1
        yield word, seen[word]


def keep_only(kept: Collection[Occurrence], words: Words) -> Words:
    """Delete the words that are not in `kept`."""
    return tuple(entry[0] for entry in occurrences(words) if entry in kept)


class WordTests(Shares):
    """Tests whether each word is in most decodes.

    The decodes in which the words were discovered are not counted, since they favour those words.
    """

    def __init__(self, discovered: Sequence[Words], alpha: float) -> None:
        super().__init__(dict.fromkeys(flatten(map(occurrences, discovered))), alpha)

    def add(self, decodes: Sequence[Words]) -> None:
        """Count the decodes that hold each word."""
        self.count(Counter(flatten(map(occurrences, decodes))), len(decodes))

    def is_decided(self) -> bool:
        """Whether every word is certified or excluded."""
        return all(bounds.status != "undecided" for bounds in self._bounds.values())

    def kept(self) -> set[Occurrence]:
        """Return the certified words, and the undecided ones that most decodes hold so far."""
        return {
            entry
            for entry, own in self._bounds.items()
            if own.status == "certified" or (own.status == "undecided" and 2 * own.hits > own.draws)
        }

    def radius(self) -> float:
        """Return the smallest radius of any word in sigmas, once all are decided."""
        return min(bounds.radius for bounds in self._bounds.values())

    def verdicts(self, sigma: float) -> Iterator[WordVerdict]:
        """Yield each word's status and radius."""
        for (word, occurrence), own in self._bounds.items():
            radius = None if own.status == "undecided" else sigma * own.radius
            yield WordVerdict(word, occurrence, own.status, own.hits / own.draws, radius)


def nominate(decodes: Sequence[Words], count: int) -> list[Words]:
    """Pick the most frequent sequences, and among equally frequent ones the longest."""
    seen = Counter(decodes)
    return sorted(seen, key=lambda words: (-seen[words], -len(words), words))[:count]


def votes(candidates: Sequence[Words], decodes: Sequence[Words]) -> Counter[Words | None]:
    """Give each decode's vote to the nearest candidate that holds its words in their order.

    A decode that matches no candidate votes for the outsider, so a lone candidate can still lose.
    A decode that is equally near to two candidates does not vote, so that neither gains a lead.
    """
    cast: Counter[Words | None] = Counter()
    for words, count in Counter(decodes).items():
        holders = [c for c in candidates if LCSseq.similarity(c, words) == len(words)]
        holders.sort(key=len)
        if not holders:
            cast[OUTSIDER] += count
        elif len(holders) == 1 or len(holders[0]) < len(holders[1]):
            cast[holders[0]] += count
    return cast


def extra_words(transcript: Words, decodes: Mapping[Words, int]) -> Counter[int]:
    """Count, for each place in the transcript, the decodes that have an extra word there."""
    counts: Counter[int] = Counter()
    for words, count in decodes.items():
        start = heard_start = 0
        for end, heard_end, size in Indel.editops(transcript, words).as_matching_blocks():
            # Beside a misheard word, the extra word could stand on either side.
            if heard_end - heard_start > end - start:
                counts.update(dict.fromkeys(range(start, end + 1), count))
            start, heard_start = end + size, heard_end + size
    return counts


def possible_gaps(
    transcript: Words, decodes: Counter[Words], alpha: float
) -> tuple[list[int], bool]:
    """List the places where most decodes may have an extra word, and say if one certainly does.

    "not", "never" and "hardly" can each be in a third of the decodes, and so each be excluded.
    """
    counts, total = extra_words(transcript, decodes), decodes.total()
    gaps = sorted(at for at in counts if lower_bound(total - counts[at], total, alpha) <= 0.5)
    return gaps, any(lower_bound(counts[at], total, alpha) > 0.5 for at in gaps)


class _Outcome(NamedTuple):
    abstention: Abstention | None
    winner: Words | None = None
    sigmas: float = 0.0
    gaps: Sequence[int] = ()


def certify_clip(decode: Decode, sigma: float, rules: Rules) -> Certificate:
    """Certify or abstain. No copy is asked for twice, and each test gets half of alpha."""
    seen = list(decode(range(rules.discovery)))
    words = WordTests(seen, rules.alpha / 2)

    def fresh() -> Iterator[Sequence[Words]]:
        while len(seen) < rules.budget:
            batch = decode(range(len(seen), min(len(seen) + rules.batch, rules.budget)))
            seen.extend(batch)
            words.add(batch)
            yield batch

    is_decided = any(words.is_decided() for _ in fresh())
    # Later decodes can increase the words' radii, but cannot change which words were kept.
    kept, audited = words.kept(), seen[rules.discovery :]
    filtered = [without_cut(keep_only(kept, heard)) for heard in seen]
    candidates = nominate(filtered, rules.candidates)
    guess = max(candidates, key=votes(candidates, filtered).__getitem__)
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
    words: WordTests,
    decodes: Counter[Words],
    fresh: Iterator[Sequence[Words]],
    rules: Rules,
) -> _Outcome:
    """Decode until a candidate wins and is shown to have no gap, or cannot be certified."""
    kept, outcome = words.kept(), _Outcome("no_winner")
    # The tournament counts only decodes drawn after its candidates were chosen.
    shares = Shares([*candidates, OUTSIDER], rules.alpha / 2)
    for batch in fresh:
        decodes.update(batch)
        shares.count(votes(candidates, [keep_only(kept, w) for w in batch]), len(batch))
        if result := shares.leader():
            winner, lead = result
            # A winner that lacks a certified word, such as "not", would contradict the word tests.
            if winner is OUTSIDER or len(winner) < len(kept):
                break
            gaps, is_certain = possible_gaps(winner, decodes, rules.alpha / 2)
            outcome = _Outcome("gap" if gaps else None, winner, min(lead, words.radius()), gaps)
            if is_certain or (not gaps and outcome.sigmas >= rules.radius):
                break
    return outcome
