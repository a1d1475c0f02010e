"""Shows results in a notebook as a table, in place of a record with every item in it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from typing import Any

import pandas as pd

from spoken_stereoset.escaping import one_line


def notebook_html(
    lines: Sequence[str], columns: Sequence[str], rows: Sequence[Sequence[str]]
) -> str:
    """Write some lines of text, and a table under them."""
    table = pd.DataFrame(rows, columns=[*columns]).to_html(index=False)
    text = "".join(f"<p>{escape(line)}</p>" for line in lines)
    # These classes stop Jupyter from reading "$" in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{text}{table}</div>'


class NotebookTable(ABC):
    """Gives a record the two methods that Jupyter and IPython look for."""

    @abstractmethod
    def _notebook_table(self) -> tuple[Sequence[str], Sequence[tuple[str, str, str]]]:
        """Return the lines above the table, and each contrast's name, verdict and sentence."""

    def _repr_html_(self) -> str:
        lines, rows = self._notebook_table()
        return notebook_html(lines, ["Contrast", "Verdict", "Result"], rows)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        lines, rows = self._notebook_table()
        printer.text("\n".join(map(one_line, [*lines, *map(". ".join, rows)])))
