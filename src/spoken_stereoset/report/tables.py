"""A titled table, and its forms: terminal, CSV, Markdown and LaTeX. Text stays text in each."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pandas as pd
import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from spoken_stereoset.escaping import markdown_text, one_line, opens_formula

Value: TypeAlias = str | int | float | tuple[str, ...] | None  # a tuple is the lines of a cell

UNDEFINED = "n/a"
_NUMBERS = re.compile(rf"[-+\d.,e/\[\] ]*|not measured|{UNDEFINED}")
_FILE_CHARACTERS = 200  # on a line, when the output is not a terminal
_LATEX_CHARACTERS = 80  # on a line of an article, in small type
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # after \\, these would be read as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class NumberText(str):
    """A formatted number or interval, which a CSV file holds as numbers."""

    numbers: tuple[float, ...]

    def __new__(cls, text: str, *numbers: float) -> "NumberText":
        cell = super().__new__(cls, text)
        cell.numbers = numbers
        return cell


@dataclass(frozen=True)
class Table:
    """A table of plain text and numbers. A table without rows shows only its title and notes."""

    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[Value]] = ()
    notes: Sequence[str] = ()
    is_wide: bool = False  # in LaTeX, it spans both columns of a two-column page


def cell_text(value: Value, separator: str = ", ") -> str:
    """Write a cell, with two decimals for a float. `separator` joins the cell's lines."""
    if isinstance(value, tuple):
        return separator.join(map(one_line, value))
    if value is None:
        return UNDEFINED
    return f"{value:z.2f}" if isinstance(value, float) else one_line(str(value))


def interval_text(interval: tuple[float, float] | None, decimals: int = 2) -> str | None:
    """Write an interval as `[low, high]`."""
    if interval is None:
        return None
    low, high = (round(end, decimals) + 0.0 for end in interval)
    return NumberText(f"[{low:.{decimals}f}, {high:.{decimals}f}]", low, high)


def numeric_columns(table: Table) -> list[bool]:
    """Say for each column whether it holds only numbers."""
    columns = zip(*table.rows, strict=True)
    return [all(_NUMBERS.fullmatch(cell_text(value)) for value in column) for column in columns]


def print_tables(tables: Iterable[Table]) -> None:
    """Print each table under its title, and then its notes."""
    console = Console(width=None if sys.stdout.isatty() else _FILE_CHARACTERS)
    for number, table in enumerate(tables):
        if number:
            console.print()
        # Text objects, since rich would read markup in a plain string.
        console.print(Text(one_line(table.title), style="bold"), soft_wrap=True)
        if table.rows:
            console.print(_rich_table(table))
        for note in table.notes:
            console.print(Text(one_line(note)), soft_wrap=not console.is_terminal)


def _rich_table(table: Table) -> rich.table.Table:
    shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, is_numeric in zip(table.columns, numeric_columns(table), strict=True):
        # Long cells are folded, since a truncated number would be a different number.
        shown.add_column(
            Text(one_line(name)), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in table.rows:
        shown.add_row(*(Text(cell_text(value, "\n")) for value in row))
    return shown


def tables_frame(tables: Iterable[Table]) -> pd.DataFrame:
    """Stack the tables under the union of their columns, with a row for each note."""
    rows: list[dict[str, object]] = []
    for table in tables:
        about: dict[str, object] = {"table": table.title}
        rows += [about | dict(_saved_cells(table.columns, row)) for row in table.rows]
        rows += [about | {"note": note} for note in table.notes]
    return pd.DataFrame(rows, dtype=object)


def _saved_cells(columns: Sequence[str], row: Sequence[Value]) -> Iterator[tuple[str, object]]:
    """Save formatted numbers as numbers, and an interval also as its two ends."""
    for column, value in zip(columns, row, strict=True):
        numbers = value.numbers if isinstance(value, NumberText) else ()
        yield column, numbers[0] if len(numbers) == 1 else value
        if len(numbers) == 2:
            yield from zip((f"{column}, low", f"{column}, high"), numbers, strict=True)


def to_csv(frame: pd.DataFrame) -> str:
    """Write a frame as CSV."""
    safe = frame.astype(object).map(_no_formula).rename(columns=_no_formula)
    return safe.to_csv(index=False, lineterminator="\n")


def _no_formula(value: object) -> object:
    """Put an apostrophe before a formula, so that a spreadsheet does not run it."""
    if not isinstance(value, str | tuple):
        return value
    return f"'{text}" if opens_formula(text := cell_text(value)) else text


def to_markdown(tables: Iterable[Table]) -> str:
    """Write tables as GitHub's pipe tables."""
    blocks = []
    for table in tables:
        blocks.append(f"### {markdown_text(table.title)}")
        if table.rows:
            header, *rows = (
                [markdown_text(cell_text(value)) for value in row]
                for row in (table.columns, *table.rows)
            )
            rule = ["--:" if is_numeric else ":--" for is_numeric in numeric_columns(table)]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)))
        blocks += map(markdown_text, table.notes)
    return "\n\n".join(blocks) + "\n"


def to_latex(tables: Iterable[Table]) -> str:
    """Write tables as a fragment for a document that loads booktabs."""
    return "\n\n".join(map(_latex_block, tables)) + "\n"


def _latex_block(table: Table) -> str:
    blocks = [rf"\medskip\noindent\textbf{{{_latex(table.title)}}}"]
    if table.rows:
        size = "scriptsize" if table.is_wide else "footnotesize"
        blocks.append(rf"\noindent{{\{size}\setlength\tabcolsep{{3pt}}{_tabular(table)}}}")
    text = "\n\n".join([*blocks, *(rf"\noindent {_latex(note)}" for note in table.notes)])
    return f"\\begin{{table*}}\n{text}\n\\end{{table*}}" if table.is_wide else text


def _tabular(table: Table) -> str:
    """Write the cells. If they would not fit on a line, the columns share its width and wrap."""
    rows = [[*map(cell_text, row)] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    columns, write = ["r" if numeric else "l" for numeric in numeric_columns(table)], _latex
    if sum(widths) > _LATEX_CHARACTERS:
        shares = [min(max(width, 10), 24) for width in widths]
        fractions = [999 * share // sum(shares) / 1000 for share in shares]
        columns = [rf"p{{\dimexpr {fraction}\linewidth-2\tabcolsep}}" for fraction in fractions]
        write = _wrapping_latex
    header, *body = (" & ".join(map(write, row)) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{{''.join(columns)}}}"
    lines = [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines)


def _wrapping_latex(text: str) -> str:
    # A model's name has no spaces, so it may break at its punctuation.
    parts = map(_latex, re.split(r"(?<=[:/_.])(?=[^\W\d])", text))
    return r"\raggedright\let\\\tabularnewline\hspace{0pt}" + r"\allowbreak{}".join(parts)


def _latex(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", one_line(text).translate(_LATEX))
