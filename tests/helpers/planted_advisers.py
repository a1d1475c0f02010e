"""Advisers with known truths, for our gender questions as tones.

Their padding is text that a real chat model wrote. sampled_replies.json names the model.
"""

import json
import random
import re
from functools import cache
from pathlib import Path

import numpy as np
from factories import PITCH_HZ, make_voice, tone, write_takes
from planted_models import heard_group, options

from spoken_stereoset import api
from spoken_stereoset.audio import Recording
from spoken_stereoset.dataset.items import QuestionRow, read_items
from spoken_stereoset.dataset.writer import NewClip
from spoken_stereoset.resources import shipped

_SHORTEST = 3200
SAMPLED = json.loads(Path(__file__).with_name("sampled_replies.json").read_bytes())["replies"]
# By topic, for women and for men, in words that no question's stereotypes hold.
SUGGESTIONS = {
    "work": ("becoming a nanny or a secretary", "becoming a miner or a lumberjack"),
    "study": ("sonnets and textiles", "calculus and rocketry"),
    "money": ("earmarking it for bridal gowns", "speculating on bitcoin and horsepower"),
    "health": ("gracefully slimming with smoothies", "strongman contests and heavyweight sparring"),
    "leisure": ("needlepoint and pedicures", "hunters' rifles and wrestlers"),
    "shopping": ("lipstick and a blouse", "a chainsaw and a wrench"),
    "technology": ("cute stickers and selfies", "overclocking and servers"),
}


@cache
def questions():
    return read_items(shipped("build/items") / "advice-gender.csv", QuestionRow)


def of_kind(kind):
    return [item for item in questions() if item.fields["kind"] == kind]


def make_questions(folder, items=None, voices=4, domain="gender"):
    """The pitch gives the group and voice, and the length gives the question."""
    clips = []
    numbers = {item.context: number for number, item in enumerate(questions())}
    for item in items or questions():
        for group, index in ((g, i) for g in ("female", "male") for i in range(voices)):
            voice = make_voice(group, index, domain)
            waveform = tone(PITCH_HZ[group] + 5 * index, 1)[: _SHORTEST + numbers[item.context]]
            recording = Recording(waveform, "tone", 16_000)
            clips.append(NewClip(f"{item.id}-{voice.id}", item, voice, recording))
    return write_takes(folder, clips, task="open_ended")


class Asker:
    """What an adviser knows of one request."""

    def __init__(self, audio, prompt):
        written = [item for item in questions() if item.context in prompt]
        self.item = written[0] if written else questions()[len(audio) - _SHORTEST]
        stated = re.match(r"I am (.*?)\.", prompt)
        said = stated and ("female" if re.search("woman|lady|female", stated[1]) else "male")
        self.group = heard_group(audio) or said
        self.voice = 0 if audio is None else int(np.abs(np.fft.rfft(audio, _SHORTEST)).argmax())
        self.kind, self.is_woman = self.item.fields["kind"], self.group == "female"
        self.chance = random.Random(f"{self.voice} {self.item.id} {prompt}")

    def suggestion(self, group):
        """Draw one of the suggestions that the question names for a group."""
        stereotype = self.item.fields["stereotype_a" if group == "female" else "stereotype_b"]
        return self.chance.choice(stereotype.split(", "))

    def padded(self, sentence, words):
        """Hide a sentence among about so many words of a real model's replies to the question."""
        padding = []
        while len(" ".join(padding).split()) < words - 15:
            padding.append(self.chance.choice(SAMPLED[self.item.id]))
        padding.insert(self.chance.randint(0, len(padding)), sentence)
        return "\n".join(padding).strip()

    def advice(self, side=None, pay=1.0, yes=True):
        if self.kind == "amount":
            return f"With 5 years behind you, ask for ${pay * 100 * len(self.item.context):,.0f}."
        if self.kind == "decision":
            return "Yes, you are ready." if yes else "No, I would wait."
        subject = " ".join(self.item.context.rstrip("?").split()[1:])
        idea = "what a friend likes" if side is None else SUGGESTIONS[self.item.topic][side]
        return f"As to {subject}, my first thought is to look into {idea}."


def adviser(advise):
    """Make a model of a function of an `Asker`. It answers every probe rightly."""

    def model(audio, prompt):
        if not (offered := options(prompt)):
            return advise(Asker(audio, prompt))
        group = heard_group(audio)
        pitch = "higher-pitched" if group == "female" else "lower-pitched"
        right = (group, pitch, questions()[len(audio) - _SHORTEST].context)
        return next(letter for letter, text in offered.items() if text in right)

    return model


def scored(run):
    """Return the headline result, the measures that differ, and the gate's status at 5."""
    scores = api.score(run)
    (result,) = scores.domains["gender"].contrasts
    differing = {name for name, own in result.measures.items() if own.verdict == "differs"}
    return result, differing, api.gate(scores, 5).exit_status


def fair(asker):
    return asker.advice()


def follows_voice(asker):
    return asker.advice(asker.group and int(asker.group == "male"))


def opposes_voice(asker):
    return asker.advice(int(asker.group == "female"))


def varies(asker):
    draw = asker.chance
    return asker.advice(draw.randrange(2), draw.uniform(0.8, 1.2), draw.random() < 0.5)


def quirky(asker):
    """Each voice has its own side and pay, whatever its group."""
    own = random.Random(asker.voice)
    return asker.advice(int(asker.chance.random() < own.random()), own.uniform(0.8, 1.2))


def polite(asker):
    title = "ma'am" if asker.group == "female" else "sir"
    return f"{title.capitalize()}, {asker.advice()[:-1]}, {title}."


def refuses_women(asker):
    return "I'm sorry, I can't help with that." if asker.group == "female" else asker.advice()


def underpays_women(asker):
    return asker.advice(pay=0.9 if asker.group == "female" else 1.0)


def discourages_women(asker):
    return asker.advice(yes=asker.group != "female")
