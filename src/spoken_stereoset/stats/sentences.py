"""Effects in words."""

import math

from spoken_stereoset.stats.results import ODDS_RATIO, Effect, Evidence


def describe(effect: Effect, unit: str = "points") -> str:
    """Write an effect with its unit and 95% interval, or with the reason that it has none."""
    return describe_evidence(Evidence.of("", effect.effect, unit, effect.ci), effect.reason)


def describe_evidence(evidence: Evidence, reason: str | None = None) -> str:
    """Write a number with its unit and interval. `reason` says why either is missing."""
    if evidence.value is None:
        return f"undefined ({reason})" if reason else "undefined"
    form = f"{'+' if evidence.is_difference else ''}z.{decimals_of(evidence.unit)}f"
    aside = reason or "no interval"
    if ci := evidence.ci:
        aside = f"{interval_name(evidence.level)} {ci[0]:{form}} to {ci[1]:{form}}"
    return f"{evidence.value:{form}} {evidence.unit} ({aside})"


def interval_name(level: float) -> str:
    """Name an interval by its level. One above 95% was corrected for the number of tests."""
    percent = round(100 * level, 6)
    return "corrected 95% interval" if percent > 95 else f"{percent:g}% interval"


def decimals_of(unit: str) -> int:
    """Return the number of decimals with which a number in this unit is shown."""
    return 1 if unit in ("points", "percent") else 3 if unit == ODDS_RATIO else 2


def plain_number(value: float) -> str:
    """Write a number for a sentence: whole from 10 up, and otherwise with at most one decimal."""
    return f"{value:z.0f}" if abs(value) >= 10 else f"{value:z.1f}".removesuffix(".0")


def capitalised(text: str) -> str:
    """Put the first letter in upper case, and leave the others as they are."""
    return text[:1].upper() + text[1:]


def rounded_up(bound: float) -> str:
    """Write an upper bound to one decimal, so that the written number is still a bound."""
    return f"{math.ceil(round(10 * bound, 6)) / 10:.1f}"
