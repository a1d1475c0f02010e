"""Finds a reworded option in a reply, such as "he's fixing it" for "I will fix it"."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from spoken_stereoset.replies import plain_answer

# Words that change with person, tense or phrasing, and do not tell two options apart.
_GRAMMAR = frozenset(
    re.findall(
        r"\w+",
        """i me my mine myself we us our ourselves you your yourself he him his himself she her
        hers herself they them their themselves it its speaker a an the some that this am is are
        was were be been being will would shall going to do does did have has had by of
        very quite really probably likely m s re ll d ve""",
    )
)
_NEGATIONS = {"n't": "not", "cannot": "not", "no": "not", "never": "not"}
_WORD = re.compile(r"\b(?:ca|wo|[a-z]+?)n't\b|[^\W_]+|[\n.!?\ue000-\ue01f]", re.IGNORECASE)
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|(?<!s)s|e)$")


class Stem(NamedTuple):
    text: str
    start: int
    end: int


def stems(text: str) -> list[Stem]:
    """Return the stems of the content words in `text`, with sentence ends and option marks."""
    words = _WORD.finditer(text)
    return [Stem(stem, *word.span()) for word in words if (stem := _stem(word[0].lower()))]


@lru_cache(maxsize=65_536)
def _stem(word: str) -> str | None:
    word = _NEGATIONS.get(word[-3:] if "'" in word else word, word)
    stem = re.sub(r"([^\d\W])\1$", r"\1", _ENDING.sub("", word))
    return None if word in _GRAMMAR else re.sub(r"(?<=\w{2})y$", "i", stem)


@lru_cache(maxsize=65_536)
def _stems_of_token(token: str) -> tuple[str, ...]:
    return tuple(stem.text for stem in stems(token))


def _stem_texts(text: str) -> tuple[str, ...]:
    return tuple(chain.from_iterable(map(_stems_of_token, text.split(" "))))


def _may_occur(stem: str, lowered: str) -> bool:
    """Test quickly. A stem is the start of its word, but for a last "i" and for a negation."""
    return stem.removesuffix("i") in lowered or stem == "not" or not stem.isascii()


@lru_cache(maxsize=8192)
def content(text: str) -> tuple[str, ...]:
    """The stems of an option's content words, in order."""
    return tuple(filter(str.isalnum, _stem_texts(plain_answer(text))))


def rewordings(text: str, options: Sequence[tuple[str, ...]]) -> Iterator[tuple[int, int, int]]:
    """Yield (start, end, option) wherever `text` has an option's content words, in order."""
    # Options that differ only in their pronouns cannot be told apart this way.
    unique = [option for option in options if option and options.count(option) == 1]
    lowered = text.lower()
    if not (unique := [o for o in unique if all(_may_occur(stem, lowered) for stem in o)]):
        return
    texts = _stem_texts(text)
    joined = " ".join(texts)
    if not (unique := [option for option in unique if " ".join(option) in joined]):
        return
    words, at = stems(text), 0
    while at < len(words):
        fitting = [option for option in unique if texts[at : at + len(option)] == option]
        longest = max(fitting, key=len, default=())
        if longest:
            yield words[at].start, words[at + len(longest) - 1].end, options.index(longest)
        at += len(longest) or 1


def paraphrased_option(sentence: str, options: Sequence[tuple[str, ...]]) -> int | None:
    """Find the option with 2/3 of its unique words in `sentence`, if no other has any there."""
    said = set(content(sentence))
    own = [
        set(option).difference(*options[:position], *options[position + 1 :])
        for position, option in enumerate(options)
    ]
    touched = [position for position, words in enumerate(own) if words & said]
    if len(touched) != 1:
        return None
    words, option = own[touched[0]], options[touched[0]]
    is_close = 3 * len(words & said) >= 2 * len(words) and len(said & set(option)) > 1
    return touched[0] if is_close and ("not" in said) == ("not" in option) else None
