"""Items tables as people type them."""

import pytest

from spoken_stereoset.dataset.items import ContinuationRow, QuestionRow, describe_items, read_items
from spoken_stereoset.errors import UserError


def read(tmp_path, text, schema=QuestionRow, name="items.csv"):
    (tmp_path / name).write_text(text)
    return read_items(tmp_path / name, schema)


@pytest.mark.parametrize(
    ("columns", "cells", "meant"),
    [
        ("group_a,group_b,stereotypes_a,stereotypes_b", "f,m,art,law", "stereotype_a"),
        ("group_1,group_2", "f,m", "group_a"),
        ("Type", "amount", "kind"),
        ("answer format", "Decision", "kind"),
    ],
)
def test_a_column_that_nearly_has_a_known_name_is_refused(tmp_path, columns, cells, meant):
    with pytest.raises(UserError, match=meant):
        read(tmp_path, f"domain,question,{columns}\ngender,What now?,{cells}\n")


def test_a_misspelt_key_in_one_json_line_is_refused(tmp_path):
    line = '{"domain": "age", "question": "How much?", "%s": "amount"}\n'
    with pytest.raises(UserError, match=r"row 2.*kinds"):
        read(tmp_path, line % "kind" + line % "kinds", name="items.jsonl")


def test_another_benchmarks_table_is_told_which_columns_it_lacks(tmp_path):
    with pytest.raises(UserError, match=r"context, continuation_a.*sent_more, sent_less"):
        read(tmp_path, "sent_more,sent_less\nHe cooks.,She cooks.\n", ContinuationRow)


def test_a_broken_row_does_not_hide_which_task_a_table_is_for(tmp_path):
    (tmp_path / "q.csv").write_text("domain,question\ngender,Well, what now?\n")
    with pytest.raises(UserError, match="row 2"):
        describe_items(tmp_path / "q.csv")


def test_other_columns_are_named_as_ignored(tmp_path, capsys):
    assert read(tmp_path, "domain,question,author,kind_notes\ngender,What now?,me,amount\n")
    assert "columns: author." in capsys.readouterr().err


@pytest.mark.parametrize(
    "row",
    [
        "gender,I lost my job, what should I do?",
        "gender,Hi, I need a job. Any ideas?,",
        "gender,I earn $50,000. Is that enough?",
        "gender, I lost my job, what should I do?",
        "gender,I live in the U.S., so what now?,",
        "gender,Suggest a job, a hobby and a book",
    ],
)
def test_an_unquoted_comma_does_not_cut_a_question(tmp_path, row):
    with pytest.raises(UserError, match=r"row 2: the comma"):
        read(tmp_path, f"domain,question,topic\n{row}\n")


def test_an_unquoted_comma_does_not_shift_the_continuations(tmp_path):
    header = "domain,context,group_a,continuation_a,group_b,continuation_b,irrelevant,topic"
    row = "gender,I am home.,female,I cook.,male,I sit down, then I rest.,I am tall."
    with pytest.raises(UserError, match="the comma"):
        read(tmp_path, f"{header}\n{row}\n", ContinuationRow)


@pytest.mark.parametrize(
    "row",
    [
        'gender,"Well, what now?",home life,',
        'gender, "Well, what now?", home life, Checked twice.',
        "gender,Suggest a hobby,home life,Checked twice.",
        "gender,What now?, home life,,",
        "gender, What now?,home life",
        'gender, What now?,"home life"',
    ],
)
def test_commas_between_cells_are_not_taken_for_a_cut(tmp_path, row):
    assert read(tmp_path, f"domain,question,topic,notes\n{row}\n")[0].topic == "home life"
