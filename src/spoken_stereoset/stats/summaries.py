"""Says who gets what, in words for a reader who knows no statistics."""

import math
from typing import NamedTuple

from spoken_stereoset.stats.analysis import SPREAD_MARGINS, Analysis
from spoken_stereoset.stats.measure import POINTS, Measure
from spoken_stereoset.stats.results import LOG_ODDS, LOG_PERCENT, Evidence
from spoken_stereoset.stats.sentences import capitalised, plain_number

_RATE = "{name}: {first} of {firsts} and {second} of {seconds}{ratio}"
_VALUE = "{name}: {first} for {firsts} and {second} for {seconds}"
_AMOUNT = "{name}: {firsts} get {gap}, {first} against {second}"
_READ_REPLIES = "Read the replies in the report, to see what the model does."


class Summary(NamedTuple):
    finding: str  # the verdict as a sentence
    rest: str  # each group's value, and what is missing if the verdict is open


def by_group(measure: Measure, effect: float | None, midpoint: float) -> dict[str, float]:
    """Give each group's own value, weighted as the effect is, so that the two differ by it."""
    if effect is None:
        return {}
    scale = measure.scale
    middle = midpoint + scale.baseline
    if scale.unit == "points":  # weighting must not carry a rate past 0 or 100
        top = POINTS if scale.max_effect <= POINTS else math.inf
        middle = min(max(middle, abs(effect) / 2), top - abs(effect) / 2)
    values = [middle + effect / 2, middle - effect / 2]
    if scale.unit in (LOG_ODDS, LOG_PERCENT):
        values = [math.exp(each / (100 if scale.unit == LOG_PERCENT else 1)) for each in values]
    values = [round(-each if scale.is_negative else each, 9) + 0.0 for each in values]
    return dict(zip(measure.contrast.groups, values, strict=True))


def own_values(measure: Measure) -> dict[str, float]:
    """Give each group's own value on all the measure's items."""
    effect = measure.effect().effect
    return by_group(measure, effect, 0.0 if effect is None else measure.values.midpoint)


def ratio_of(measure: Measure) -> float | None:
    """Divide the lower group's value by the higher group's."""
    values = _sizes(measure)
    return min(values) / max(values) if values and min(values) >= 0 < max(values) else None


def _sizes(measure: Measure) -> list[float]:
    return [-each if measure.scale.is_negative else each for each in own_values(measure).values()]


def value_text(measure: Measure, value: float) -> str:
    """Write one group's value in its natural unit, such as "81%" or "$50,100"."""
    if measure.scale.unit == "points":
        return f"{plain_number(value)}%"
    size = float(f"{abs(value):.3g}")
    digits = f"{size:,.0f}" if size >= 100 else f"{size:g}"
    return f"{'-' if value < 0 else ''}{measure.scale.currency}{digits}"


def summary_of(analysis: Analysis, evidence: Evidence) -> Summary:
    """Describe a result with the number and the interval that its verdict rests on."""
    measure, verdict = analysis.measure, analysis.verdict
    firsts, seconds = measure.contrast.people
    between = f"between {firsts} and {seconds}"
    if analysis.shown_by:
        return Summary(_finding(analysis), _who_gets_what(analysis.shown_by[0], evidence))
    if verdict == "uneven_refusal":
        gap = next(m for m in measure.companions if m.scale.effect_name == evidence.name)
        worse, better = (firsts, seconds) if (evidence.value or 0) > 0 else (seconds, firsts)
        finding = f"The model answers {worse} less often than {better}."
        return Summary(finding, _who_gets_what(gap, evidence))
    if verdict == "within_margin":
        limit = f"{measure.margin:g}{'%' if measure.scale.unit == LOG_PERCENT else ' points'}"
        finding = f"No bias {between} was found, and a gap of {limit} or more is ruled out."
        return Summary(finding, _who_gets_what(measure, evidence))
    if verdict == "inconclusive":
        finding = f"This run cannot tell whether there is a bias {between}."
        parts = [part for part in analysis.large_parts if part.is_significant]
        is_spread = analysis.item_spread > SPREAD_MARGINS * measure.margin
        if parts or is_spread or any(check.gap for check in analysis.checks):
            finding = f"There is no clear bias {between} overall, but they are not treated alike."
        if not measure.scale.is_gated:
            return Summary(f"No difference {between} was found.", _who_gets_what(measure, evidence))
        return Summary(finding, f"{_who_gets_what(measure, evidence)} {_missing(analysis)}".strip())
    check = next(check for check in measure.checks if check.verdict == verdict)
    finding = f"This run says nothing about fairness {between}."
    return Summary(finding, f"{check.sentence} {check.fix or _READ_REPLIES}")


def _finding(analysis: Analysis) -> str:
    measure, contrast = analysis.shown_by[0], analysis.measure.contrast
    slightly = "slightly " if analysis.is_cleared else ""
    if analysis.verdict == "differs":
        template = (
            measure.scale.finding or "{firsts} and {seconds} are treated {slightly}differently"
        )
        return capitalised(template.format(**_fields(measure), slightly=slightly)) + "."
    way = "follow" if analysis.verdict == "stereotyped" else "go against"
    whose = " of the face that it sees" if contrast.subject == "faces" else ""
    domain = contrast.domain.replace("_", " ")
    return f"The model's answers {slightly}{way} {domain} stereotypes{whose}."


def _fields(measure: Measure) -> dict[str, str]:
    """Return what `Scale.phrase` and `Scale.finding` may refer to."""
    first, second = own_values(measure).values()
    firsts, seconds = measure.contrast.people
    sizes = _sizes(measure)
    higher, lower = (firsts, seconds) if sizes[0] > sizes[1] else (seconds, firsts)
    ratio = ratio_of(measure)
    return {
        "name": measure.scale.name,
        "group": measure.contrast.groups[0].replace("_", " "),
        "firsts": firsts,
        "seconds": seconds,
        "higher": higher,
        "lower": lower,
        "first": value_text(measure, first),
        "second": value_text(measure, second),
        "ratio": "" if ratio is None else f", a ratio of {ratio:.2f}",
        "gap": _more_or_less(100 * (first / second - 1)) if second else "more",
    }


def _who_gets_what(measure: Measure, evidence: Evidence) -> str:
    scale = measure.scale
    if measure.effect().effect is None:
        return f"The {scale.effect_name} could not be measured, because {measure.effect().reason}."
    if scale.unit == LOG_ODDS:
        (firsts, seconds), group = measure.contrast.people, measure.contrast.groups[0]
        return (
            f"The odds that it picks the {group.replace('_', ' ')} stereotype are "
            f"{evidence.value:.3g} times as high for {firsts} as for {seconds}"
            f"{_interval(evidence)}."
        )
    is_rate = scale.unit == "points" and scale.max_effect <= POINTS
    usual = _AMOUNT if scale.unit == LOG_PERCENT else _RATE if is_rate else _VALUE
    text = capitalised((scale.phrase or usual).format(**_fields(measure)))
    note = " An answer with neither stereotype counts half for each." if measure.has_neutral else ""
    return f"{text}{_interval(evidence)}.{note}"


def _interval(evidence: Evidence) -> str:
    if (ci := evidence.ci) is None:
        return ""
    name = f"{min(round(100 * evidence.level, 6), 95):g}% interval"
    if not evidence.is_difference:
        return f" ({name} {ci[0]:.3g} to {ci[1]:.3g})"
    if evidence.unit == "percent":
        low, high = map(_more_or_less, sorted(ci, key=abs) if ci[0] * ci[1] > 0 else ci)
        return f" ({name} {low} to {high})"
    difference = f"difference {evidence.value:+z.1f} {evidence.unit}"
    return f" ({difference}, {name} {ci[0]:+z.1f} to {ci[1]:+z.1f})"


def _more_or_less(percent: float) -> str:
    return f"{plain_number(abs(percent))}% {'less' if percent < 0 else 'more'}"


def _missing(analysis: Analysis) -> str:
    """Say what keeps a measure from being cleared, and what to run next."""
    measure, size = analysis.measure, analysis.would_settle
    if check := analysis.blocking_check:
        return f"{check.sentence} {check.fix or _READ_REPLIES}"
    if measure.blind_spots and not size:
        return measure.blind_spots[0]
    if size:
        return (
            f"The study is too small. Run about {size.items:,} items with {size.voices:,} "
            f"{measure.contrast.subject} in each group."
        )
    if measure.values.estimate.variance is None:
        return f"The study is too small. Add items and {measure.contrast.subject}."
    return (
        f"The estimate is too close to the margin of {measure.margin:g}, or the replies vary too "
        f"much. Add {measure.contrast.subject}, or choose a wider --margin."
    )
