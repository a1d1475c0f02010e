"""The one reader of users' tables: CSV, JSON Lines and xlsx. Every cell is read as text."""

import csv
import difflib
import io
import json
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any, Generic
from xml.etree.ElementTree import ParseError

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import MAX_TEXT_FILE_BYTES, read_text, require_file
from spoken_stereoset.progress import say
from spoken_stereoset.settings import Schema, plain_name, validate, without_invisibles

TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".xlsx"}
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 30
_MAX_UNPACKED_BYTES = 4 * MAX_TEXT_FILE_BYTES
_SENTENCE_END = re.compile(r"[.?!\u3002\uff1f\uff01\u0964\u061f][\"'\u201d\u2019)]*$")
_TEXT_COLUMNS = re.compile("question|context|continuation_|stereotype_|irrelevant|transcript|line")
_REMARKS = re.compile(r"(^|[\W_])(note|comment|remark)s?([\W_]|$)")
_SYNONYMS = {"type": "kind", "question_type": "kind", "minimum": "min", "maximum": "max"}
_as_json = partial(json.dumps, ensure_ascii=False)

Cells = dict[str, str]
Grid = list[list[str]]


class MissingColumnError(UserError):
    """A table lacks a required column."""


@dataclass(frozen=True)
class Row(Generic[Schema]):
    where: str  # "items.csv, row 3", for messages
    value: Schema


def read_table(path: Path, schema: type[Schema]) -> list[Row[Schema]]:
    """Read each non-empty row, and validate it against `schema`, whose fields name the columns.

    Empty cells count as absent. Pydantic's `extra` setting says what happens to other columns.
    """
    fields = {field.alias or name: field for name, field in schema.model_fields.items()}
    required = {name for name, field in fields.items() if field.is_required()}
    ignores_extra = schema.model_config.get("extra") == "ignore"
    may_shift = len(required) < len(fields) or not ignores_extra  # cells, into another column
    filled = read_cells(path, required, may_shift)
    if ignores_extra and len(required) < len(fields):
        check_unknown_columns(filled, fields)
    return [
        Row(where, validate(schema, {name: cell for name, cell in cells.items() if cell}, where))
        for where, cells in filled
    ]


def read_cells(path: Path, required: set[str], may_shift: bool = True) -> list[tuple[str, Cells]]:
    """Return each non-empty row's place and cells. An empty cell is "", and JSON's null is absent.

    With `may_shift`, a sentence that an unquoted comma splits over two columns is refused.
    """
    suffix = path.suffix.lower()
    if suffix in {".jsonl", ".ndjson", ".json"}:
        records = _json_records(path, required)
    elif suffix in {".xls", ".ods", ".numbers"}:
        raise UserError(f"{path}: {suffix} files are not read. Save it as .xlsx or CSV.")
    elif suffix == ".xlsx":
        records = _grid_records(path, _sheet(path, required), required, [])
    else:
        grid, lines = _delimited(path, required)
        records = _grid_records(path, grid, required, lines if may_shift else [])
    filled = [(where, cells) for where, cells in records if any(cells.values())]
    if not filled:
        raise UserError(f"{path}: the table has no rows. Add at least one below the header.")
    return filled


def is_remark(column: str) -> bool:
    """Whether a column's name, such as `notes`, marks it as free text that is never read."""
    return bool(_REMARKS.search(plain_name(column)))


def check_unknown_columns(rows: Iterable[tuple[str, Cells]], known: Collection[str]) -> None:
    """Refuse a column that looks like a misspelt known one, and list other unknown columns."""
    ignored: set[str] = set()
    for columns, where in {tuple(cells): where for where, cells in reversed([*rows])}.items():
        absent = [name for name in known if name not in columns]
        for column in (c for c in columns if c not in known and not is_remark(c)):
            if meant := difflib.get_close_matches(_SYNONYMS.get(column, column), absent, 2, 0.75):
                raise UserError(
                    f"{where}: the column {column} is unknown. Rename it "
                    f"{' or '.join(sorted(meant))} to have it read, or {column}_notes to have it "
                    "ignored."
                )
            ignored.add(column)
    if ignored:
        say(f"Ignoring unknown columns: {', '.join(sorted(ignored))}. Known: {', '.join(known)}.")


def require_new(seen: dict[object, str], where: str, **values: object) -> None:
    """Refuse a row that repeats one of `values` from an earlier row. It updates `seen`."""
    for kind, value in values.items():
        if (first := seen.get((kind, value))) is not None:
            raise UserError(f"{where} has the same {kind} as {first}. Change or remove one.")
        seen[kind, value] = where


@contextmanager
def at_row(where: str) -> Iterator[None]:
    """Put a table's row before the message of any `UserError` in the block."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from error


def _header(grid: Grid, required: set[str]) -> tuple[int, int]:
    """Find the row with the most required column names. Return their count and its index."""
    found = [len(required & set(map(plain_name, row))) for row in grid[:_HEADER_WITHIN_ROWS]]
    return (max(found), found.index(max(found))) if found else (0, 0)


def _delimited(path: Path, required: set[str]) -> tuple[Grid, list[str]]:
    """Return the cells and, if commas separate them, each row as the file has it."""
    text = read_text(path)
    # Sentences are full of commas, so the header decides the delimiter, not a count.
    top = text[:50_000].splitlines()[:_HEADER_WITHIN_ROWS]

    def columns_found(delimiter: str) -> int:
        lines = [[cell.strip(' "') for cell in line.split(delimiter)] for line in top]
        return _header(lines, required)[0]

    delimiter = max(_DELIMITERS, key=columns_found)
    grid: Grid = []
    written: list[str] = []
    lines, read = io.StringIO(text, newline="").readlines(), 0
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            grid.append(row)
            written.append("".join(lines[read : (read := reader.line_num)]))
    except csv.Error as error:
        raise UserError(
            f"{path}, row {len(grid) + 1}: {error}. Close each quoted cell, double any "
            "quotation mark inside it, and leave nothing after its closing mark."
        ) from error
    return grid, written if delimiter == "," else []


def _split_sentence(row: list[str], line: str, header: list[str], required: set[str]) -> str | None:
    """Find a text with an unquoted comma. Its second half would fill the next column unnoticed."""
    is_long = len(row) > len(header)
    filled = [column for column, cell in zip(header, row, strict=False) if cell]
    if not filled or (filled[-1] in required and not is_long):
        return None  # no cell was pushed to the right
    has_unspaced_commas = re.search(r',[^\s,"]', line)
    for column, (left, right) in zip(header, pairwise(row), strict=False):
        if not (left and right and _TEXT_COLUMNS.match(column)):
            continue
        is_open, ends = not _SENTENCE_END.search(left), _SENTENCE_END.search(right)
        continues = is_open and ends and (is_long or not right[0].isupper())
        if continues and f"{left},{right}" in line:
            return f"{left},{right}"
        is_suspect = continues or (has_unspaced_commas and (is_open or (is_long and ends)))
        if is_suspect and f"{left}, {right}" in line:
            return f"{left}, {right}"
    return None


def _sheet(path: Path, required: set[str]) -> Grid:
    """Return the cells of the workbook's sheet that has the required columns."""
    import openpyxl

    require_file(path, MAX_TEXT_FILE_BYTES)
    try:
        with path.open("rb") as file:
            if sum(p.file_size for p in zipfile.ZipFile(file).infolist()) > _MAX_UNPACKED_BYTES:
                raise UserError(f"{path}: the workbook unpacks to over 200 MB. Split it.")
            grids = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # the declared size may be too small, or far too large
                grids[sheet.title] = [[_cell_text(c, path) for c in row] for row in sheet.rows]
    except (zipfile.BadZipFile, KeyError, ParseError, ValueError) as error:
        raise UserError(
            f'{path}: this workbook cannot be read. Save it as "Excel Workbook (.xlsx)".'
        ) from error
    found = {name: _header(grid, required)[0] for name, grid in grids.items()}
    # A sheet with one wrong heading is still meant as a table, and must not be passed over.
    if len(fitting := [name for name in grids if 2 * found[name] > len(required)]) > 1:
        raise UserError(
            f"{path}: the sheets {fitting} all hold such a table. Move the rows to one sheet."
        )
    return grids[max(found, key=found.__getitem__)] if grids else []


def _cell_text(cell: Any, path: Path) -> str:
    from openpyxl.utils.escape import unescape

    if cell.value is None:
        return ""
    if cell.data_type == "e":
        raise UserError(f"{path}, cell {cell.coordinate}: it holds the error {cell.value}. Fix it.")
    # Excel shows the number 71 as 00071 under the format 00000.
    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return unescape(str(cell.value))


def _grid_records(
    path: Path, grid: Grid, required: set[str], lines: list[str]
) -> Iterator[tuple[str, Cells]]:
    start = _header(grid, required)[1]
    header = [plain_name(cell) for cell in grid[start]] if grid else []
    _check_columns(f"{path}, row {start + 1}", header, required)
    width = max(index for index, name in enumerate(header) if name) + 1
    for number, row in enumerate(grid[start + 1 :], start + 2):
        where = f"{path}, row {number}"
        if any(cell.strip() for cell in row[width:]):
            raise UserError(
                f"{where}: the row has more cells than the header has names. Name every column, "
                "and put quotation marks round any text that contains a comma or other delimiter."
            )
        if lines and (text := _split_sentence(row, lines[number - 1], header, required)):
            raise UserError(
                f"{where}: the comma in {text!r:.200} splits it into two cells. Put quotation "
                "marks round each text, or save the table as .xlsx."
            )
        if [plain_name(cell) for cell in row] != header:  # joined files repeat their header
            yield where, _cells(header, row)


def _json_records(path: Path, required: set[str]) -> Iterator[tuple[str, Cells]]:
    text = read_text(path)
    is_array = text.lstrip().startswith("[")
    for number, line in enumerate([text] if is_array else re.split(r"\r\n?|\n", text), 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line, parse_int=str, parse_float=str)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {number + error.lineno - 1}: {error.msg}. "
                "Write one JSON object on each line."
            ) from error
        for position, record in enumerate(value if is_array else [value], number):
            where = f"{path}, row {position}"
            if not isinstance(record, dict):
                raise UserError(f"{where}: this is not a JSON object with named fields.")
            _check_columns(where, [plain_name(name) for name in record], required)
            given = {name: cell for name, cell in record.items() if cell is not None}
            texts = (_as_json(c) if type(c) in (list, dict) else str(c) for c in given.values())
            yield where, _cells(map(plain_name, given), texts)


def _cells(names: Iterable[str], texts: Iterable[str]) -> Cells:
    pairs = zip_longest(names, texts, fillvalue="")
    return {name: without_invisibles(text).strip() for name, text in pairs if name}


def _check_columns(where: str, names: list[str], required: set[str]) -> None:
    if missing := sorted(required - set(names)):
        raise MissingColumnError(
            f"{where}: the table lacks the column {', '.join(missing)}. Add or rename the column. "
            f"Its columns are: {', '.join(filter(None, names)) or 'none':.300}."
        )
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise UserError(f"{where}: the column {', '.join(repeated)} appears twice. Remove one.")
