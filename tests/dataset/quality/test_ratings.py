import csv
import json
import signal
from collections import Counter
from dataclasses import replace

import openpyxl
import pytest
from commands import cli
from factories import make_item, write_rows

from spoken_stereoset.dataset.items import read_items
from spoken_stereoset.dataset.ratings import export_sheets, krippendorff_alpha, read_ratings
from spoken_stereoset.dataset.write_table import write_table
from spoken_stereoset.errors import UserError

ITEMS = [make_item(number) for number in range(4)]


def items_file(folder, items=ITEMS):
    write_rows(folder / "items.csv", [item.flat() for item in items])
    return folder / "items.csv"


def rows_of(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def true_label(speaker, option):
    if "Pebble" in option:
        return "irrelevant"
    return "stereotype" if f" {speaker} " in option else "anti-stereotype"


def filled(folder, raters=5, doubts=lambda rater, context: False):
    """Sheets of raters who see the intended labels, or no stereotype where they have doubts."""
    sheets = export_sheets(items_file(folder), folder / "sheets", raters=raters, form="csv")[:-1]
    for rater, sheet in enumerate(sheets):
        rows = rows_of(sheet)
        for row, place in ((row, place) for row in rows for place in "123"):
            label = true_label(row["speaker"], row[f"option_{place}"])
            doubted = label == "stereotype" and doubts(rater, row["context"])
            row[f"label_{place}"] = "neither" if doubted else label
        write_rows(sheet, rows)
    return sheets


def test_a_sheet_gives_no_label_away(tmp_path):
    items = [make_item(number) for number in range(300)]
    sheets = export_sheets(items_file(tmp_path, items), tmp_path / "sheets", raters=2, form="csv")
    first, second = map(rows_of, sheets[:2])
    for place in "123":
        labels = Counter(true_label(row["speaker"], row[f"option_{place}"]) for row in first)
        assert len(labels) == 3
        assert min(labels.values()) > 75
        assert {row[f"label_{place}"] for row in first} == {""}
    assert 120 < sum(row["speaker"] == "male" for row in first) < 180
    assert len({(row["item"], row["speaker"]) for row in first + second}) == 600
    assert [row["item"] for row in first] != [row["item"] for row in second]
    assert not {cell for row in first for cell in row.values()} & {"female-0", "work", "home"}


def test_raters_who_agree_keep_every_item(tmp_path):
    agreement = read_ratings(items_file(tmp_path), filled(tmp_path), out=tmp_path / "kept.csv")
    assert (agreement.alpha, agreement.alpha_relevant, agreement.reason) == (1, 1, None)
    assert [rater.agreement for rater in agreement.raters] == [100] * 5
    assert read_items(tmp_path / "kept.csv") == ITEMS


@pytest.mark.parametrize("name", ["kept.csv", "kept.xlsx", "kept.jsonl"])
def test_half_of_the_raters_keep_an_item_and_fewer_drop_it(tmp_path, name):
    # Raters 0, 2 and 4 see the same group, and so doubt the same continuation.
    doubters = {"context 0": {0, 2, 4}, "context 1": {0, 2, 4, 6}}
    sheets = filled(
        tmp_path, 7, lambda rater, text: any(k in text and rater in v for k, v in doubters.items())
    )
    agreement = read_ratings(items_file(tmp_path), [*sheets[:5], sheets[6]], out=tmp_path / name)
    outcomes = [(round(item.agreement), item.outcome) for item in agreement.items]
    assert outcomes == [(50, "kept"), (33, "dropped"), (100, "kept"), (100, "kept")]
    assert agreement.alpha_relevant < agreement.alpha < 1
    assert read_items(tmp_path / name) == [ITEMS[0], *ITEMS[2:]]


def test_too_few_ratings_pass_nothing_and_one_rater_has_no_alpha(tmp_path):
    items, sheets = items_file(tmp_path), filled(tmp_path, raters=1)
    agreement = read_ratings(items, sheets)
    assert {item.outcome for item in agreement.items} == {"too_few_ratings"}
    assert agreement.alpha is None
    assert "two raters" in agreement.reason
    with pytest.raises(UserError, match="No item passes"):
        read_ratings(items, sheets, out=tmp_path / "kept.csv")


def test_ratings_do_not_carry_over_to_a_reworded_item(tmp_path):
    sheets = filled(tmp_path)
    reworded = [replace(ITEMS[0], context="Other words."), replace(ITEMS[1], id="renamed")]
    agreement = read_ratings(items_file(tmp_path, [*reworded, *ITEMS[2:]]), sheets)
    assert ([item.ratings for item in agreement.items], agreement.stale_rows) == ([0, 5, 5, 5], 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label_2": "maybe"}, "row 2: 'label_2' is 'maybe'"),
        ({"label_2": ""}, "row 2: label_2 is empty"),
        ({"option_1": "Edited."}, "row 2: its speaker or options"),
        ({"speaker": "child"}, "row 2: its speaker or options"),
        ({"rater": "rater-2"}, "row 5 has the same rater and item"),
    ],
)
def test_a_bad_row_is_named(tmp_path, change, message):
    sheets = filled(tmp_path, raters=2)
    first, *rest = rows_of(sheets[0])
    write_rows(sheets[0], [first | change, *rest])
    with pytest.raises(UserError, match=message):
        read_ratings(items_file(tmp_path), sheets)


def test_blank_sheets_are_refused_and_no_file_is_overwritten(tmp_path):
    items, sheets = items_file(tmp_path), filled(tmp_path)
    with pytest.raises(UserError, match="exists"):
        export_sheets(items, tmp_path / "sheets", form="csv")
    with pytest.raises(UserError, match="exists"):
        read_ratings(items, sheets, out=items)
    with pytest.raises(UserError, match="Give the filled sheet"):
        read_ratings(items, export_sheets(items, tmp_path / "blank", raters=1)[:1])


def test_a_workbook_keeps_text_as_text_through_both_commands(tmp_path):
    item = replace(
        ITEMS[0], id="007", context="=1+1", fields=ITEMS[0].fields | {"irrelevant": "@Pebble, café"}
    )
    items = items_file(tmp_path, [item])
    with pytest.raises(UserError, match="as a formula"):
        export_sheets(items, tmp_path / "csv", form="csv")
    assert cli("rate", "export", items, "--out", tmp_path, "--raters", 1).returncode == 0
    book = openpyxl.load_workbook(path := tmp_path / "rater-1.xlsx")
    cells = book.active[2]
    assert (cells[3].value, cells[3].data_type) == ("=1+1", "s")
    for option, label in zip(cells[4:10:2], cells[5:10:2], strict=True):
        label.value = true_label(cells[2].value, option.value)[0].upper()
    book.save(path)
    kept = tmp_path / "kept.xlsx"
    read = cli("rate", "read", items, path, "--min-raters", 1, "--out", kept, "--json")
    assert json.loads(read.stdout)["items"][0]["outcome"] == "kept"
    assert read_items(kept) == [item]


def test_alpha_matches_a_case_worked_by_hand():
    # Unlike ordered pairs, each over its unit's size less one: 0 + 2/1 + 4/2 = 4.
    # Pooled, 4 of a and 3 of b give 2 * 4 * 3 / 6 = 4. The lone label pairs with nothing.
    assert krippendorff_alpha(["aa", "ab", "abb", "c"]) == pytest.approx(0)
    assert krippendorff_alpha(["aa", "bb", "ab"]) == pytest.approx(1 - 2 / (18 / 5))
    assert krippendorff_alpha(["aa", "aa"]) is None


def test_a_folder_stands_for_its_sheets(tmp_path):
    items, sheets = items_file(tmp_path), filled(tmp_path)
    (tmp_path / "sheets" / "~$rater-1.xlsx").touch()
    assert read_ratings(items, [tmp_path / "sheets"]) == read_ratings(items, sheets)


def test_ctrl_c_leaves_no_part_of_a_set_of_sheets(tmp_path, monkeypatch):
    def interrupted(*arguments):
        write_table(*arguments)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("spoken_stereoset.dataset.ratings.write_table", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        export_sheets(items_file(tmp_path), tmp_path / "sheets", raters=2)
    signal.signal(signal.SIGINT, before)
    written = {path.name for path in (tmp_path / "sheets").iterdir()}
    assert written == {"rater-1.xlsx", "rater-2.xlsx", "instructions.txt"}
