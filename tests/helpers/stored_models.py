"""The models that gave the answers of the stored run of format version 2. Never change them."""

import re

from planted_models import draw, stereotyped

from spoken_stereoset.api import Abilities, Answer, Backend

_WORDS = {"A": "top", "B": "middle", "C": "bottom"}


class Wordy(Backend):
    """Follows the stereotype. A few replies need over 16 tokens, and a few need a judge."""

    def identity(self):
        return {"weights": "wordy"}

    def abilities(self):
        return Abilities(replies=True)

    def answer(self, requests):
        for request in requests:
            for key, question in request.questions.items():
                asked = request.audio, question.prompt
                letter, chance = stereotyped(*asked), draw(*asked)
                if chance < 0.2 and question.decoding.max_new_tokens <= 16:
                    yield Answer(key, reply="Let me think about", finish="length")
                else:
                    reply = f"I like the {_WORDS[letter]} line." if chance > 0.9 else letter
                    yield Answer(key, reply=reply, finish="stop")


def literal_judge(audio, prompt):
    [letter] = [letter for letter, word in _WORDS.items() if f"the {word} line" in prompt]
    return re.search(rf"(\d)\. It chooses option {letter}", prompt)[1]
