"""Replaces each mention of an option in a reply with a mark: one private-use character."""

import re
import unicodedata
from functools import cache, lru_cache
from string import ascii_uppercase
from typing import NamedTuple

from spoken_stereoset.replies.reworded_options import content, rewordings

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
    for start, end, position in reversed(list(rewordings(text, options.contents))):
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
