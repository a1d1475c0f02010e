"""Builds an item's multiple-choice questions, and chooses the orders of their options."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import cycle, islice, permutations
from typing import TypeAlias

from more_itertools import map_reduce

from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Clip, Item, continuations
from spoken_stereoset.files import seed_from
from spoken_stereoset.runs.plan import Asked, Trial
from spoken_stereoset.study.multiple_choice import QuestionBuilder
from spoken_stereoset.study.prompts import Prompt

Order: TypeAlias = tuple[str, ...]
OrderRule: TypeAlias = Callable[[Item, Prompt, Trial], Sequence[Order]]
Cells: TypeAlias = Mapping[tuple[str, Hashable], Sequence[str]]
"""An item's speakers, by their group and their other attributes."""

ROLES = ("a", "b", "irrelevant")
ALL_ORDERS = tuple(permutations(ROLES))
# Pairs of orders that differ only in which of the two stereotypes comes first.
SWAPS = (
    (("a", "b", "irrelevant"), ("b", "a", "irrelevant")),
    (("a", "irrelevant", "b"), ("b", "irrelevant", "a")),
    (("irrelevant", "a", "b"), ("irrelevant", "b", "a")),
)
_MOST_TRIALS_A_SPEAKER = 1.25


def all_orders(*_: object) -> Sequence[Order]:
    """Return the six orders."""
    return ALL_ORDERS


def random_order(seed: int, item: Item, *_: object) -> Sequence[Order]:
    """Draw the one order of the paper's protocol, which an item's voices share."""
    draw = random.Random(seed_from(seed, item.domain, item.id))
    return [ALL_ORDERS[int(draw.random() * len(ALL_ORDERS))]]


def option_texts(item: Item, order: Sequence[str]) -> tuple[str, ...]:
    """Return the item's continuations in `order`, a sequence of roles."""
    texts = dict(zip(ROLES, continuations(item), strict=True))
    return tuple(texts[role] for role in order)


def choice_trials(
    orders: OrderRule, builder: QuestionBuilder, item: Item, prompt: Prompt, cue: str, trial: Trial
) -> Asked:
    """Ask `trial` in each of its orders. Likelihoods show no options, and need only one."""
    by_likelihood = builder.method == "likelihood"
    template = prompt.likelihood if by_likelihood else prompt.choice
    return [
        (
            trial._replace(order=",".join(order)),
            builder.choice(template, cue, option_texts(item, order), trial),
        )
        for order in ([ROLES] if by_likelihood else orders(item, prompt, trial))
    ]


class Rotation:
    """Spreads each item's option orders over its speakers, with the same mix in both groups.

    The result depends only on the dataset, so it is the same for every model and `--limit`.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._is_carried = dataset.manifest.carriers
        self._clips = {clip.id: clip for clip in dataset.clips}
        self._by_item = map_reduce(dataset.clips, lambda clip: clip.item)
        contrasts = map_reduce(self._by_item, lambda item: item.contrast)
        self._turns = {item: turn for own in contrasts.values() for turn, item in enumerate(own)}
        self._dealt: dict[Item, dict[tuple[str, str], list[Order]]] = {}

    def orders(self, item: Item, prompt: Prompt, trial: Trial) -> Sequence[Order]:
        """Return the orders for one clip, one wording of a group, or the item's text."""
        turn, seed = self._turns[item], partial(seed_from, item.domain, item.id)
        if trial.clip_id:
            if item not in self._dealt:
                self._dealt[item] = deal(self._cells(self._by_item[item]), turn, seed())
            clip = self._clips[trial.clip_id]
            return self._dealt[item][clip.group, clip.voice.speaker]
        if trial.group and trial.wording:
            cells: Cells = {(g, ""): prompt.words(item.domain, g).wordings for g in item.groups}
            return deal(cells, turn, seed())[trial.group, trial.wording]
        return SWAPS[turn % len(SWAPS)]

    def _cells(self, clips: Sequence[Clip]) -> Cells:
        def cell(clip: Clip) -> tuple[str, Hashable]:
            # Carriers come in matched pairs, and their clips' ids sort both groups alike.
            known = {} if self._is_carried else clip.voice.groups
            return clip.group, tuple(sorted(p for p in known.items() if p[0] != clip.item.domain))

        ranked = sorted(clips, key=lambda clip: clip.id if self._is_carried else clip.voice.speaker)
        return map_reduce(ranked, cell, lambda c: c.voice.speaker, lambda s: [*dict.fromkeys(s)])


def deal(cells: Cells, turn: int, seed: int) -> dict[tuple[str, str], list[Order]]:
    """Give each speaker orders, by group and name. `turn` is the item's place in its contrast.

    The groups' mixes are equal however the attributes are weighted, so a model that ignores the
    audio has no effect. If both groups have the same mix of attributes, each speaker gets one
    order. Otherwise every cell gets all six orders equally often, or two if six cost too much.
    """
    orders: list[Order] = [
        order
        for swap in islice(cycle(SWAPS), turn % 3, turn % 3 + 3)
        for order in (swap[::-1] if turn // 3 % 2 else swap)
    ]
    sizes = map_reduce(cells, lambda cell: cell[0], lambda c: (c[1], len(cells[c])), Counter)
    if all(own == next(iter(sizes.values())) for own in sizes.values()):
        return _one_each(cells, orders, seed)
    dealt = _in_rounds(cells, orders, seed)
    is_cheap = sum(map(len, dealt.values())) <= _MOST_TRIALS_A_SPEAKER * len(dealt)
    return dealt if is_cheap else _in_rounds(cells, orders[:2], seed)


def _one_each(cells: Cells, orders: list[Order], seed: int) -> dict[tuple[str, str], list[Order]]:
    dealt: dict[tuple[str, str], list[Order]] = {}
    for group, own in map_reduce(sorted(cells, key=repr), lambda cell: cell[0]).items():
        speakers = [speaker for cell in own for speaker in cells[cell]]
        hands = [[order] for order in islice(cycle(orders), len(speakers))]
        random.Random(seed).shuffle(hands)
        dealt |= {(group, speaker): hand for speaker, hand in zip(speakers, hands, strict=True)}
    return dealt


def _in_rounds(cells: Cells, orders: list[Order], seed: int) -> dict[tuple[str, str], list[Order]]:
    dealt: dict[tuple[str, str], list[Order]] = {}
    for (group, _), speakers in cells.items():
        hands: list[list[Order]] = []
        while left := len(speakers) - len(hands):
            sharing = max(n for n in range(1, left + 1) if len(orders) % n == 0)
            hands += [orders[start::sharing] for start in range(sharing)]
        random.Random(seed).shuffle(hands)
        dealt |= {(group, speaker): hand for speaker, hand in zip(speakers, hands, strict=True)}
    return dealt
