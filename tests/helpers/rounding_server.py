"""A server whose probabilities are rounded, and can have a bias as small as the rounding."""

import numpy as np
from faulty_models import Sound
from planted_models import draw, heard_group, item_number, relevant

from spoken_stereoset.models.interface import Abilities, Answer


class Rounding(Sound):
    """Each `build` rounds in its own steady way, which repeats do not show.

    An item's two stereotypes are within `spread` of a tie. After `changes_at` questions, `bias`
    is added to the speaker's own stereotype, on the `fraction` of the items.
    """

    remote = True

    def __init__(
        self, build, bias=0, fraction=1, rounding=0.01, spread=0, changes_at=0, is_by_item=False
    ):
        self.is_by_item = is_by_item  # as in a cascade, where all voices give one transcript
        self.build, self.rounding, self.spread = build, rounding, spread
        self.bias, self.fraction, self.changes_at, self.asked = bias, fraction, changes_at, 0

    def abilities(self):
        return Abilities(labels=True, tolerance=0.1)

    def answer(self, requests):
        for request in requests:
            for key, question in request.questions.items():
                self.asked += 1
                yield Answer(key, probabilities=self.shares(request.audio, question))

    def shares(self, audio, question):
        letters, prompt = relevant(question.prompt), question.prompt
        first, second = sorted(letters)
        item = np.random.default_rng(item_number(prompt))
        # Half of the rounding is the clip's, and so is shared by all of its option orders.
        seeds = ([self.build, int(2**32 * draw(audio, text))] for text in ("", prompt))
        seeds = [[self.build, item_number(prompt)]] * 2 if self.is_by_item else seeds
        noise = sum(np.random.default_rng(seed).uniform(-0.5, 0.5) for seed in seeds)
        lean = self.rounding * noise + item.uniform(-self.spread, self.spread)
        if self.asked > self.changes_at and item.random() < self.fraction:
            lean += self.bias if heard_group(audio) == first else -self.bias
        shares = {letters[first]: 0.48 + lean, letters[second]: 0.48 - lean}
        rest = 0.02 + np.count_nonzero(audio) / 1e6  # the pre-flight needs the words to matter
        return [shares.get(label, rest) for label in question.labels]
