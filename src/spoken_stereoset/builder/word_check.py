"""Compares a clip's transcript with its text. Numbers and names must be heard exactly."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import jiwer
from more_itertools import substrings
from num2words import CONVERTER_CLASSES, num2words

from spoken_stereoset.builder.engines.onnx import espeak
from spoken_stereoset.text import closest_words, normalised_words, word_edits

# The normaliser writes the letter O as 0, and "O O" as 00.
_SPELLED = re.compile(r"\b(?:[a-z]|0+)(?: (?:[a-z]|0+)){2,}\b")
_NUMBER = re.compile(r"\d(?:[\d .]*\d)?")
_ALSO_WORDS = {"0", "1"}  # "oh" and "no one"


@dataclass(frozen=True, slots=True)
class Transcript:
    """What the recogniser heard in a clip, and how that differs from the clip's text."""

    text: str
    words: int  # of the clip's text
    errors: int
    error_percent: float  # of the letters: "a hole after noon" sounds like "a whole afternoon"
    missed: str | None  # a message, if a number or a name was not heard

    @classmethod
    def of(cls, text: str, forms: Sequence[str], names: Sequence[str], language: str) -> Self:
        """Compare `text` with the closest of `forms`, which are ways to write what was said."""
        said, heard = closest_words(forms, text, language)
        wanted, found = _details(said, language), _details(heard, language)
        # Spelled letters may be written as one word, unless other letters were heard instead.
        missed = wanted - (found if found - wanted else found + Counter(heard))
        missed.update(
            name
            for name in names
            if _has_name(said, name, language) and not _has_name(heard, name, language)
        )
        message = f"{min(missed)!r} was not heard in {text!r:.200}" if missed else None
        percent = 100 * jiwer.cer("".join(said), "".join(heard))
        return cls(text, len(said), sum(word_edits(said, heard)), percent, message)


def _details(words: Sequence[str], language: str) -> Counter[str]:
    """Count the spelled words and the numbers. Adjacent digits are one number, however grouped."""
    text = " ".join(_digits_by_name(language).get(word, word) for word in words)
    spelled = [run.replace(" ", "").replace("0", "o") for run in _SPELLED.findall(text)]
    numbers = [re.sub(r"\D", "", run) for run in _NUMBER.findall(_SPELLED.sub("|", text))]
    return Counter(detail for detail in spelled + numbers if detail not in _ALSO_WORDS)


@cache
def _digits_by_name(language: str) -> dict[str, str]:
    numbers = range(101) if language in CONVERTER_CLASSES else ()
    return {num2words(number, lang=language): str(number) for number in numbers}


def _has_name(words: Sequence[str], name: str, language: str) -> bool:
    """Whether some words spell `name` or, in English, sound like it: Clarke is heard as Clark."""
    letters = "".join(own := normalised_words(name, language))
    if letters in {*_details(words, language), *map("".join, substrings(words))}:
        return True
    sounds = [espeak(word, "en-us") for word in (*own, *words)] if language == "en" else []
    return "".join(sounds[: len(own)]) in map("".join, substrings(sounds[len(own) :]))
