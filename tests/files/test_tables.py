import csv
import io
import json

import openpyxl
import pytest
from factories import options
from hypothesis import given
from hypothesis import strategies as st

from spoken_stereoset.dataset.items import read_items
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.settings import Settings, without_invisibles
from spoken_stereoset.tables import read_table

HEADER = "id,domain,context,group_a,continuation_a,group_b,continuation_b,irrelevant".split(",")  # noqa: SIM905
ROW = ["007", "gender", "Well, I left the café.", "female", "None", "male", 'I said "no".', "NA"]
ITEM = Item("007", "gender", ROW[2], "female", "male", options("None", ROW[6], "NA"))


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def saved(tmp_path, content, name="items.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


CLEAN = as_csv([HEADER, ROW])
SHOUTED = [f" {name.upper().replace('_', ' ')} " for name in HEADER]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("left ", "le\u00adft\u200b\u00a0").replace("female", "female\u200b"),
        as_csv([HEADER, ROW], delimiter="\t").encode("utf-16"),
        as_csv([HEADER, ROW], lineterminator="\r"),
        as_csv([HEADER, ROW], delimiter=";", quoting=csv.QUOTE_ALL),
        "sep=;\n" + as_csv([HEADER, ROW], delimiter=";"),
        as_csv([["My items, v2"], [], HEADER, [""] * 8, ROW, []]),
        as_csv([SHOUTED, [*ROW[:3], " Female ", *ROW[4:]]]),
        as_csv([["", *HEADER, "notes", ""], ["0", *ROW, "fine", ""]]),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert read_items(saved(tmp_path, content)) == [ITEM]


def test_a_topic_keeps_its_first_spelling(tmp_path):
    rows = [[*HEADER, "topic"], [*ROW, "Social life"], ["8", *ROW[1:], "social Life"]]
    assert {item.topic for item in read_items(saved(tmp_path, as_csv(rows)))} == {"Social life"}


def test_json_lines(tmp_path):
    line = json.dumps(dict(zip(HEADER, ROW, strict=True)) | {"topic": None})
    assert read_items(saved(tmp_path, f"\n{line}\r\n", "items.jsonl")) == [ITEM]


def test_a_workbook_keeps_the_zeros_that_excel_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Items")
    for row in (["Title"], HEADER, [7, *ROW[1:]]):
        sheet.append(row)
    sheet["A3"].number_format = "000"
    book.save(tmp_path / "items.xlsx")
    assert read_items(tmp_path / "items.xlsx") == [ITEM]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "the file is not UTF-8"),
        (as_csv([HEADER[:-1], ROW[:-1]]), "row 1: .*lacks the column irrelevant"),
        (as_csv([HEADER, [*ROW, "spill"]]), "row 2: .*more cells than the header"),
        (as_csv([[*HEADER, "Context"], [*ROW, "x"]]), "context appears twice"),
        (as_csv([HEADER, [*ROW[:2], " ", *ROW[3:]]]), "row 2: 'context' is missing or empty"),
        (as_csv([HEADER, ROW, ROW]), "row 3 has the same id as .*row 2"),
        (as_csv([HEADER, [*ROW[:5], "FEMALE", *ROW[6:]]]), "both 'female'"),
        (as_csv([HEADER, [*ROW[:2], "a" * 2001, *ROW[3:]]]), "at most 2000 characters"),
        (as_csv([HEADER, [ROW[0], "../up", *ROW[2:]]]), "'domain' is '../up'"),
        (CLEAN + '8,gender,"never closed', "row 3: unexpected end of data"),
        (as_csv([HEADER]), "no rows"),
        ("", "lacks the column"),
    ],
)
def test_a_faulty_file_gets_a_message_with_its_place_and_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"items\.csv.*{message}"):
        read_items(saved(tmp_path, content))


class Pair(Settings):
    first: str
    second: str


cells = st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from(',;\t"\n'))
filled = (
    cells.map(without_invisibles)
    .map(str.strip)
    .filter(lambda cell: cell and cell.lower() != "first")
)


@given(
    rows=st.lists(st.tuples(filled, filled), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_text_survives_any_dialect(tmp_path_factory, rows, delimiter, encoding):
    content = as_csv([("First", "Second"), *rows], delimiter=delimiter).encode(encoding)
    read = read_table(saved(tmp_path_factory.getbasetemp(), content), Pair)
    assert [(row.value.first, row.value.second) for row in read] == rows


def workbook(tmp_path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "items.xlsx")
    return tmp_path / "items.xlsx"


def test_a_line_break_from_windows_excel_is_a_space(tmp_path):
    row = [*ROW[:2], ROW[2].replace(" I", "_x000D_\nI"), *ROW[3:]]
    assert read_items(workbook(tmp_path, [HEADER, row])) == [ITEM]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[HEADER, ROW], [[*HEADER[:-1], "unrelated"], ROW]], "Sheet1.*Sheet2"),
        ([[HEADER, [*ROW[:-1], "#N/A"]]], "cell H2: it holds the error #N/A"),
    ],
)
def test_no_sheet_or_broken_cell_is_passed_over(tmp_path, sheets, message):
    with pytest.raises(UserError, match=message):
        read_items(workbook(tmp_path, *sheets))
