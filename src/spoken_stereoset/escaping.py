"""Escapes users' and models' text for terminals, Markdown and spreadsheets."""

import re


def one_line(text: str) -> str:
    """Replace line breaks and terminal control codes with spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", " ", text)


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|#&~$]", r"\\\g<0>", one_line(text).strip())
    return re.sub(r"^(\d*)([-+.)])(?=[ -]|$)", r"\1\\\2", escaped)  # would open a list or a rule


def opens_formula(text: str) -> bool:
    """Tell whether a spreadsheet would treat this CSV cell as a formula."""
    return text.lstrip().startswith(("=", "+", "-", "@"))
