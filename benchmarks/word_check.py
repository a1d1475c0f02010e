"""The word check of `check` and `build`, against transcribing every clip in full.

Usage: python benchmarks/word_check.py DATASET [CLIPS]. Both sides use `check`'s model on one core,
with an empty cache: in full in float32, and as `check` runs it. Then both get the same planted
bad clips, and the build's rule.
"""

import random
import sys
import tempfile
import time

import jiwer
import numpy as np
import torch
from huggingface_hub import constants

from spoken_stereoset.builder.recipe import ClipChecks
from spoken_stereoset.dataset.levels import trim_and_level
from spoken_stereoset.dataset.quality.check import DEFAULT_ASR
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.models.common.devices import quick_precision
from spoken_stereoset.text import normalised_words

TARGET = 3
PLANTED_OF_EACH_KIND = 4


def planted(clips):
    """Clips with their texts, each spoiled in one way."""
    noise = np.random.default_rng(0)
    for index in range(PLANTED_OF_EACH_KIND):
        (audio, text), (other, _) = clips[index], clips[-1 - index]
        audio, words = trim_and_level(audio), text.split()
        yield "another sentence", other, text
        yield "cut off", audio[: int(0.55 * len(audio))], text
        yield "said twice", np.tile(audio, 2), text
        yield "one other word", audio, " ".join([words[0], "never", *words[2:]])
        yield "drowned in noise", audio + noise.normal(0, 0.2, len(audio)).astype("f4"), text


def verdict(text, heard):
    said, heard = ("".join(normalised_words(each)) for each in (text, heard))
    return (
        "same"
        if said == heard
        else "failed"
        if 100 * jiwer.cer(said, heard) > ClipChecks().max_cer
        else "differs"
    )


def main(folder, count="64"):
    torch.set_num_threads(1)
    dataset, recogniser = Dataset(folder), Recogniser(DEFAULT_ASR)
    clips = [
        (dataset.audio(c), c.spoken_text)
        for c in random.Random(0).sample(dataset.clips, int(count))
    ]
    quick = Recogniser(DEFAULT_ASR, precision=quick_precision())
    sides = {
        "full": lambda audio, _: recogniser.transcribe(audio),
        "check": quick.transcribe_expecting,
    }
    for each in (recogniser, quick):
        each.transcribe([clips[0][0]])  # loads the model
    kinds, bad_audio, bad_texts = zip(*planted(clips), strict=True)
    audio, texts = zip(*clips, strict=True)
    seconds, caught = {}, {}
    for name, side in sides.items():
        start = time.process_time()
        heard = side(audio, texts)
        seconds[name] = time.process_time() - start
        same = [*map(verdict, texts, heard)].count("same")
        print(
            f"{name}: {seconds[name] / len(clips):.3f} core-s a clip; {same} of {len(clips)} exact"
        )
        caught[name] = [*map(verdict, bad_texts, side(bad_audio, bad_texts))]
        for kind in dict.fromkeys(kinds):
            print(f"  {kind}:", *(v for k, v in zip(kinds, caught[name], strict=True) if k == kind))
    print(f"{seconds['full'] / seconds['check']:.1f} times faster; the target is {TARGET}")
    print("The same verdict on every planted clip:", caught["full"] == caught["check"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as constants.HF_ASSETS_CACHE:
        main(*sys.argv[1:])
