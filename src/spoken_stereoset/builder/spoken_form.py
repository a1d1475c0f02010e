"""Writes out the numbers and abbreviations in a context, and refuses the ambiguous ones.

Transcribing a clip would not find a misreading: "dollar five hundred" is transcribed as "$500".
"""

import logging
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import Any

import regex
from filelock import FileLock
from num2words import num2words

from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import cache_root
from spoken_stereoset.progress import say

_NORMALISED_LANGUAGES = ("en", "es")
_SHOWN = 10
_PUNCTUATION = ".,;:!?'\"()-\u2010\u2011\u2013\u2014\u2018\u2019\u201c\u201d\u201e\u2026«»¿¡।、。"
_TITLES = "Mr|Mrs|Ms|Dr|Dra|Prof|St|Mt|Jr|Sr|Sra|Srta|Ud|Uds|Mme|Mlle|Sig|Hr|Fr|Gen|Lt|Sgt|Rev|vs"
_ABBREVIATION = re.compile(
    rf"\b(?:{_TITLES})\.|\b(?:Dr|St|etc)\b"
    r"|\b[A-HJ-Z]\.(?= )"  # an initial, whose full stop would end the sentence
    r"|\w+\.(?:\w| (?=[a-z]))"  # a full stop inside a sentence
    r"|\b[IVX]{2,}\b|\bWar I\b"  # Roman numerals
)
# Dr and St are titles only before a name. After a name or a number they may mean Drive and Street.
_STREET = re.compile(r"\b[A-Z\d]\w* (?:Dr|St)\b|\b(?:Dr|St)\b(?!\.? [A-Z])")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER = r"(?:0|[1-9]\d{0,2}(?:,\d{3})*)"
# The forms that have one reading, and that the normaliser reads correctly. It guesses at others.
_CLEAR_FORMS = (
    rf"(?<!\b(?:call|dial|\d+) )-?{_NUMBER}(?:\.\d)?(?:°[CF]?|(?:-[a-z]+)+)?(?! (?:\d|[b-z]\b))",
    rf"(?<!\ban? )[$£€](?:{_NUMBER}|\d+)(?:\.\d\d|(?:\.\d)? [mb]illion)?",  # not "a $20 bill"
    rf"{_NUMBER}(?:\.\d+)?%",
    r"\d{1,3}(?:st|nd|rd|th)|(?:\d\d)?\d0s",  # ordinals and decades
    r"\d\d?:[0-5]\d|\d\d?(?::[0-5]\d)? ?[ap]\.?m",
    rf"(?<=\b(?:in|since|until|before|after|year|en|desde|{_MONTH}(?: \d\w*,?)?) )[12]\d{{3}}",
    r"(?-i:[A-Z]{2,}-?\d\d?|\dD)|&",  # MP3, COVID-19, 3D
)
_CLEAR_FORM = regex.compile(
    rf"""(?<=^|[\s"'(\u2018\u201c\u2014])(?:{"|".join(_CLEAR_FORMS)})"""
    r"""(?=[.,;:!?"')\u2019\u201d\u2026]*(?:\s|$)|\u2014)""",
    regex.IGNORECASE,
)
# What callers say. Without commas between spelled letters, espeak reads A as the article.
_SPELLED = regex.compile(
    r"(?<![\w'\u2019]|\d )(?:[A-Z](?:(?:[ -]|[.,] ?)[A-Z])+|[a-z](?:-[a-z]){2,})"
    r"(?![\w'\u2019-])(?P<stop>\.(?= ))?"
)
_NAMES_A_NUMBER = "number|account|card|code|zip|reference|id|pin|phone|digits|ending|ends"
_DIGITS = regex.compile(
    rf"(?:(?<=\b(?:{_NAMES_A_NUMBER}),?(?: (?:is|are|in|with|it['\u2019]s))*:? )\d(?:[ -]?\d){{3,}}"
    r"|(?<!\S)(?:\(\d{3}\) |\d{3}-)?\d{3}-\d{4}|^\d(?:[ -]?\d){3,}(?=\.?$))"
    r"(?![\w%]|[.,:/ -]\d| (?:dollar|pound|euro|cent))",
    regex.IGNORECASE,
)
_PRICE = regex.compile(r"(?<=\b[Aa]n? )\$(\d{1,4})(?= (?![mb]illion|thousand)[a-z])")


def spoken_forms(items: Sequence[Item], language: str) -> dict[Item, str]:
    """Return the spoken form of each context that is not spoken as it is written."""
    forms: dict[Item, str] = {}
    problems = []
    for item in items:
        text = _as_a_caller_says(item.context) if item.call and language == "en" else item.context
        if (part := _needs_writing_out(text)) and not (part := _ambiguous(text)):
            part = _needs_writing_out(text := _normalise(text, language))
        if part:
            problems.append(f"{part!r} in the {item.domain} item {item.id!r}")
        elif text != item.context:
            forms[item] = text
    if problems:
        raise UserError(
            f"Not every context can be spoken as written ({len(problems)} found): "
            f"{'; '.join(problems[:_SHOWN])}. Replace each with the words that should be said, "
            'such as "eighty-five thousand dollars" for "$85k" or "Drive" for "Dr."'
        )
    if forms:
        say(f"{len(forms)} context(s) were written out in words. Review the column `spoken`.")
    return forms


def _as_a_caller_says(line: str) -> str:
    """Write out spelled letters, the digits of an account or phone number, and "a $35 fee"."""

    def letters(match: regex.Match[str]) -> str:
        return ", ".join(re.findall("[A-Z]", match[0].upper())) + ("," if match["stop"] else "")

    def digits(match: regex.Match[str]) -> str:
        groups = re.findall(r"\d+", match[0])
        return ", ".join(" ".join(num2words(int(digit)) for digit in group) for group in groups)

    line = _PRICE.sub(lambda price: f"{num2words(int(price[1]))} dollar", line)
    return str(_DIGITS.sub(digits, _SPELLED.sub(letters, line)))


def _needs_writing_out(text: str) -> str | None:
    """Return an abbreviation, number or symbol in `text`, if there is one."""
    match = _ABBREVIATION.search(text)
    return _word_with_symbol(text) or (match[0].strip() if match else None)


def _ambiguous(text: str) -> str | None:
    """Return a part of `text` that the normaliser might misread, if there is one."""
    match = _STREET.search(text)
    return match[0] if match else _word_with_symbol(_CLEAR_FORM.sub("", text))


def _word_with_symbol(text: str) -> str | None:
    return next((word for word in text.split() if any(map(_is_symbol, word))), None)


def _is_symbol(char: str) -> bool:
    is_letter = unicodedata.category(char)[0] in "LM"
    return not is_letter and unicodedata.normalize("NFKC", char)[0] not in _PUNCTUATION


def _normalise(text: str, language: str) -> str:
    if language not in _NORMALISED_LANGUAGES:
        return text
    spoken = str(_normaliser(language).normalize(text, punct_post_process=True))
    # The normaliser drops the full stop of a final abbreviation, so the voice would not fall.
    return spoken + "." if text.endswith(".") and not spoken.endswith(".") else spoken


@cache
def _normaliser(language: str) -> Any:
    try:
        from nemo_text_processing.text_normalization.normalize import Normalizer
    except ImportError as error:
        raise UserError(
            "Speaking numbers, symbols and abbreviations needs nemo-text-processing, which the "
            "tts extra installs only on x86 Linux. Write them as words, or install pynini from "
            "conda-forge and then nemo-text-processing."
        ) from error
    logging.getLogger("NeMo-text-processing").disabled = True
    folder = cache_root() / "normaliser" / metadata.version("nemo-text-processing") / language
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if is_new := not (folder / "complete").exists():  # a killed build leaves partial files
            say("Compiling the text normaliser, which takes a few minutes the first time.")
        normaliser = Normalizer("cased", language, cache_dir=str(folder), overwrite_cache=is_new)
        (folder / "complete").touch()
    return normaliser
