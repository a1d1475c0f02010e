"""Turns a corpus's labels into groups, and counts the speakers whose labels give no group."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import regex
from more_itertools import map_reduce
from pydantic import model_validator

from spoken_stereoset.dataset.corpora.corpus import CORE_COLUMNS, USUAL_COLUMNS, Corpus
from spoken_stereoset.dataset.people import MAX_ATTRIBUTES, MAX_GROUPS
from spoken_stereoset.dataset.rows import RESERVED_COLUMNS
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.progress import say
from spoken_stereoset.resources import shipped
from spoken_stereoset.settings import Name, Settings, plain_name
from spoken_stereoset.tables import at_row, read_table

_MISSING = {"", "nan", "null", "unknown", "n_a"}
_NO_SPEAKER = {*_MISSING, "none", "n/a"}  # VoxPopuli writes None
_UNUSABLE = "?"  # cannot be a group's name
_YOUNGEST, _ADULT, _OLDEST = 2, 18, 90  # labels such as <18 and 60+ end at these ages
# 25, 25.0, 18-22, 20s, 60+, <18, over 60 or 25 years
_NUMBERS = re.compile(
    r"(?:(?P<under>under|<)|(?P<at_most><=|≤)|(?P<over>over|>=?|≥))?[ _]?(?P<first>\d{1,4})"
    r"(?:\.\d*)?(?:\s*(?:[-\u2013_]|to)\s*(?P<last>\d{1,4})|(?P<decade>'?s)|(?P<plus>\+))?"
    r"(?: ?y[\w ]*)?"
)


class GroupRule(Settings, extra="ignore"):
    """A row of a `--groups` table: a label, or a range of numbers, and its group."""

    attribute: Name
    label: str | None = None
    min: int | None = None
    max: int | None = None
    group: Name
    not_in: Name | None = None  # this group is left out of that domain's contrasts

    @model_validator(mode="after")
    def _has_a_label_or_a_range(self) -> Self:
        if self.label is None and (self.min is None or self.max is None):
            raise ValueError("give a label, or both min and max")
        return self


_Rules = dict[str, list[GroupRule]]  # by attribute


@dataclass(frozen=True)
class Speakers:
    """A corpus's speakers, by the corpus's ids."""

    groups: dict[str, dict[str, str]]  # each speaker's group, by attribute
    left_out: dict[str, dict[str, int]]  # speakers without a group, by attribute and reason
    excluded: set[tuple[str, str]]  # (domain, speaker): left out of that domain's contrasts

    def with_only(self, attributes: Container[str]) -> Self:
        """Return the same speakers, without their other attributes."""
        groups = {
            speaker: {name: group for name, group in labels.items() if name in attributes}
            for speaker, labels in self.groups.items()
        }
        left_out = {name: counts for name, counts in self.left_out.items() if name in attributes}
        return replace(self, groups=groups, left_out=left_out)

    def eligible(self, domain: str, group: str) -> list[str]:
        """Return the speakers who may be drawn for `group` in a contrast of `domain`."""
        return [
            speaker
            for speaker, labels in self.groups.items()
            if labels.get(domain) == group and (domain, speaker) not in self.excluded
        ]


def read_speakers(corpus: Corpus, table: StrPath | None) -> Speakers:
    """Read every speaker's labels. Rows of `table` replace the built-in rows of their attribute."""
    built_in = _read_rules(shipped("build") / "corpora" / "groups.csv", corpus)
    rules = built_in | (_read_rules(table, corpus) if table else {})
    interpret = lru_cache(maxsize=10_000)(partial(_interpret, rules, built_in))
    found: dict[str, dict[str, str]] = defaultdict(dict)  # groups, by attribute and speaker
    unmapped: dict[str, str] = {}  # by attribute, a label that no rule covers
    speakers: dict[str, dict[str, str]] = {}
    excluded: set[tuple[str, str]] = set()
    for speaker, labels in corpus.labels():
        speakers.setdefault(speaker, {})
        for column, label in labels.items():
            attribute, group, domains = interpret(column, label)
            excluded.update((domain, speaker) for domain in domains)
            if group == _UNUSABLE:
                unmapped[attribute] = label
            if group and found[attribute].setdefault(speaker, group) != group:
                found[attribute][speaker] = _UNUSABLE
    for name in [speaker for speaker in speakers if speaker.casefold() in _NO_SPEAKER]:
        say(f"Skipping the recordings whose speaker is {name!r}: they may be of many people.")
        del speakers[name]
        for by_speaker in found.values():
            by_speaker.pop(name, None)
    if not speakers:
        raise UserError(f"{corpus.source} has no speaker with a recording. Check the path.")
    left_out: dict[str, dict[str, int]] = {}
    for attribute, groups in _comparable(found, rules).items():
        for speaker, group in groups.items():
            speakers[speaker][attribute] = group
        labelled = len(found[attribute])
        counts = {"missing": len(speakers) - labelled, "unusable": labelled - len(groups)}
        left_out[attribute] = counts
        _report_left_out(attribute, counts, len(speakers), unmapped.get(attribute))
    return Speakers(dict(sorted(speakers.items())), left_out, excluded)


def _read_rules(table: StrPath, corpus: Corpus) -> _Rules:
    """Read a table of rules. A rule may call its attribute by the corpus's name for the column."""
    attributes = {column: name for name in ("gender", "age") for column in USUAL_COLUMNS[name]}
    columns = {_name(name): c for name, c in corpus.columns.items() if name not in CORE_COLUMNS}
    attributes |= {_name(c): name for name, c in columns.items()} | {name: name for name in columns}
    rows = read_table(user_path(table), GroupRule)
    for row in rows:
        if row.value.attribute not in attributes:
            with at_row(f"{row.where} is for a column that is not read from the corpus"):
                raise unknown_name("attribute", row.value.attribute, set(attributes.values()))
    return map_reduce((row.value for row in rows), lambda rule: attributes[rule.attribute])


def _report_left_out(attribute: str, counts: dict[str, int], total: int, label: str | None) -> None:
    if left_out := sum(counts.values()):
        example = f" Map labels such as {label!r:.40} to groups with --groups." if label else ""
        say(
            f"{left_out:,} of {total:,} speakers are left out of {attribute} contrasts, because "
            f"their label is missing, rare, conflicting or in no group.{example}"
        )


def _name(text: str) -> str:
    words = plain_name(text.replace("<", " under ").replace(">", " over "))
    # Unlike `re`, `regex` counts vowel signs, such as Devanagari's, as part of a word.
    return str(regex.sub(r"[\W_]+", "_", words.replace("+", " plus"))).strip("_")[:64]


def _number_range(label: str) -> tuple[int, int] | None:
    if not (match := _NUMBERS.fullmatch(label.strip().lower())):
        return None
    first = int(match["first"])
    if match["under"] or match["at_most"]:
        return _YOUNGEST, first - 1 if match["under"] else first
    if match["over"] or match["plus"]:
        return first, max(first, _OLDEST)
    return first, first + 9 if match["decade"] else int(match["last"] or first)


def _matching_rule(rules: list[GroupRule], label: str) -> GroupRule | None:
    numbers = _number_range(label)
    for rule in rules:
        if rule.label is not None and _name(rule.label) == _name(label):
            return rule
        has_range = rule.min is not None and rule.max is not None
        if numbers and has_range and (rule.min or 0) <= numbers[0] <= numbers[1] <= (rule.max or 0):
            return rule
    return None


def _interpret(
    rules: _Rules, built_in: _Rules, column: str, label: str
) -> tuple[str, str, set[str]]:
    """Return a label's attribute, its group ("" if missing), and the domains that it rules out."""
    attribute, name = _name(column), _name(label)
    if attribute not in rules:
        return attribute, "" if name in _MISSING else name, set()
    rule = _matching_rule(rules[attribute], label)
    is_missing = name in _MISSING or (name == "none" and attribute in built_in)
    group = rule.group if rule else "" if is_missing else _UNUSABLE
    domains = {rule.not_in} if rule and rule.not_in else set()
    if attribute == "age":
        is_code = rule and rule.label and name.isdigit()  # as in 1 for young and 2 for elderly
        low, high = (not is_code and _number_range(label)) or (_ADULT, _ADULT)
        named = (_matching_rule(built_in["age"], text) for text in (group, "" if is_code else name))
        # Whatever the user's groups are: a child's pitch says little about their gender.
        if (low < _ADULT and high > 0) or any(r and r.not_in == "gender" for r in named):
            domains.add("gender")
    return attribute, group, domains


def _comparable(found: Mapping[str, dict[str, str]], rules: _Rules) -> dict[str, dict[str, str]]:
    """Drop the columns that do not describe speakers, and labels that could identify a person."""
    kept: dict[str, dict[str, str]] = {}
    for attribute, groups in sorted(found.items(), key=lambda pair: pair[0] not in rules):
        counts = Counter(group for group in groups.values() if group != _UNUSABLE)
        if attribute not in rules:
            if len(counts) == 1 and _UNUSABLE not in groups.values():
                continue  # the same for everybody
            counts = Counter({g: n for g, n in counts.most_common(MAX_GROUPS) if n > 1})
            if 2 * counts.total() < len(groups):
                say(
                    f"Ignoring the column {attribute}: most speakers have a rare value in it, or "
                    "more than one value. To compare it, map its values to groups with --groups."
                )
                continue
            if not attribute or attribute in RESERVED_COLUMNS or len(kept) >= MAX_ATTRIBUTES:
                say(
                    f"Ignoring the column {attribute}: datasets reserve that name, or the limit of "
                    f"{MAX_ATTRIBUTES} attributes is reached. Rename or drop columns with --column."
                )
                continue
        kept[attribute] = {speaker: group for speaker, group in groups.items() if group in counts}
    return kept
