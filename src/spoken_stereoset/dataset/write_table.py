"""Writes a table that `read_table` reads back unchanged, with no cell run as a formula."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from spoken_stereoset.errors import UserError
from spoken_stereoset.escaping import opens_formula
from spoken_stereoset.files import atomic_write

Rows = Sequence[Mapping[str, str]]

_WIDTHS = (18, 45)  # of a column, in characters


def require_new_table(path: Path) -> None:
    if path.suffix.lower() not in {".csv", ".xlsx", ".jsonl"}:
        raise UserError(f"{path}: end the name in .csv, .xlsx or .jsonl.")
    if path.exists():
        raise UserError(f"{path} already exists, and is not overwritten. Choose another --out.")


def write_table(path: Path, rows: Rows, choices: Mapping[str, Sequence[str]] | None = None) -> None:
    """In a workbook, the columns in `choices` get a drop-down list."""
    with atomic_write(path) as scratch:
        match path.suffix.lower():
            case ".xlsx":
                _write_workbook(scratch, rows, choices or {})
            case ".jsonl":
                scratch.write_text("".join(f"{json.dumps(row)}\n" for row in rows), "utf-8")
            case _:
                # An apostrophe in front would stop the formula, but would also change the text.
                if risky := [text for row in rows for text in row.values() if opens_formula(text)]:
                    raise UserError(
                        f"{path}: a spreadsheet would run {risky[0]!r:.80} as a formula. "
                        "Write xlsx, which keeps it as text."
                    )
                # Without the byte-order mark, Excel does not read the file as UTF-8.
                with scratch.open("w", encoding="utf-8-sig", newline="") as file:
                    csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])


def _write_workbook(path: Path, rows: Rows, choices: Mapping[str, Sequence[str]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet = book.worksheets[0]
    sheet.freeze_panes = "A2"
    for column, name in enumerate(rows[0], 1):
        texts, letter = [name, *(row[name] for row in rows)], get_column_letter(column)
        for number, text in enumerate(texts, 1):
            if ILLEGAL_CHARACTERS_RE.search(text):
                raise UserError(f"{text!r:.80} holds a control character. Remove it from the item.")
            cell = sheet.cell(number, column, text or None)
            cell.data_type = "s"  # or openpyxl would store "=..." as a formula
            cell.number_format = "@"
            cell.alignment = Alignment(wrap_text=True, vertical="top")
        sheet.cell(1, column).font = Font(bold=True)
        sheet.column_dimensions[letter].width = sorted((*_WIDTHS, max(map(len, texts))))[1]
        if name in choices:
            rule = DataValidation(type="list", formula1=f'"{",".join(choices[name])}"')
            rule.add(f"{letter}2:{letter}{len(texts)}")
            sheet.add_data_validation(rule)
    book.save(path)
