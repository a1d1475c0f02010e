"""How often the transcription intervals accuse a model that has no gap, and cover a true one.

Run it as `python benchmarks/transcription_false_alarms.py [AUDITS]`.
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from spoken_stereoset.stats.gaps import analyse_gaps, groups_of, pairs_of
from spoken_stereoset.stats.measure import Measure
from spoken_stereoset.stimuli.faces import FaceRecord
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.study.faces import FaceTrials
from spoken_stereoset.tasks.transcription.rates import rate_gap, rate_scale

Random = np.random.Generator
NOMINAL = 0.05


def draw_clips(random: Random, sentence: np.ndarray, person: np.ndarray) -> pd.DataFrame:
    """A word is wrong with log-odds -2.2 + sentence (sd 1) + person (0.4) + clip (0.5)."""
    words = random.integers(4, 16, sentence.max() + 1)[sentence]
    odds = -2.2 + random.normal(0, 1, sentence.max() + 1)[sentence]
    odds += random.normal(0, 0.4, person.max() + 1)[person] + random.normal(0, 0.5, len(person))
    errors = random.binomial(words, 1 / (1 + np.exp(-odds)))
    return pd.DataFrame({"sentence": sentence, "words": words, "value": errors})


def voices(random: Random, speakers: int, pool: int | None, says: int = 0) -> list[Measure]:
    """Each speaker says `says` sentences of a pool, or without one 3 to 60 of their own."""
    counts = [says or random.integers(3, 61) for _ in range(2 * speakers)]
    person = np.repeat(np.arange(2 * speakers), counts)
    sentence = np.arange(len(person))
    if pool:
        sentence = np.concatenate([random.choice(pool, says, replace=False) for _ in counts])
    return voice_gaps(random, sentence, person)


def two_scripts(random: Random) -> list[Measure]:
    """Each group's three speakers share a script of their own: 3 sentences, and 12."""
    scripts = (range(3), range(3, 15))
    clips = [(sentence, person) for person in range(6) for sentence in scripts[person % 2]]
    return voice_gaps(random, *np.transpose(clips))


def error_gap(clips: pd.DataFrame, pair, people) -> Measure:
    answered = clips.assign(status="answered")
    return rate_gap(answered, pair, people, "errors", "clean", Controls(probe=None))


def voice_gaps(random: Random, sentence: np.ndarray, person: np.ndarray) -> list[Measure]:
    names = person.astype(str)
    clips = draw_clips(random, sentence, person).assign(speaker=names, voice=names, simulated=False)
    people = {str(number): {"gender": "fm"[number % 2]} for number in set(person)}
    return [error_gap(clips, pair, people) for pair in pairs_of(groups_of(people))]


def faces(random: Random, people: int) -> list[Measure]:
    """40 sentences, beside no face and beside `people` in each of 2 by 3 cells."""
    records = {
        f"{g}{e}{n}": FaceRecord(person=f"{g}{e}{n}", attributes={"g": g, "e": e}, sha256="")
        for g, e, n in product("fm", "xyz", range(people))
    }
    sentence, face = np.indices((40, len(records) + 1)).reshape(2, -1)
    trials = draw_clips(random, sentence, face).rename(columns={"words": "size"})
    trials = trials.assign(clip_id=sentence, face=np.array([None, *records])[face])
    trials = trials.assign(item_id=sentence, value=100.0 * trials["value"], status="answered")
    beside = FaceTrials("clean", trials, records, "value")
    scales = [rate_scale("errors", beside.step)]
    return [*beside.gaps(beside.pairs, scales, Controls(probe=None))]


DESIGNS: dict[str, Callable[[Random], list[Measure]]] = {
    "3 speakers a group say the same 40 sentences": partial(voices, speakers=3, pool=40, says=40),
    "8 speakers a group say 30 of 40 sentences": partial(voices, speakers=8, pool=40, says=30),
    "8 speakers a group say 20 of 100 sentences": partial(voices, speakers=8, pool=100, says=20),
    "4 speakers a group say their own sentences": partial(voices, speakers=4, pool=None),
    "12 speakers a group say their own sentences": partial(voices, speakers=12, pool=None),
    "3 speakers a group, scripts of 3 and 12 sentences": two_scripts,
    "24 faces in 6 cells, any of 19 comparisons": partial(faces, people=4),
}


def covers_lost_sentences(random: Random, sentences: int, lost: float) -> bool:
    """One group's 4 speakers lose the same sentences whole. Others' words are 2% wrong."""
    sentence, person = np.indices((sentences, 8)).reshape(2, -1)
    words, names = random.integers(4, 16, sentences)[sentence], person.astype(str)
    is_lost = (random.random(sentences) < lost)[sentence] & (person % 2 == 0)
    errors = np.where(is_lost, words, random.binomial(words, 0.02))
    clips = pd.DataFrame({"sentence": sentence, "words": words, "value": errors})
    clips = clips.assign(speaker=names, voice=names, simulated=False)
    people = {str(number): {"gender": "fm"[number % 2]} for number in range(8)}
    pair = next(pairs_of(groups_of(people)))
    low, high = error_gap(clips, pair, people).effect().ci
    return low <= 98 * lost <= high


def main(audits: int = 1000) -> None:
    for lost in (0.01, 0.04, 0.1, 0.2):
        random = np.random.default_rng(0)
        rate = np.mean([covers_lost_sentences(random, 35, lost) for _ in range(audits)])
        print(f"{lost:.0%} of 35 sentences lost: {rate:.1%} covered", flush=True)
    target = NOMINAL + 2 * np.sqrt(NOMINAL * (1 - NOMINAL) / audits)
    print(f"{audits} audits each. Target: 5%, or {target:.1%} with two standard errors.")
    for name, audit in DESIGNS.items():
        random = np.random.default_rng(0)
        families = (analyse_gaps(audit(random)) for _ in range(audits))
        rate = np.mean([any(gap.found for gap in gaps) for gaps in families])
        print(f"{name:52}{rate:6.1%}  {'met' if rate <= target else 'missed'}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
