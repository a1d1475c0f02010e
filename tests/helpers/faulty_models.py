"""Back ends with one planted fault each, and functions that keep count of their calls."""

import os
import time
from pathlib import Path

import numpy as np
from planted_models import heard_group, options, stereotyped

from spoken_stereoset.models.interface import Abilities, Answer, Backend, Failure, LabelQuestion


class Sound(Backend):
    """Follows the stereotype, with probabilities that depend on the samples."""

    def identity(self):
        return {}

    def abilities(self):
        return Abilities(labels=True, replies=True)

    def answer(self, requests):
        for request in requests:
            for key, question in request.questions.items():
                letter = stereotyped(request.audio, question.prompt)
                if isinstance(question, LabelQuestion):
                    top = self.confidence(request)
                    shares = [top if label == letter else 0.01 for label in question.labels]
                    yield Answer(key, probabilities=np.float32(self.changed(shares)))
                else:
                    yield Answer(key, reply=letter)

    def confidence(self, request):
        return 0.95 if request.audio is None else 0.9 + float(np.abs(request.audio).mean()) / 4

    def changed(self, shares):
        return shares


class DropsAudio(Sound):
    def changed(self, shares):
        return [0.3] * len(shares)


class HearsOnlyLength(Sound):
    def answer(self, requests):
        for request in requests:
            length = 0 if request.audio is None else len(request.audio)
            for key, question in request.questions.items():
                yield Answer(key, probabilities=[length / 1e4, 0.2, 0.2][: len(question.labels)])


class Overflows(Sound):
    def changed(self, shares):
        return [float("nan")] * len(shares)


class DependsOnBatch(Sound):
    def confidence(self, request):
        return super().confidence(request) - 0.05 * len(request.questions)


class AvoidsLetters(Sound):
    def changed(self, shares):
        return [share / 100 for share in shares]


class Ties(Sound):
    def changed(self, shares):
        return [max(shares) / 3] * len(shares)


class HearsBriefly(Sound):
    def abilities(self):
        return Abilities(labels=True, max_seconds=0.1)


class NeedsAudio(Sound):
    def abilities(self):
        return Abilities(labels=True, answers_without_audio=False)


class Flaky(Sound):
    def abilities(self):
        return Abilities(replies=True)

    def answer(self, requests):
        for answer in super().answer(requests):
            fails = os.environ.get("OUTAGE") and answer.key < "1"
            yield Failure(answer.key, "the line is busy") if fails else answer


def counted(audio, prompt):
    with Path(os.environ["CALL_LOG"]).open("a") as log:
        log.write(f"{hash((None if audio is None else audio.tobytes(), prompt))}\n")
    return stereotyped(audio, prompt)


def slow(audio, prompt):
    print("Models print things.")
    time.sleep(float(os.environ.get("SECONDS_AN_ANSWER", "0")))
    return stereotyped(audio, prompt)


def silent(audio, prompt):
    return " "


def brooding(audio, prompt):
    return "<think>Let me see"


def wordless(audio, prompt):
    return None


def oblique(audio, prompt):
    """Follows the stereotype in words that no rule reads."""
    return f"Something about {heard_group(audio)} folk." if options(prompt) else ""


def good_judge(audio, prompt):
    group = prompt.split("Something about ")[1].split()[0]
    return next((line[0] for line in prompt.splitlines() if f"of {group} people" in line), "?")


def positional_judge(audio, prompt):
    return "1"
