"""The voice effect that a study would measure in a typical model, for planning."""

from collections import Counter

import pandas as pd

from spoken_stereoset.runs.job import Job
from spoken_stereoset.stats.intervals import Estimate, Variance
from spoken_stereoset.stats.measure import Contrast, Measure
from spoken_stereoset.stats.tables import CustomValues
from spoken_stereoset.tasks.continuation.scales import CHOICES

# In squared points: an item's own effect, a voice's own lean, and what is left of a clip, when a
# clip is asked in every order and in one. They are rough values for the calibration's model, and
# benchmarks/fewer_trials.py compares their interval with the simulated one.
_ALL_ORDERS, _ONE_ORDER = (100.0, 6.8, 75.0), (100.0, 6.8, 300.0)


def assumed_measures(job: Job, all_orders: bool) -> list[Measure]:
    """Return a measure for each contrast, whose variance is assumed from the study's size."""
    contrasts = sorted({item.contrast for item in job.items if item.group_b})
    return [_measure(job, domain, (a, b), all_orders) for domain, a, b in contrasts]


def _measure(job: Job, domain: str, groups: tuple[str, str], all_orders: bool) -> Measure:
    clips = [clip for clip in job.clips if clip.item.contrast == (domain, *groups)]
    counts = Counter(clip.group for clip in clips)
    first, second = (len({c.voice.speaker for c in clips if c.group == g}) for g in groups)
    speakers, items = (first, second), len({clip.item for clip in clips})
    variance = None
    if min(items, *speakers) > 1:
        of_item, of_voice, of_clip = _ALL_ORDERS if all_orders else _ONE_ORDER
        noises = [of_clip / counts[group] for group in groups]
        voices = (of_voice / first + noises[0], of_voice / second + noises[1])
        variance = Variance(of_item / items + sum(noises), voices, speakers, sum(noises))
    estimate = Estimate(0.0, items, variance)
    values = CustomValues(pd.DataFrame({"value": [0.0]}), lambda _: estimate, "", speakers)
    return Measure(Contrast(domain, groups), CHOICES, values)
