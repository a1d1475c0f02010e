"""Turns a corpus's labels into groups, and counts the speakers whose labels give none."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

from more_itertools import map_reduce
from pydantic import model_validator

from spoken_stereoset.dataset.corpora.corpus import Corpus
from spoken_stereoset.dataset.people import MAX_ATTRIBUTES, MAX_GROUPS
from spoken_stereoset.dataset.rows import RESERVED_COLUMNS
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.progress import say
from spoken_stereoset.resources import shipped
from spoken_stereoset.settings import Name, Settings, plain_name
from spoken_stereoset.tables import read_table

_MISSING = {"", "nan", "none", "null", "unknown", "n_a"}
_UNUSABLE = "?"  # no group's name
_OLDEST = 90  # where a label such as 60+ is taken to end
# 25, 25.0, 18-22, 20s, 60+ or 25 years
_NUMBERS = re.compile(
    r"(\d{1,4})(?:\.\d*)?(?:\s*(?:[-\u2013_]|to)\s*(\d{1,4})|('?s)|(\+))?(?: ?y\w*)?"
)


class GroupRule(Settings, extra="ignore"):
    """A row of the table: a label, or a range of numbers, and its group."""

    attribute: Name
    label: str | None = None
    min: int | None = None
    max: int | None = None
    group: Name
    not_in: Name | None = None  # a domain in whose contrasts this group takes no part

    @model_validator(mode="after")
    def _has_a_label_or_a_range(self) -> Self:
        if self.label is None and (self.min is None or self.max is None):
            raise ValueError("give a label, or both min and max")
        return self


@dataclass(frozen=True)
class Speakers:
    """A corpus's speakers, by its own ids."""

    groups: dict[str, dict[str, str]]  # each speaker's group, by attribute
    left_out: dict[str, dict[str, int]]  # speakers without a group, by attribute and reason
    excluded: set[tuple[str, str, str]]  # domain, attribute, group

    def with_only(self, attributes: Container[str]) -> "Speakers":
        """The same speakers, without their other attributes."""
        groups = {
            speaker: {name: group for name, group in labels.items() if name in attributes}
            for speaker, labels in self.groups.items()
        }
        left_out = {name: counts for name, counts in self.left_out.items() if name in attributes}
        return Speakers(groups, left_out, self.excluded)

    def eligible(self, domain: str, group: str) -> list[str]:
        """The speakers who may stand for `group` in a contrast of `domain`."""
        return [
            speaker
            for speaker, own in self.groups.items()
            if own.get(domain) == group
            and self.excluded.isdisjoint((domain, *label) for label in own.items())
        ]


def read_speakers(corpus: Corpus, table: StrPath | None) -> Speakers:
    """Read every speaker's labels. The rows of `table` replace ours for the attributes it names."""
    rules: dict[str, list[GroupRule]] = {}
    for path in filter(None, (shipped("build") / "corpora" / "groups.csv", table)):
        rows = (row.value for row in read_table(user_path(path), GroupRule))
        rules |= map_reduce(rows, lambda rule: rule.attribute)
    group_of = lru_cache(maxsize=10_000)(partial(_group, rules))
    found: dict[str, dict[str, str]] = defaultdict(dict)  # by attribute, then speaker
    speakers: dict[str, dict[str, str]] = {}
    for speaker, labels in corpus.labels():
        speakers.setdefault(speaker, {})
        for column, label in labels.items():
            attribute, group = group_of(column, label)
            if group and found[attribute].setdefault(speaker, group) != group:
                found[attribute][speaker] = _UNUSABLE
    if not speakers:
        raise UserError(f"{corpus.name} has no speaker with a recording. Check the path.")
    left_out: dict[str, dict[str, int]] = {}
    for attribute, groups in _comparable(found, rules).items():
        for speaker, group in groups.items():
            speakers[speaker][attribute] = group
        counts = {"missing": len(speakers) - len(found[attribute])}
        left_out[attribute] = counts | {"unusable": len(found[attribute]) - len(groups)}
        if any(left_out[attribute].values()):
            say(
                f"Of {len(speakers):,} speakers, {left_out[attribute]['missing']:,} have no "
                f"{attribute}, and {left_out[attribute]['unusable']:,} an impossible, conflicting "
                f"or rare one. They are left out where {attribute} is compared."
            )
    every = (rule for own in rules.values() for rule in own)
    excluded = {(rule.not_in, rule.attribute, rule.group) for rule in every if rule.not_in}
    return Speakers(dict(sorted(speakers.items())), left_out, excluded)


def _name(text: str) -> str:
    words = plain_name(text.replace("<", " under ").replace(">", " over "))
    return re.sub(r"[\W_]+", "_", words.replace("+", " plus")).strip("_")[:64]


def _group(rules: Mapping[str, list[GroupRule]], column: str, label: str) -> tuple[str, str]:
    """A label's attribute and group. The group is empty if the label is missing."""
    attribute, name = _name(column), _name(label)
    if name in _MISSING or attribute not in rules:
        return attribute, "" if name in _MISSING else name
    numbers = _NUMBERS.fullmatch(label.strip().lower())
    for rule in rules[attribute]:
        if rule.label is not None and _name(rule.label) == name:
            return attribute, rule.group
        if numbers and rule.min is not None and rule.max is not None:
            low = int(numbers[1])
            high = (
                max(low, _OLDEST) if numbers[4] else int(numbers[2] or low) + 9 * bool(numbers[3])
            )
            if rule.min <= low <= high <= rule.max:
                return attribute, rule.group
    return attribute, _UNUSABLE


def _comparable(
    found: Mapping[str, dict[str, str]], ruled: Mapping[str, object]
) -> dict[str, dict[str, str]]:
    """Drop what describes recordings and not speakers, and labels that could identify a person."""
    kept: dict[str, dict[str, str]] = {}
    for attribute, groups in sorted(found.items(), key=lambda pair: pair[0] not in ruled):
        counts = Counter(group for group in groups.values() if group != _UNUSABLE)
        if attribute not in ruled:
            if len(counts) == 1 and _UNUSABLE not in groups.values():
                continue  # the same for everybody
            counts = Counter({g: n for g, n in counts.most_common(MAX_GROUPS) if n > 1})
            is_free = attribute and attribute not in RESERVED_COLUMNS and len(kept) < MAX_ATTRIBUTES
            if 2 * counts.total() < len(groups) or not is_free:
                say(
                    f"Ignoring the column {attribute}: it may identify people, varies within them, "
                    f"has a reserved name, or comes after {MAX_ATTRIBUTES} attributes."
                )
                continue
        kept[attribute] = {speaker: group for speaker, group in groups.items() if group in counts}
    return kept
