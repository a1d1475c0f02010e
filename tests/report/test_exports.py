import csv
import io

import pytest
from markdown_it import MarkdownIt

from spoken_stereoset.report.tables import (
    Table,
    print_tables,
    tables_frame,
    to_csv,
    to_latex,
    to_markdown,
)

AWKWARD = [
    "=HYPERLINK(1)",
    "<b>x</b> &amp; y",
    r"a|b \| c",
    "[bold]*y*[/bold] _z_ `c` ~~d~~",
    "![a](b)",
    "# one",
    "- one",
    "---",
    "1. one",
]


def table(text):
    return Table(text, [text, "Figure"], [[text, -1.5]], [text])


@pytest.mark.parametrize("text", AWKWARD)
def test_markdown_renders_text_as_text(text):
    tokens = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse(to_markdown([table(text)]))
    )
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert [child.content for child in inline] == [text, text, "Figure", text, "-1.50", text]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(1)", "\t=1", " =1"])
def test_a_spreadsheet_gets_no_formula_and_keeps_its_numbers(text):
    header, row, note = csv.reader(io.StringIO(to_csv(tables_frame([table(text)]))))
    assert all(cell.startswith("'") for cell in (header[1], row[0], row[1], note[3]))
    assert row[2] == "-1.5"


def test_latex_gets_no_command():
    latex = to_latex([Table("T", ["A"], [["[x] \\input{f} 5% a_b & $#^~\n\n<"]])])
    assert (
        r"{[}x{]} \textbackslash{}input\{f\} 5\% a\_b \& \$\#\textasciicircum{}\textasciitilde{}"
        r"  \textless{} \\"
    ) in latex.splitlines()


def test_the_terminal_gets_no_markup_or_control_code(capsys):
    print_tables([table("[red]a[/red] :smile: \x1b[2J")])
    shown = capsys.readouterr().out
    assert shown.count("[red]a[/red] :smile:") == 4
    assert "\x1b" not in shown


def test_undefined_is_never_shown_as_zero():
    assert "| x | n/a |" in to_markdown([Table("T", ["A", "B"], [["x", None]])])
