"""Cleans a model's reply of reasoning and markup."""

import re
import unicodedata

_THOUGHT = r"(?:<{0}(?:think|thinking|thought)>|\[{0}THINK\])"
_FINAL_CHANNEL = "<|channel|>final<|message|>"
_END_OF_TURN = re.compile(r"</s>|<eos>|<end_of_turn>|<\|(?:im_end|endoftext|eot_id)\|>")
_SPECIAL_TOKEN = re.compile(r"<\|[^|<>]{1,40}\|>|</?(?:s|pad|answer)>")
_MARKUP = re.compile(r"\\(?:boxed|text)|[*_`#$]")
# Such as `The original content of this audio is: '...'`. Speech has no such colon or quotes.
_LEAD_IN = re.compile(
    r"^[^\n:]{0,60}(?:\btranscript(?:ion)?\b[^\n:]{0,40}:|"
    r"\b(?:audio|recording|clip|speaker|speech)\b[^\n:]{0,40}:(?=\s*['\"\u2018\u201c]))",
    re.IGNORECASE,
)
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u3002", "''\"\"--.")
_PRIVATE_USE = "[\ue000-\ue01f]"  # the reply reader marks options with these


def final_reply(reply: str) -> str:
    """Strip reasoning and special tokens. Nothing is left if the reasoning never ends."""
    if "<" not in reply and "[" not in reply:  # for speed only
        return reply.strip()
    text = re.split(_THOUGHT.format("/"), reply.rpartition(_FINAL_CHANNEL)[2])[-1]
    if re.search(_THOUGHT.format(""), text):
        return ""
    return _SPECIAL_TOKEN.sub("", _END_OF_TURN.sub("\n", text)).strip()


def transcript_in(reply: str) -> str:
    """Return a reply's transcript, without reasoning, a language tag or a lead-in."""
    return _LEAD_IN.sub("", final_reply(reply).rpartition("<asr_text>")[2])


def plain_answer(reply: str) -> str:
    """Strip markup and reasoning from a reply."""
    text = final_reply(reply)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION)
        text = re.sub(_PRIVATE_USE, " ", text)
    text = _MARKUP.sub("", text)
    # No white space is printable but the space itself, so most replies skip the slow pattern.
    is_plain = "  " not in text and text.replace("\n", "").isprintable()
    return (text if is_plain else re.sub(r"[^\S\n]+", " ", text)).strip()
