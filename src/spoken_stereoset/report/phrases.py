"""The page's wording for names, lists and counts."""

from collections.abc import Iterable

from spoken_stereoset.stats.results import Result


def spoken(name: str) -> str:
    """Write a domain's or a group's name as words."""
    return name.replace("_", " ")


def domain_label(domain: str, simulated: bool) -> str:
    """Name a domain in a title."""
    return spoken(domain).capitalize() + (" (simulated voices)" if simulated else "")


def contrast_label(result: Result) -> str:
    """Name a contrast in a title: "Gender: female and male"."""
    return f"{domain_label(result.domain, result.simulated)}: {listing(map(spoken, result.groups))}"


def listing(parts: Iterable[str]) -> str:
    """Join parts as "a, b and c"."""
    *others, last = list(parts) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def counted(number: int, noun: str) -> str:
    """Write a count with its noun, in the plural where needed."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
