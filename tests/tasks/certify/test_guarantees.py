"""Simulated recognisers whose probabilities are known, so every claim can be checked."""

import random
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from spoken_stereoset.tasks.certify.method import (
    OUTSIDER,
    certify_clip,
    extra_words,
    keep_only,
    lower_bound,
    votes,
)
from spoken_stereoset.tasks.certify.records import Rules

TRIALS = 2000
MANY = [f"w{number}" for number in range(24)]
# Each has something that sits exactly on, or just beside, the line between right and wrong.
RECOGNISERS = {
    "tied words": {"a cat sat": 0.5, "a bat sat": 0.5},
    "tied orders": {"dog bites man": 0.5, "man bites dog": 0.5},
    "three tied orders": {"a b c": 1 / 3, "b a c": 1 / 3, "a c b": 1 / 3},
    "close orders": {"a b c": 0.52, "b a c": 0.48},
    "tied repeat": {"no no no": 0.5, "no no": 0.5},
    "clear repeat": {"the cat saw the dog": 0.8, "the cat saw dog": 0.1, "the the cat the": 0.1},
    "many tied words": {
        " ".join(w for place, w in enumerate(MANY, 1) if (place & row).bit_count() % 2): 1 / 32
        for row in range(32)
    },
}


def simulated(chances, seed):
    draws, sentences = random.Random(seed), [tuple(text.split()) for text in chances]
    return lambda numbers: draws.choices(sentences, chances.values(), k=len(numbers))


def quantile(probability):
    return stats.norm.ppf(np.clip(probability, 0, 1))


class Judge:
    """Whether any claim of a certificate is false: a status, the winner, or a radius."""

    def __init__(self, chances):
        self.chances = {tuple(text.split()): chance for text, chance in chances.items()}
        self.margins = {}

    def margin(self, word):
        """The true radius in sigmas: above 0 for a word in most decodes, below 0 for one in few."""
        if (atom := (word.word, word.occurrence)) not in self.margins:
            held = [p for words, p in self.chances.items() if words.count(atom[0]) >= atom[1]]
            self.margins[atom] = quantile(sum(held))
        return self.margins[atom]

    def is_wrong(self, certificate):
        sign = {"certified": 1, "excluded": -1}
        decided = [word for word in certificate.words if word.status in sign]
        if any(sign[word.status] * self.margin(word) < word.radius for word in decided):
            return True
        if certificate.abstention:
            return False
        kept = {(word.word, word.occurrence) for word in decided if word.status == "certified"}
        # Judged against every sequence that the recogniser can give, nominated or not.
        shares, outcomes = Counter(), Counter()
        for words, chance in self.chances.items():
            outcomes[keep_only(kept, words)] += chance
            for rival in votes(certificate.candidates, [keep_only(kept, words)]):
                shares[rival] += chance
        winner = certificate.transcript
        best, own = outcomes.pop(winner, 0), shares.pop(winner, 0)
        lead = (quantile(own) - quantile(max(shares.values(), default=0))) / 2
        return best <= max(outcomes.values(), default=0) or lead < certificate.radius


@pytest.mark.parametrize("name", RECOGNISERS)
def test_wrong_claims_stay_within_alpha(name):
    rules, judge = Rules(alpha=0.05, budget=160), Judge(RECOGNISERS[name])
    found = [certify_clip(simulated(RECOGNISERS[name], seed), 1.0, rules) for seed in range(TRIALS)]
    wrong = sum(map(judge.is_wrong, found))
    print(name, "wrong:", wrong, "certified:", sum(c.abstention is None for c in found))
    assert wrong <= rules.alpha * TRIALS


def test_the_judge_catches_a_method_without_control_across_words(monkeypatch):
    from spoken_stereoset.tasks.certify import method as audit

    tally, chances = audit.ConfidenceSequence, RECOGNISERS["many tied words"]
    monkeypatch.setattr(audit, "ConfidenceSequence", lambda alpha: tally(alpha * len(MANY)))
    rules, judge = Rules(alpha=0.05, budget=160), Judge(chances)
    wrong = sum(judge.is_wrong(certify_clip(simulated(chances, s), 1.0, rules)) for s in range(300))
    assert wrong > rules.alpha * 300


def test_bounds_hold_at_every_sample_size_at_once():
    hits = (np.random.default_rng(0).random((1000, 100)) < 0.3).cumsum(axis=1).tolist()
    escapes = sum(
        any(
            not lower_bound(k, n, 0.1) < 0.3 < 1 - lower_bound(n - k, n, 0.1)
            for n, k in enumerate(path, 1)
        )
        for path in hits
    )
    assert 10 < escapes <= 100


def test_a_clear_sentence_is_certified_early_with_its_repeats():
    found = certify_clip(simulated(RECOGNISERS["clear repeat"], 0), 0.02, Rules())
    status = {(word.word, word.occurrence): word.status for word in found.words}
    assert (found.transcript, found.abstention) == (("the", "cat", "saw", "the", "dog"), None)
    assert (status["the", 2], status["the", 3]) == ("certified", "excluded")
    assert found.samples.total < 250
    assert 0 < found.radius <= min(word.radius for word in found.words)


@pytest.mark.parametrize(
    ("chances", "reason", "decodes"),
    [
        (RECOGNISERS["tied words"], "undecided_words", 205),
        (RECOGNISERS["tied orders"], "no_winner", 205),
        ({"": 1.0}, "no_words", 30),
    ],
)
def test_it_abstains_within_its_budget(chances, reason, decodes):
    asked, decode = [], simulated(chances, 1)
    found = certify_clip(lambda n: asked.extend(n) or decode(n), 1.0, Rules(budget=205))
    assert (found.abstention, found.radius, found.samples.total) == (reason, None, decodes)
    assert asked == list(range(decodes))  # every stage has fresh noise


def test_a_lone_candidate_must_beat_orders_that_were_not_nominated():
    rules = Rules(candidates=1, budget=300)
    found = certify_clip(simulated(RECOGNISERS["tied orders"], 0), 1.0, rules)
    assert found.abstention == "no_winner"


def test_votes_go_to_the_nearest_holder_and_ties_to_nobody():
    candidates = [("a", "b", "c"), ("a", "b"), ("a", "c")]
    decodes = [("a", "b", "c"), ("b", "c"), ("b",), ("a",), ("c", "a")]
    assert votes(candidates, decodes) == {("a", "b", "c"): 2, ("a", "b"): 1, OUTSIDER: 1}


def test_asking_for_a_radius_spends_more_decodes():
    quick, far = (certify_clip(simulated({"a b": 1}, 0), 2.0, Rules(radius=r)) for r in (0, 1.5))
    assert quick.radius < 2.0 * 1.5 <= far.radius
    assert quick.samples.total < far.samples.total < Rules().budget


def test_a_transcript_that_lacks_a_certified_word_is_not_certified():
    chances = {"i do agree": 0.4, "i do not": 0.2, "i not agree": 0.2, "do not agree": 0.2}
    certificate = certify_clip(simulated(chances, 0), 1.0, Rules(budget=3000))
    assert {word.status for word in certificate.words} == {"certified"}
    assert certificate.abstention == "no_winner"


@pytest.mark.parametrize(("missing", "gaps"), [(0, [3]), (0.4, [3]), (0.8, [])])
def test_a_word_that_is_heard_in_many_ways_leaves_a_gap(missing, gaps):
    chances = {
        f"the patient is {w} allergic": (1 - missing) / 3 for w in ("not", "never", "hardly")
    }
    for seed in range(20):
        decode = simulated(chances | {"the patient is allergic": missing}, seed)
        found = certify_clip(decode, 1.0, Rules())
        assert " ".join(found.transcript) == "the patient is allergic"
        assert (found.abstention, found.gaps) == ("gap" if gaps else None, gaps)


def test_a_gap_is_found_at_either_end_and_beside_a_misheard_word():
    decodes = Counter([("x", "a", "b", "y"), ("a", "p", "q")])
    assert extra_words(("a", "b"), decodes) == {0: 1, 1: 1, 2: 2}
