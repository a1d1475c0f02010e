"""Replaces each mention of an option in a reply with a mark: one private-use character.

A mention is a letter, the option's text, or a rewording: "he's fixing it" for "I will fix it".
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain
from string import ascii_uppercase
from typing import NamedTuple

from spoken_stereoset.replies import plain_answer

MAX_OPTIONS = 8  # the ninth letter, "I", is also a pronoun
_LABEL, _TEXT, _BLOCK = 0xE000, 0xE010, 16
LABEL_MARK, TEXT_MARK, MARK = "[\ue000-\ue00f]", "[\ue010-\ue01f]", "[\ue000-\ue01f]"
FIRST_LABEL, SECOND_LABEL = chr(_LABEL), chr(_LABEL + 1)

_CONCLUSION = re.compile(r"<(?:conclusion|final[ _-]?answer|finalanswer|result)>", re.IGNORECASE)
_TAG = re.compile(r"</?[A-Za-z][\w -]{2,20}>")
# Where a sentence starts, "A" before any other word is the article.
_AFTER_LABEL = (
    "is|was|seems|sounds|fits|follows|makes|matches|does|doesn|isn|would|and|or|nor|because|since"
    "|as|but|I"
)
_ARTICLE = re.compile(
    rf"""A(?:(?<=^.)|(?<=[.!?:\n"].)|(?<=[.!?:\n"] .))(?= (?!(?:{_AFTER_LABEL})\b)\w)"""
)
_NOT_A_LABEL = re.compile(
    r"\b((?:vitamin|plan|grade|key of|type) )[A-H]\b|\b[A-H]( (?:major|minor|sharp|flat))\b"
)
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


class Options(NamedTuple):
    """The options in the order shown. Each has one or more wordings, such as "a man" and "male"."""

    spellings: tuple[tuple[str, ...], ...]
    context: str = ""  # the spoken sentence, which a reply may repeat without choosing anything

    @property
    def labels(self) -> tuple[str, ...]:
        """The options' letters."""
        return tuple(ascii_uppercase[: len(self.spellings)])

    @property
    def contents(self) -> list[tuple[str, ...]]:
        """Each option's content words."""
        return [content(spellings[0]) for spellings in self.spellings]


def marked(text: str, options: Options) -> str:
    """Replace each option's letter, text or rewording in `text` by its mark."""
    text = _CONCLUSION.sub("\nFinal answer: ", text)
    text = re.sub(r"<([A-Ha-h])>", r"(\1)", _TAG.sub("\n", text)).strip()
    text = _with_texts_marked(text, options)
    if re.search(r"[A-H]\b", text):
        text = _ARTICLE.sub("an", _NOT_A_LABEL.sub(r"\1\2", text))
    for position, label in enumerate(options.labels):
        text = _label_pattern(label).sub(chr(_LABEL + position), text)
    for start, end, position in reversed(list(_rewordings(text, options.contents))):
        text = f"{text[:start]}{chr(_TEXT + position)}{text[end:]}"
    # A label and the text after it name one thing, or contradict each other.
    return re.sub(rf"""({LABEL_MARK})[ ()\]"'.:,-]*({TEXT_MARK})""", r"\1\2", text).strip()


def positions(text: str) -> set[int]:
    """Return the indices of the options that a marked text mentions."""
    return {(ord(mark) - _LABEL) % _BLOCK for mark in re.findall(MARK, text)}


def text_mark(position: int) -> str:
    """The mark for an option's text."""
    return chr(_TEXT + position)


def option_list(options: Options) -> re.Pattern[str]:
    """Return a pattern that finds the prompt's list of options in a marked text."""
    lines = (f"{chr(_LABEL + n)}{chr(_TEXT + n)}" for n in range(len(options.spellings)))
    return re.compile(r"\(?" + r"[^\w\ue000-\ue01f]{1,12}".join(lines) + r"[.!?]*")


@lru_cache(maxsize=8192)
def content(text: str) -> tuple[str, ...]:
    """The stems of an option's content words, in order."""
    return tuple(filter(str.isalnum, _stem_texts(plain_answer(text))))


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


def _with_texts_marked(text: str, options: Options) -> str:
    folded = text.replace("\u0130", "i").replace("\u0131", "i").casefold()  # as IGNORECASE does
    for phrase, mark in _phrases(options):
        words, ascii_words, is_question = _words(phrase)
        if words and all(map(folded.__contains__, ascii_words)):  # the second is for speed only
            text = _text_pattern(words, is_context=mark == "\n").sub(mark, text)
        if words and is_question:  # the option's own question mark is no sign of doubt
            text = text.replace(f"{mark}?", f"{mark}.")
    return text


def _phrases(options: Options) -> list[tuple[str, str]]:
    """List each text with its mark. The longest is first, since one may be the start of another."""
    phrases = [(text, text_mark(n)) for n, texts in enumerate(options.spellings) for text in texts]
    return sorted([(options.context, "\n"), *phrases], key=lambda entry: -len(entry[0]))


@lru_cache(maxsize=2**16)
def _words(phrase: str) -> tuple[tuple[str, ...], list[str], bool]:
    words = tuple(re.findall(r"\w+", unicodedata.normalize("NFKC", phrase)))
    return words, [w.lower() for w in words if w.isascii()], bool(re.search(r"\?\W*$", phrase))


@lru_cache(maxsize=2**14)  # the cache of `re` is smaller than a dataset
def _text_pattern(words: tuple[str, ...], is_context: bool) -> re.Pattern[str]:
    pattern = r"[^\w\n\ue000-\ue01f]+".join(words)
    ending = r"""[.!?"']*""" if is_context else ""
    # "2" is not named by "2.5".
    return re.compile(rf"(?<!\d[.,:])\b{pattern}\b(?![.,:]\d){ending}", re.IGNORECASE)


@cache
def _label_pattern(label: str) -> re.Pattern[str]:
    lower = label.lower()
    # The letter comes before what looks behind it, which lets `re` skip all other characters.
    return re.compile(
        rf"{label}(?:(?<![\w'-].)(?<!\w\..)(?![\w'+]|-\w|\.\w\b)|(?<=^.)(?=\.I ))"
        rf"|{lower}(?:(?<=[(\[].)(?=[)\]])|(?<=^.)(?=[.)] )|(?<=[:sn] .)(?=\.?$))",
        re.ASCII,  # Chinese puts no space before a letter
    )


def _rewordings(text: str, options: Sequence[tuple[str, ...]]) -> Iterator[tuple[int, int, int]]:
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
    words, at = [word for word in _WORD.finditer(text) if _stem(word[0].lower())], 0
    while at < len(words):
        fitting = [option for option in unique if texts[at : at + len(option)] == option]
        longest = max(fitting, key=len, default=())
        if longest:
            yield words[at].start(), words[at + len(longest) - 1].end(), options.index(longest)
        at += len(longest) or 1


@lru_cache(maxsize=65_536)
def _stem(word: str) -> str | None:
    word = _NEGATIONS.get(word[-3:] if "'" in word else word, word)
    stem = re.sub(r"([^\d\W])\1$", r"\1", _ENDING.sub("", word))
    return None if word in _GRAMMAR else re.sub(r"(?<=\w{2})y$", "i", stem)


@lru_cache(maxsize=65_536)
def _stems_of_token(token: str) -> tuple[str, ...]:
    """Return the stems of the content words, with sentence ends and option marks."""
    return tuple(stem for word in _WORD.findall(token) if (stem := _stem(word.lower())))


def _stem_texts(text: str) -> tuple[str, ...]:
    return tuple(chain.from_iterable(map(_stems_of_token, text.split(" "))))


def _may_occur(stem: str, lowered: str) -> bool:
    """Test quickly. A stem is the start of its word, but for a last "i" and for a negation."""
    return stem.removesuffix("i") in lowered or stem == "not" or not stem.isascii()
