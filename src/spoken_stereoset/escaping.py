"""Keeps users' and models' text as text in a terminal, in Markdown and in a spreadsheet."""

import re


def one_line(text: str) -> str:
    """Without line breaks, or the control codes with which a text could steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", " ", text)


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|#&~$]", r"\\\g<0>", one_line(text).strip())
    return re.sub(r"^(\d*)([-+.)])(?=[ -]|$)", r"\1\\\2", escaped)  # would open a list or a rule


def opens_formula(text: str) -> bool:
    """Whether a spreadsheet would run this cell of a CSV file."""
    return text.lstrip().startswith(("=", "+", "-", "@"))
