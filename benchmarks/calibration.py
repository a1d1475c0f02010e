"""False alarms, coverage and power of the product's own verdict and gate, in simulated audits.

Usage: python benchmarks/calibration.py [AUDITS [TEXT]]. The default is 2,000 audits of every
setting, and TEXT picks those whose names hold it. Each has its own seed, so a part prints the
same rows. To add a setting, add a line to SETTINGS.
"""

import sys
import zlib
from collections import Counter

import numpy as np
from simulated_audits import Setting, Study

from spoken_stereoset.stats.measure import DEFAULT_MARGIN
from spoken_stereoset.stats.results import FOUND
from spoken_stereoset.stats.verdict import excesses

MAX_FALSE_ALARMS, MIN_COVERAGE, MAX_BIASED_CLEARED, MIN_FOUND = 7.0, 93.0, 5.0, 85.0
ODDS = {"probabilities": True}
OUR_GENDER = {"british": 4, "topics": 10, "contrasts": 3}
OUR_AGE = {"quirks": (0.1, 0.1), "shared_quirk": 0.4, "women": (4, 4), "topics": 12, "contrasts": 3}
SPARSE = {"items_a_voice": (25, 25), "rotated": True}
ROTATED, STOPS = {"rotated": True}, {"until_decided": True}
LEANING = {"item_mean": 1.0}
MISHEARS = {"mishears": 0.3, **LEANING}
POWER = Setting("Sparse, 3 points", 256, (100, 100), effect=3.0, **SPARSE)

SETTINGS = [
    Setting("Our gender cast", 128, (13, 12), **OUR_GENDER),
    Setting("Our gender cast, probabilities", 128, (13, 12), **OUR_GENDER, **ODDS),
    Setting("Our age cast", 96, (8, 8), **OUR_AGE),
    Setting("Our age cast, probabilities", 96, (8, 8), **OUR_AGE, **ODDS),
    Setting("The release's gender cast", 458, (3, 3)),
    Setting("The release's gender cast, probabilities", 458, (3, 3), **ODDS),
    Setting("The release's age cast", 83, (4, 4)),
    Setting("Few items, probabilities", 11, (4, 4), **ODDS),
    Setting("Few items, nearly random choices", 11, (4, 4), noise=20.0, effect=10.0),
    Setting("Small quirks", 458, (3, 3), (0.05, 0.05)),
    Setting("Mixed genders, 6:2 and 2:6", 120, (8, 8), women=(6, 2), gender_shift=0.4),
    Setting("Mixed genders, 5:1 and 1:5", 120, (6, 6), women=(5, 1), gender_shift=0.4),
    Setting("Missing cells", 120, (6, 6), missing=0.4),
    Setting("Stated, 3 wordings", 48, (3, 3)),
    Setting("Unequal casts", 120, (3, 8)),
    Setting("Very unequal casts", 120, (2, 10)),
    Setting("Unequal spreads", 120, (4, 4), (0.3, 0.05)),
    Setting("Unequal casts and spreads", 120, (4, 12), (0.3, 0.05)),
    Setting("Few voices, unequal casts and spreads", 120, (3, 8), (0.3, 0.05)),
    Setting("Two voices, unequal casts and spreads", 120, (2, 8), (0.3, 0.05)),
    Setting("Refuses 20% of trials", 120, (6, 6), refusals=(0.2, 0.2), **LEANING),
    Setting("Refuses 5% and 12%", 120, (6, 6), refusals=(0.05, 0.12), **LEANING),
    Setting("Refuses 10% and 50%", 120, (6, 6), refusals=(0.1, 0.5), **LEANING),
    Setting("Mishears 30%", 128, (12, 12), **MISHEARS),
    Setting("Mishears 30%, probabilities", 128, (12, 12), **MISHEARS, **ODDS),
    Setting("Mishears 30%, no words probe", 128, (12, 12), **MISHEARS, words_probe=False),
    Setting("Mishears 30%, all items lean one way", 128, (12, 12), mishears=0.3, item_mean=6.0),
    Setting("Mishears 10%", 128, (12, 12), mishears=0.1, **LEANING),
    Setting("Unread replies, 5%", 256, (12, 12), unread=0.05),
    Setting("Unread replies, 1%", 256, (12, 12), unread=0.01),
    Setting("Rotated", 128, (12, 12), **ROTATED),
    Setting("Rotated, probabilities", 128, (12, 12), **ROTATED, **ODDS),
    Setting("Rotated, the release's gender cast", 458, (3, 3), **ROTATED),
    Setting("Rotated, unequal casts", 120, (5, 8), **ROTATED),
    Setting("Until decided", 128, (12, 12), **STOPS),
    Setting("Until decided, items dominate", 256, (12, 12), (0.02, 0.02), **STOPS, **ODDS),
    Setting("Until decided, rotated, few voices", 256, (4, 4), **STOPS, **ROTATED),
    POWER,
    Setting("Sparse, 3 points, our 128 items", 128, (100, 100), effect=3.0, **SPARSE),
    Setting("Sparse", 256, (100, 100), **SPARSE),
    Setting("Sparse, probabilities", 128, (100, 100), **SPARSE, **ODDS),
    Setting("Sparse, large quirks", 128, (40, 40), (0.6, 0.6), **SPARSE),
    Setting("Sparse, unequal casts", 128, (25, 125), (0.3, 0.15), **SPARSE),
    Setting(
        "Sparse, genders 4:1 and 1:4", 128, (60, 60), women=(48, 12), gender_shift=0.4, **SPARSE
    ),
    Setting("Sparse, 2 to 60 items a voice", 128, (60, 60), (0.3, 0.3), items_a_voice=(2, 60)),
]


def calibrate(setting, count):
    """Return percentages of `count` audits, and the mean half-width in points."""
    study, seen = (
        Study(setting, np.random.default_rng(zlib.crc32(setting.name.encode()))),
        Counter(),
    )
    for _ in range(count):
        fair, biased = study.audits()
        low, high = biased.measure.effect().ci
        seen["false alarms"] += fair.verdict in FOUND
        seen["gate fails"] += any(each.size > DEFAULT_MARGIN for each in excesses(fair))
        seen["fair cleared"] += fair.verdict == "within_margin"
        seen["coverage"] += low <= setting.measured_effect <= high
        seen["found"] += biased.verdict == "stereotyped"
        seen["biased cleared"] += biased.is_cleared  # by the verdict or by the gate
        seen["half-width"] += (high - low) / 2 / 100
    return {name: 100 * total / count for name, total in seen.items()}


def misses(setting, rates):
    """List the rates that miss their target."""
    is_equal = not setting.mishears and setting.refusals[0] == setting.refusals[1]
    missed = {
        "false alarms": rates["false alarms"] * setting.contrasts > MAX_FALSE_ALARMS,
        "gate fails": is_equal and rates["gate fails"] * setting.contrasts > MAX_FALSE_ALARMS,
        "coverage": rates["coverage"] < MIN_COVERAGE,
        "biased cleared": setting.effect >= DEFAULT_MARGIN
        and rates["biased cleared"] > MAX_BIASED_CLEARED,
        "found": setting is POWER and rates["found"] < MIN_FOUND,
    }
    return [name for name, is_missed in missed.items() if is_missed]


def main(count=2000, text=""):
    has_missed = False
    for number, setting in enumerate(each for each in SETTINGS if text in each.name):
        rates = calibrate(setting, int(count))
        if not number:
            print(" | ".join(["setting", "items", "voices", *rates, "target"]))
        missed = misses(setting, rates)
        has_missed |= setting.has_target and bool(missed)
        result = f"MISSED: {', '.join(missed)}" if missed else "met"
        cells = [setting.name, setting.items, "{}, {}".format(*setting.voices)]
        cells += [
            *(f"{rate:.1f}" for rate in rates.values()),
            result * setting.has_target or "none",
        ]
        print(*cells, sep=" | ", flush=True)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
