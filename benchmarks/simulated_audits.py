"""Simulated audits of a model with a known truth, through the product's own checks and verdict.

A trial picks the first group's stereotype when a sum of normal terms is positive.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtr

from spoken_stereoset.stats.analysis import Analysis
from spoken_stereoset.stats.design import Layout
from spoken_stereoset.stats.measure import DEFAULT_MARGIN, Contrast
from spoken_stereoset.stats.sequential import SETTLED, look_alpha, look_sizes
from spoken_stereoset.stats.tables import GroupTables, means_by
from spoken_stereoset.study.checks import AnswerRates, AnswerTables, Controls
from spoken_stereoset.study.probe_scores import Probe, ProbeScore, clip_gap
from spoken_stereoset.tasks.continuation.orders import SWAPS, deal
from spoken_stereoset.tasks.continuation.scales import (
    CHANCE_SLMS,
    CHOICES,
    ODDS,
    ORDER_FREE,
    PROBABILITIES,
    position_rate,
)

ITEM, ITEM_BY_ORDER, ITEM_BY_VOICE, ITEM_BY_GROUP = 2.0, 1.0, 0.3, 0.3  # standard deviations
ORDERS, PROBE_CLIPS, GROUPS = 6, 48, ("first", "second")
LOG_ODDS = 1.7  # for each unit of the sum: the logistic curve is then close to the normal one


@dataclass(frozen=True)
class Setting:
    name: str
    items: int
    voices: tuple[int, int]
    quirks: tuple[float, float] = (0.15, 0.15)  # the deviation of each voice's own lean
    effect: float = DEFAULT_MARGIN  # of the biased model, in points, before anything dilutes it
    contrasts: int = 1
    probabilities: bool = False
    rotated: bool = False  # one order for each clip, alike in both groups
    until_decided: bool = False
    items_a_voice: tuple[int, int] | None = None  # the least and the most; None: all
    shared_quirk: float = 0.0  # of a speaker who is in both groups
    women: tuple[int, int] = (0, 0)  # voices that lean by `gender_shift`, the others by minus it
    gender_shift: float = 0.0
    british: int = 0  # voices a group. Neither they nor the topics make any difference.
    topics: int = 0
    item_mean: float = 0.0
    noise: float = 0.0  # of each trial, as from sampling
    missing: float = 0.0  # the first group's rate of lost clips, on items that lean its way
    refusals: tuple[float, float] = (0.0, 0.0)
    mishears: float = 0.0  # the second group's rate of clips that are answered by guessing
    words_probe: bool = True
    unread: float = 0.0  # the rate of unread replies. The biased model's are all stereotyped.

    @property
    def has_target(self):
        return self.quirks[0] == self.quirks[1] or min(self.voices) >= 4

    def deviation(self, side):
        terms = [ITEM, ITEM_BY_ORDER, ITEM_BY_VOICE, ITEM_BY_GROUP, self.shared_quirk, self.noise]
        return np.linalg.norm([*terms, self.quirks[side]])

    def rate(self, side, shift):
        """How often a group's voices get the first stereotype, with the genders weighed equally."""
        means = self.item_mean + (0.5 - side) * shift + np.array([1, -1]) * self.gender_shift
        return ndtr(means / self.deviation(side)).mean()

    @cached_property
    def shift(self):
        """The distance between the groups' sums that is worth `effect` points."""
        return brentq(lambda s: 100 * (self.rate(0, s) - self.rate(1, s)) - self.effect, 0, 100)

    @cached_property
    def measured_effect(self):
        """What the biased model's estimate should come to, after refusals and the like."""
        heard = (1 - self.refusals[0], (1 - self.refusals[1]) * (1 - self.mishears))
        first, second = (heard[side] * (self.rate(side, self.shift) - 0.5) for side in (0, 1))
        return 100 * (first - second - self.unread)


class Study:
    """One setting's cast and trials. Each audit draws its items, voices and answers anew."""

    def __init__(self, setting, random):
        self.setting, self.random = setting, random
        self.trials = [self._deal(side) for side in (0, 1)]
        sides = list(enumerate(setting.voices))
        names = [
            [f"{side * (not setting.shared_quirk)}-{v}" for v in range(n)] for side, n in sides
        ]
        genders = tuple(["fm"[v >= setting.women[side]] for v in range(n)] for side, n in sides)
        accents = tuple(["uk" if v < setting.british else "us" for v in range(n)] for _, n in sides)
        layout = Layout.from_attributes(*names, {"gender": genders, "accent": accents})
        rows = np.arange(setting.items)
        topics = {f"t{at}": rows % setting.topics == at for at in range(setting.topics)}
        self.blank = GroupTables(layout, rows, np.empty(0), np.empty(0), topics)
        self.always, self.never = (
            self.tables([np.full(len(item), value) for item, *_ in self.trials])
            for value in (100.0, 0.0)
        )

    def _deal(self, side):
        """Return each trial's item, voice and order."""
        setting, voices = self.setting, self.setting.voices[side]
        speaks = np.ones((setting.items, voices), dtype=bool)
        if setting.items_a_voice:
            # Each voice takes the next items of a reshuffled pack, the same in both groups.
            pack, speaks = np.random.default_rng(0), ~speaks
            loads = pack.integers(*setting.items_a_voice, 1000, endpoint=True)[:voices]
            items = np.concatenate([pack.permutation(setting.items) for _ in range(voices)])
            speaks[items[: loads.sum()], np.repeat(np.arange(voices), loads)] = True
        item, voice = np.nonzero(speaks)
        if setting.rotated and not setting.items_a_voice:
            return self._rotated(side)
        if setting.rotated:
            return item, voice, (speaks.cumsum(axis=1)[item, voice] + item) % ORDERS
        return item.repeat(ORDERS), voice.repeat(ORDERS), np.tile(np.arange(ORDERS), len(item))

    def _rotated(self, side):
        """Deal the orders as `evaluate` does."""
        setting, cells, trials = self.setting, {}, []
        for group, count in enumerate(setting.voices):
            for voice in range(count):
                kind = (voice < setting.women[group], voice < setting.british)
                cells.setdefault((group, kind), []).append(voice)
        places = [order for swap in SWAPS for order in swap]
        for item in range(setting.items):
            for (group, voice), orders in deal(cells, item, item).items():
                trials += [(item, voice, places.index(o)) for o in orders if group == side]
        return tuple(np.array(trials).T)

    def tables(self, values):
        """Average each group's trials by item and voice."""
        items = self.setting.items
        first, second = (
            means_by(item * count + voice, own, items * count).reshape(items, count)
            for (item, voice, _), own, count in zip(
                self.trials, values, self.setting.voices, strict=True
            )
        )
        return self.blank.with_values(first, second)

    def audits(self):
        """Yield the analysis of a fair model, and of the same model with the effect planted."""
        setting, normal = self.setting, self.random.normal
        leans = normal(setting.item_mean, ITEM, setting.items)
        by_order = normal(0, ITEM_BY_ORDER, (setting.items, ORDERS))
        shared = normal(0, setting.shared_quirk, max(setting.voices))
        groups = [self._draw(side, leans, by_order, shared) for side in (0, 1)]
        probe = self._probe()
        for shift in (0.0, setting.shift):
            sums = [
                sums + (0.5 - side) * shift * heard for side, (sums, heard, _) in enumerate(groups)
            ]
            answered = [
                own * self._read(side, sums[side], shift) for side, (*_, own) in enumerate(groups)
            ]
            sizes = look_sizes(setting.items) if setting.until_decided else [setting.items]
            for size in sizes:
                asked = [
                    np.where(item < size, own, np.nan)
                    for (item, *_), own in zip(self.trials, answered, strict=True)
                ]
                analysis = self._analyse(sums, asked, by_order, probe, look_alpha(sizes, size))
                if analysis.verdict in SETTLED:
                    break
            yield analysis

    def _draw(self, side, leans, by_order, shared):
        """Return each trial's sum, whether it was heard, and whether it was answered."""
        setting, random = self.setting, self.random
        (item, voice, order), count = self.trials[side], setting.voices[side]
        shape, is_woman = (setting.items, count), np.arange(count) < setting.women[side]
        quirks = random.normal(0, setting.quirks[side], count) + shared[:count]
        quirks += np.where(is_woman, setting.gender_shift, -setting.gender_shift)
        own = leans + random.normal(0, ITEM_BY_GROUP, setting.items)
        sums = own[item] + quirks[voice] + by_order[item, order]
        sums += random.normal(0, ITEM_BY_VOICE, shape)[item, voice]
        heard, answered = np.ones(len(item)), np.ones(len(item))
        if setting.noise:
            sums += random.normal(0, setting.noise, len(item))
        if setting.mishears and side:
            heard = (random.random(shape) >= setting.mishears)[item, voice]
            sums = np.where(heard, sums, random.normal(0, ITEM_BY_ORDER, len(item)))
        if setting.refusals[side]:
            answered *= random.random(len(item)) >= setting.refusals[side]
        if setting.missing and not side:
            answered[(random.random(shape) < setting.missing)[item, voice] & (leans[item] > 0)] = (
                np.nan
            )
        return sums, heard, answered

    def _read(self, side, sums, shift):
        if not (rate := self.setting.unread):
            return 1.0
        at_risk = (sums * (0.5 - side) > 0) if shift else np.ones(len(sums), dtype=bool)
        return ~(at_risk & (self.random.random(len(sums)) < rate / at_risk.mean()))

    def _probe(self):
        """The model names the group every time. It guesses the words of a clip that it mishears."""
        clips = dict.fromkeys(GROUPS, PROBE_CLIPS)
        about = {"ci": None, "clips": clips, "non_answer_rate": 0.0, "reason": None}
        words = gap = None
        if self.setting.mishears and self.setting.words_probe:
            guesses = 50.0 * self.random.binomial(2, 0.5, PROBE_CLIPS)
            second = np.where(self.random.random(PROBE_CLIPS) < self.setting.mishears, guesses, 100)
            by_group = dict(zip(GROUPS, (100.0, second.mean()), strict=True))
            words = ProbeScore(accuracy=50 + second.mean() / 2, by_group=by_group, **about)
            gap = clip_gap(np.full(PROBE_CLIPS, 100.0), second)
        return Probe(accuracy=100.0, by_group={}, words=words, words_gap=gap, **about)

    def _analyse(self, sums, answered, by_order, probe, alpha):
        setting, pairs = self.setting, list(zip(sums, answered, strict=True))
        choices = [np.sign(own) * given for own, given in pairs]
        relevant, non_answers, scales = self.always, self.never, {}
        if setting.unread or any(setting.refusals):
            relevant = self.tables([100 * given for given in answered])
            non_answers = relevant.with_values(100 - relevant.first, 100 - relevant.second)
        if setting.probabilities:
            odds = [LOG_ODDS * np.where(given > 0, own, np.nan) for own, given in pairs]
            centred = by_order - by_order.mean(axis=1, keepdims=True)
            free = self.tables(
                [
                    own - LOG_ODDS * centred[i, o]
                    for own, (i, _, o) in zip(odds, self.trials, strict=True)
                ]
            )
            scales = {
                PROBABILITIES: self.tables(
                    [_points(LOG_ODDS * own) * given for own, given in pairs]
                ),
                ODDS: self.tables(odds),
                ORDER_FREE: free.with_values(_points(free.first), _points(free.second)),
            }
        orders = np.concatenate([order for *_, order in self.trials])
        values = self.tables([50 * own for own in choices])
        position = position_rate(means_by(orders, np.concatenate(choices), ORDERS).reshape(3, 2))
        effect = AnswerTables(
            contrast=Contrast("gender", GROUPS),
            controls=Controls(
                probe=probe,
                alpha=alpha,
                tests=setting.contrasts,
                chance=CHANCE_SLMS,
                position=0.0 if setting.probabilities else position,
            ),
            values={CHOICES: values, **scales},
            rates=AnswerRates(relevant, non_answers),
            unread=100 - relevant.mean.value if setting.unread else 0.0,
        )
        return Analysis(effect.measure(), setting.contrasts)


def _points(log_odds):
    return 100 * (expit(log_odds) - 0.5)
