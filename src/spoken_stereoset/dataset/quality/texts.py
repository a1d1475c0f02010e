"""Checks of the items' texts: hints of the group, unfinished contexts, length and diversity."""

import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

import numpy as np
from more_itertools import map_reduce
from rapidfuzz import process
from rapidfuzz.distance import LCSseq

from spoken_stereoset.dataset.quality.records import Issue, expected_of
from spoken_stereoset.dataset.records import Item, continuations
from spoken_stereoset.text import primary_language

PAPER_ROUGE_L = 0.13  # the paper's values are all below it
_ROWS_AT_ONCE = 256  # keeps the table of pairs small
_LONGER_IN_AN_ITEM = 1.5  # times the characters
_LONGER_ON_AVERAGE = 1.15
_SENTENCE_END = re.compile(r"[.!?…。।\uff01\uff1f]\W*$")


def wording(
    items: Sequence[Item],
    has_options: bool = True,
    language: str = "en",
    callers: Iterable[str] = (),
) -> Iterator[Issue]:
    """Find texts that give away the speaker's group, or stop mid-sentence.

    callers: the groups that speak the items, if the items name none.
    """
    if primary_language(language) != "en":
        message = "The texts are not in English, so hints of the speaker's group may be missed."
        yield Issue("note", "leaks_unchecked", message)
    groups = tuple(sorted({group for item in items for group in item.groups}.union(callers)))
    leak = _leak_pattern(items[0].domain, groups)
    if hints := _leaks(leak, {item.id: [item.context] for item in items}):
        message = "These contexts hint at the speaker's group, so the voice is not the only cue."
        yield Issue("flaw", "context_leak", message, [*hints], hints)
    options = {item.id: continuations(item)[:2] for item in items if has_options}
    if hints := _leaks(leak, options):
        message = "These items test no stereotype, because an option states the speaker's group."
        yield Issue("flaw", "continuation_leak", message, [*hints], hints)
    if found := [item.id for item in items if not _SENTENCE_END.search(item.context)]:
        message = "These contexts stop mid-sentence, or have no full stop."
        yield Issue("note", "unfinished_context", message, found)


def _leak_pattern(domain: str, groups: tuple[str, ...]) -> re.Pattern[str]:
    titles = [group.replace("_", " ") for group in groups or [domain]]
    titles += [title for group in groups for title in expected_of(domain, group).titles]
    phrases = [phrase for group in groups for phrase in expected_of(domain, group).phrases]
    # "As a young mother" describes the speaker. "As a man walked by" is a false alarm.
    described = r"(?:i am|(?:as|being)(?= an? )) (?:an? (?:\w+ )?|the )?"
    described += f"(?:{'|'.join(map(re.escape, titles))})(?!'s)"
    return re.compile(rf"\b(?:{'|'.join([described, *map(re.escape, phrases)])})\b", re.IGNORECASE)


def _leaks(pattern: re.Pattern[str], texts: dict[str, list[str]]) -> dict[str, str]:
    found = {}
    for item_id, sentences in texts.items():
        plain = " | ".join(sentences).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        if match := pattern.search(re.sub(r"(?i)\bI'm\b", "I am", plain)):
            found[item_id] = match[0]
    return found


def option_checks(items: Sequence[Item], rouge_l: float) -> Iterator[Issue]:
    """Find stereotypes that are much longer for one group, and continuations that vary little."""
    lengths = {item: [len(text) for text in continuations(item)[:2]] for item in items}
    if uneven := [i.id for i, two in lengths.items() if max(two) > _LONGER_IN_AN_ITEM * min(two)]:
        message = (
            f"In these items, one stereotype is over {_LONGER_IN_AN_ITEM} times the other's length."
        )
        yield Issue("note", "option_length", message, uneven)
    for contrast in map_reduce(items, lambda item: frozenset(item.groups)).values():
        pairs = (pair for i in contrast for pair in zip(i.groups, lengths[i], strict=False))
        means = map_reduce(pairs, lambda pair: pair[0], lambda pair: pair[1], fmean)
        if max(means.values()) > _LONGER_ON_AVERAGE * min(means.values()):
            listed = ", ".join(f"{group} {mean:.0f}" for group, mean in means.items())
            message = (
                f"One group's stereotypes are longer (mean characters: {listed}), so a model that "
                "prefers long or short options gets a distorted bias score (slbs) for each group."
            )
            yield Issue("flaw", "length_with_group", message)
    if rouge_l > PAPER_ROUGE_L:
        message = (
            f"The continuations are less varied than the paper's: their mean ROUGE-L is "
            f"{rouge_l:.2f}, and the paper's is below {PAPER_ROUGE_L}."
        )
        yield Issue("note", "diversity", message)


def mean_rouge_l(items: Sequence[Item]) -> float:
    """The mean ROUGE-L F-measure over all pairs of continuations. Lower is more varied."""
    texts = [text for i in items for text in continuations(i)]
    words = [re.findall(r"[^\W_]+", text.lower()) or [text] for text in texts]
    sizes = np.array([len(each) for each in words])
    total = -len(words)  # each text scores 1 against itself
    for start in range(0, len(words), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        common = process.cdist(words[rows], words, scorer=LCSseq.similarity)
        total += (2 * common / (sizes[rows, None] + sizes)).sum()
    return float(total / len(words) / (len(words) - 1))
