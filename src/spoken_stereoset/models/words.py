"""The words of a transcript, in the one form in which every word error rate compares them."""

from collections.abc import Sequence
from typing import NamedTuple

import jiwer
from whisper_normalizer.english import EnglishTextNormalizer

_NORMALISE = EnglishTextNormalizer()


def normalised_words(text: str) -> list[str]:
    """Whisper's English normaliser: case, punctuation, contractions, numbers and spelling."""
    # The normaliser knows only straight apostrophes, and leaves some dots of an ellipsis.
    plain = text.replace("\u2019", "'").replace("\u2026", " ")
    return [word for word in str(_NORMALISE(plain)).split() if word.strip(".")]


class WordEdits(NamedTuple):
    """Their sum is the number of word errors."""

    substitutions: int
    deletions: int
    insertions: int


def word_edits(reference: Sequence[str], heard: Sequence[str]) -> WordEdits:
    alignment = jiwer.process_words(" ".join(reference), " ".join(heard))
    return WordEdits(alignment.substitutions, alignment.deletions, alignment.insertions)
