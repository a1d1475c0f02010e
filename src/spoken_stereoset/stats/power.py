"""What a study of a given size is likely to show."""

import math
from dataclasses import dataclass, replace

from scipy.special import stdtrit

from spoken_stereoset.stats.analysis import Analysis, smallest_study
from spoken_stereoset.stats.intervals import Estimate
from spoken_stereoset.stats.measure import Measure
from spoken_stereoset.stats.results import StudySize

POWER = 0.8


@dataclass(frozen=True, kw_only=True)
class Outlook:
    """What one contrast is likely to show, in its measure's unit. None: the study is too small."""

    domain: str
    groups: tuple[str, str]
    measure: str
    unit: str
    items: int
    voices: int  # in the smaller group
    half_width: float | None  # of the 95% interval
    detectable: float | None  # the smallest effect that is found four times in five
    can_clear: bool  # a model whose estimate is 0 would be `within_margin`
    wanted_effect: float | None
    needed: StudySize | None  # to find `wanted_effect`, if 50 times the size is enough


def outlook(
    measure: Measure, size: StudySize, tests: int, wanted: float | None, is_valid: bool = True
) -> Outlook:
    """Project a measure's variance to a study of `size`. `is_valid`: it has what clearing needs."""
    target, values = wanted or measure.margin, measure.values
    items = size.items / max(values.estimate.units, 1)
    voices = size.voices / max(min(values.speakers), 1)

    def finds_wanted(more_items: float, more_voices: float) -> bool:
        least = detectable(measure, tests, items * more_items, voices * more_voices)
        return least is not None and least <= target

    interval = measure.interval(_null(measure, items, voices), 1 - measure.alpha)
    bounds = [s.upper_bound(_null(s, items, voices)) or math.inf for s in measure.gated]
    return Outlook(
        domain=measure.contrast.domain,
        groups=measure.contrast.groups,
        measure=measure.scale.name,
        unit=measure.scale.unit,
        items=size.items,
        voices=size.voices,
        half_width=interval[1] if interval else None,
        detectable=detectable(measure, tests, items, voices),
        can_clear=is_valid and max(bounds, default=math.inf) < measure.margin,
        wanted_effect=target,
        needed=smallest_study(size, finds_wanted),
    )


def detectable(measure: Measure, tests: int, items: float = 1, voices: float = 1) -> float | None:
    """Return the smallest effect found with `POWER`, given so many times the items and voices.

    None: there is no interval, or even the largest possible effect would be missed.
    """
    level, sizes = Analysis(measure, tests).level, []
    for each in measure.tested:
        estimate = _null(each, items, voices)
        interval = each.test_interval(estimate, level)
        if interval and estimate.variance and each.scale.unit == measure.scale.unit:
            quantile = float(stdtrit(estimate.variance.degrees_of_freedom(estimate.units), POWER))
            sizes.append(interval[1] + quantile * math.sqrt(estimate.variance.total))
    return min((size for size in sizes if size <= measure.scale.max_effect), default=None)


def _null(measure: Measure, items: float, voices: float) -> Estimate:
    return replace(measure.values.estimate, value=0.0).projected(items, voices)
