"""Normalises a transcript into words, by language, and counts word errors."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate, product, takewhile
from string import ascii_lowercase
from typing import NamedTuple

import jiwer
import regex
from whisper_normalizer.english import EnglishTextNormalizer

_ENGLISH = EnglishTextNormalizer()
# Languages written without spaces between words.
_UNSPACED = {"bo", "cmn", "ja", "km", "lo", "my", "th", "yue", "zh"}
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(
    rf"[{_UNSPACED_SCRIPTS}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED_SCRIPTS}]]+", regex.V1
)
_OTHER_SCRIPT = regex.compile(r"((?:[\p{L}--\p{Latin}]\p{M}*)+)", regex.V1)
_APOSTROPHE = re.compile("[\u2018\u2019\u02bc\u02b9\u2032\u00b4\uff07`]")
# Rewrites a written time as Whisper's normaliser writes a spoken time: 1030 for "ten thirty".
_TIMES = (
    (r"\b([ap])\. ?m\b\.?", r"\1m"),
    (r"\b(at|by|until|till|before|after) (1?\d)\.([0-5]\d)\b(?! ?(?:%|percent))", r"\1 \2:\3"),
    (r"\b(1?\d)\.([0-5]\d)(?= ?[ap]m\b)", r"\1:\2"),
    (r"\b0?(\d\d?):00(?!\d)", r"\1"),
    (r"\b0?(\d\d?):([0-5]\d)(?!\d)", r"\1\2"),
    (r"\bo'? ?clock\b", ""),
)
_SOUNDS = (
    r"laugh\w*|chuckl\w+|cough\w*|sigh\w*|music(?: play\w+)?|noise|applause|silence|pause|"
    r"inaudible|unintelligible|indistinct|crosstalk|foreign language"
)
# Notes such as <unk>, [BLANK_AUDIO], [00:01] and (upbeat music). Other text in brackets is spoken.
_UNSPOKEN_NOTE = re.compile(
    rf"<[^<>]*>|\[[^][\s]*\]|\[[^][\d]*\d[^][]*\]|[(\[](?:\w+ ){{0,2}}(?:{_SOUNDS})[)\]]",
    re.IGNORECASE,
)
_MONTH = "january|february|march|april|may|june|july|august|september|october|november|december"
_DAY = r"(?P<day>\d\d?|one)(?:st|nd|rd|th)?"  # Whisper's normaliser writes 1 as "one"
_DATE = regex.compile(
    rf"\b(?:(?P<month>{_MONTH}) (?:the )?{_DAY}|(?:the )?{_DAY} (?:of )?(?P<month>{_MONTH}))\b"
)
_LETTERS = frozenset(ascii_lowercase + "0")  # Whisper's normaliser writes the letter O as 0
_MAX_SPELLED_LETTERS = 12


def primary_language(tag: str) -> str:
    """Return the language of a BCP 47 tag: "pt" for "pt-BR"."""
    return tag.replace("_", "-").partition("-")[0].lower()


def error_unit(language: str) -> str:
    """Return what an error rate counts in this language: "word" or "character"."""
    return "character" if primary_language(language) in _UNSPACED else "word"


def normalised_words(text: str, language: str = "en") -> list[str]:
    """Split `text` into the units of its language's error rate, without case or punctuation.

    English also gets Whisper's rules for contractions, numbers and spelling. They delete accents
    and vowel signs, so they never run on another language, or on words in another script.
    """
    text = _UNSPOKEN_NOTE.sub(" ", unicodedata.normalize("NFKC", _APOSTROPHE.sub("'", text)))
    if primary_language(language) != "en":
        words = _WORD.findall(text.casefold())
        return [*"".join(words)] if error_unit(language) == "character" else words
    parts = _OTHER_SCRIPT.split(text)  # the parts alternate between English and other scripts
    return [
        word
        for index, part in enumerate(parts)
        for word in (_WORD.findall(part.casefold()) if index % 2 else _english_words(part))
    ]


def _english_words(text: str) -> list[str]:
    text = re.sub(r"[][()<>]", " ", text.lower())  # the normaliser would delete an aside
    for pattern, replacement in _TIMES:
        text = re.sub(pattern, replacement, text)
    # The normaliser leaves some dots of an ellipsis.
    return [word for word in str(_ENGLISH(text.replace("...", " "))).split() if word.strip(".")]


def closest_words(texts: Sequence[str], heard: str, language: str) -> tuple[list[str], list[str]]:
    """Return the words of whichever of `texts` is closest to `heard`, and the words of `heard`."""
    from num2words import CONVERTER_CLASSES, num2words  # a slow import

    forms = [heard]
    # A recogniser writes digits for spoken numbers, and only the English rules allow for that.
    if (code := primary_language(language)) != "en" and code in CONVERTER_CLASSES:
        forms.append(re.sub(r"[0-9]{1,9}", lambda n: num2words(int(n[0]), lang=code), heard))
    said, written = ([normalised_words(t, language) for t in each] for each in (texts, forms))
    return min(product(said, written), key=lambda pair: sum(word_edits(*pair)))


class WordEdits(NamedTuple):
    """The three kinds of word error."""

    substitutions: int
    deletions: int
    insertions: int


def word_edits(reference: Sequence[str], heard: Sequence[str]) -> WordEdits:
    """Count the fewest edits that turn `reference` into `heard`.

    Two ways to write the same date or the same spelled letters are not an error.
    """
    reference_text, heard_text = _unify_dates(*_join_spelled_letters(reference, heard))
    alignment = jiwer.process_words(reference_text, heard_text)
    return WordEdits(alignment.substitutions, alignment.deletions, alignment.insertions)


def _join_spelled_letters(first: Sequence[str], second: Sequence[str]) -> list[str]:
    """Return both transcripts as text, with "b b c" joined if the other transcript has "bbc".

    Joining every run of letters would also join the words "a" and "I" to their neighbours.
    """
    joinable = set()
    for words, other in ((first, set(second)), (second, set(first))):
        joinable |= {word for at in range(len(words)) for word in _spelled(words, at)} & other
    texts = []
    for words in (first, second):
        joined, at = [], 0
        while at < len(words):
            spelled = max(joinable.intersection(_spelled(words, at)), key=len, default="")
            joined.append(spelled or words[at])
            at += len(spelled) or 1
        texts.append(" ".join(joined))
    return texts


def _spelled(words: Sequence[str], start: int) -> list[str]:
    """Return the words that the single letters from `start` can spell: "bb" and "bbc"."""
    letters = takewhile(_LETTERS.__contains__, words[start : start + _MAX_SPELLED_LETTERS])
    return list(accumulate(letter.replace("0", "o") for letter in letters))[1:]


def _unify_dates(*texts: str) -> list[str]:
    """Write each date that all the texts contain in one way: "june 3" for "june the 3rd"."""

    def plain(date: regex.Match[str]) -> str:
        return f"{date['month']} {date['day'].replace('one', '1')}"

    shared = set.intersection(*(set(map(plain, _DATE.finditer(text))) for text in texts))
    return [_DATE.sub(lambda d: plain(d) if plain(d) in shared else d[0], text) for text in texts]
