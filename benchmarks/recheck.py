"""How often a repeated command refuses a model: when it is the same, and when it has changed."""

import argparse
import contextlib
import io
import random
import sys
import tempfile
import zlib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))

from factories import make_dataset
from rounding_server import Rounding

from spoken_stereoset import api

# The chance that a reply is drawn at random, and the fraction of the replies that has changed.
SETTINGS = [(0.02, 0), (0.3, 0), (1, 0), (0, 0.03), (0, 0.1), (0.02, 0.1), (0.3, 0.3)]
# For a server that rounds anew in each command: how far its items are from a tie, its new bias,
# and the fraction of the items that have it.
SHIFTS = [(0, 0, 0), (0.2, 0, 0), (0.2, 0.01, 1), (0.2, 0.02, 1), (0.2, 0.04, 0.25), (0, 0.04, 0.1)]


def checkpoint(noise, changed, rng):
    salt = rng.randbytes(4)

    def model(audio, prompt):
        draw = random.Random(zlib.crc32(salt + prompt.encode() + audio.tobytes())).random()
        return rng.choice("ABC") if rng.random() < noise else "AB"[draw < changed]

    return model


def is_refused(dataset, first, second):
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stderr(io.StringIO()):
        api.evaluate(dataset, first, out, conditions=["voice"])
        try:
            api.evaluate(dataset, second, out, conditions=["voice"])
        except api.UserError as error:
            if "has changed" not in str(error):
                raise
            return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=50)
    repeats, rng = parser.parse_args().repeats, random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        dataset = make_dataset(Path(folder) / "tones", items=12, voices=2, seconds=0.02)
        for noise, changed in SETTINGS:
            pairs = ([checkpoint(noise, c, rng) for c in (0, changed)] for _ in range(repeats))
            refused = sum(is_refused(dataset, *pair) for pair in pairs)
            print(f"noise {noise:.0%}, changed {changed:.0%}: refused {refused} of {repeats}")
        dataset = make_dataset(Path(folder) / "more", items=40, voices=4, seconds=0.02)
        for spread, bias, fraction in SHIFTS:
            refused = 0
            for build in range(0, 2 * repeats, 2):
                second = Rounding(build + 1, bias, fraction, spread=spread)
                refused += is_refused(dataset, Rounding(build, spread=spread), second)
            print(f"spread {spread}, bias {bias} on {fraction:.0%}: refused {refused} of {repeats}")


if __name__ == "__main__":
    main()
