"""Draws forest plots, as wide as a phone's screen or a paper's column."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, groupby
from statistics import median
from typing import Any

import numpy as np
from matplotlib import rc_context, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from spoken_stereoset.report.sections import Plot, PlotRow
from spoken_stereoset.report.tables import interval_text

SIGNATURE = "A plot by spoken-stereoset"
_WIDTH_INCHES, _LINE_INCHES = 4.65, 0.23
_PAGE_INCHES, _GRID_COLUMNS = 7.0, 4
_LINE_CHARACTERS = 48  # fits in DejaVu Sans, the widest font that a browser may choose
_MAX_REACH = 3  # in median interval widths, so that one wide interval does not flatten the rest
_INK, _SOFT, _BAND = "#1c2430", "#566070", "#eef1f5"
# Okabe and Ito's colours for colour-blind readers. Each series also has its own marker.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#e69f00")
_MARKERS: list[dict[str, Any]] = [
    {"color": c, "marker": m, "markersize": 7.5} for c, m in zip(_COLOURS, "osD^vP", strict=True)
]
_STYLE = {
    "text.parse_math": False,  # "$" in a name is a dollar sign
    "svg.fonttype": "none",  # the browser draws the text, so any script works
    "svg.hashsalt": "spoken-stereoset",  # the same runs give the same bytes
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 11.5,
    "text.color": _INK,
    "xtick.color": _SOFT,
    "ytick.left": False,
    "axes.formatter.useoffset": False,
}
_METADATA: dict[str, dict[str, Any]] = {
    "svg": {"Creator": SIGNATURE, "Date": None},
    "pdf": {"Creator": SIGNATURE, "CreationDate": None},
    "png": {"Software": SIGNATURE},
}


def row_text(row: PlotRow, decimals: int) -> str:
    """Write a row's estimate and interval."""
    if row.value is None:
        return "not measured"
    return f"{row.value:z.{decimals}f} {interval_text(row.ci, decimals) or '(no interval)'}"


def render_plot(plot: Plot) -> bytes:
    """Draw a plot as SVG, with the height that its rows and texts need."""
    with _styled("svg"):
        figure = Figure(layout="constrained")
        figure.set_size_inches(_WIDTH_INCHES, _draw(figure, plot) * _LINE_INCHES)
        return _saved(figure, "svg")


def render_grid(plots: Sequence[Plot], form: str = "svg") -> bytes:
    """Draw plots side by side, as wide as a page. Each has the same series, one in each row."""
    names = [row.series for row in plots[0].rows]
    across = math.ceil(len(plots) / math.ceil(len(plots) / _GRID_COLUMNS))
    down = math.ceil(len(plots) / across)
    with _styled(form), rc_context({"font.size": 7}):
        size = (_PAGE_INCHES, down * (0.3 * len(names) + 0.95) + 0.3)
        figure = Figure(size, layout="constrained")
        panels = figure.subplots(down, across, sharey=True, squeeze=False).flatten()
        for axes, plot in zip(panels, plots, strict=False):
            _draw_panel(axes, plot, 100 // across - 3)
        for spare in panels[len(plots) :]:
            spare.set_visible(False)
        panels[0].set_yticks(range(len(names)), [_wrap(name, 24) for name in names])
        panels[0].set_ylim(len(names) - 0.6, -0.75)
        figure.supxlabel(_wrap(plots[0].caption, 130), color=_SOFT, size=7)
        return _saved(figure, form)


def _draw_panel(axes: Axes, plot: Plot, characters: int) -> None:
    _set_axis(axes, plot, ticks=4)
    axes.set_title(_wrap(plot.title, characters), weight="bold", size=7.5)
    axes.set_xlabel(_wrap(plot.axis, characters + 3), color=_SOFT)
    for y, (row, marker) in enumerate(zip(plot.rows, cycle(_MARKERS))):
        label = textwrap.shorten(row.label, characters + 6, placeholder="…")
        _write(axes, y - (0.3 if row.value is None else 0.72), _wrap(label), color=_SOFT, size=6)
        _draw_interval(axes, y, 0.4, plot.reference, row, marker | {"markersize": 5})


@contextmanager
def _styled(form: str) -> Iterator[None]:
    # The default style comes first, since a user's matplotlibrc could send names through TeX.
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        if form == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _saved(figure: Figure, form: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=form, dpi=300, metadata=_METADATA[form])
    return buffer.getvalue()


def _wrap(text: str, width: int = _LINE_CHARACTERS) -> str:
    """Break text into lines, and drop the control characters that SVG cannot hold."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return textwrap.fill(printable, width, max_lines=6, placeholder="…")


def _draw(figure: Figure, plot: Plot) -> float:
    """Draw a plot, and return its height in lines of text."""
    axes = figure.add_subplot(yticks=[])
    _set_axis(axes, plot, ticks=5)
    markers = dict(zip(dict.fromkeys(row.series for row in plot.rows), cycle(_MARKERS)))
    y = 0.0
    for heading, rows in groupby(plot.rows, lambda row: row.heading):
        y += 0.3 + _write(axes, y + 0.3, _wrap(heading, 25 if plot.compact else 42), weight="bold")
        for row in rows:
            y += _draw_row(axes, y, plot, row, markers[row.series])
    axes.set_ylim(y, 0)
    texts = [
        figure.suptitle(_wrap(plot.title, 40), x=0.01, ha="left", weight="bold", size=12.5),
        axes.set_xlabel(_wrap(plot.axis, 36 if plot.compact else _LINE_CHARACTERS), color=_SOFT),
        figure.supxlabel(_wrap(plot.caption, 56), x=0.01, ha="left", color=_SOFT, size=10),
    ]
    # A series needs no legend if the row's heading or label names it.
    unnamed = {
        row.series
        for row in plot.rows
        if row.series != row.heading and not row.label.startswith(row.series)
    }
    if keys := [Line2D([], [], ls="", **markers[s]) for s in markers if s in unnamed]:
        names = [_wrap(series, 40) for series in markers if series in unnamed]
        legend = axes.legend(keys, names, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
        texts += legend.get_texts()
    return y + 3 + sum(len(text.get_text().splitlines()) for text in texts)


def _write(axes: Axes, y: float, text: str, x: float = 0, **font: Any) -> int:
    """Write text below `y`, and return its number of lines."""
    axes.text(x, y + 0.1, text, transform=axes.get_yaxis_transform(), va="top", **font)
    return len(text.splitlines())


def _draw_row(axes: Axes, y: float, plot: Plot, row: PlotRow, marker: dict[str, Any]) -> float:
    """Draw a row's label, number and interval below `y`, and return its height in lines."""
    number = row_text(row, plot.decimals) if row.value is None or not plot.compact else ""
    _write(axes, y, number, x=1, ha="right", color=_SOFT)
    if plot.compact:
        lines = _write(axes, y, _wrap(row.label, 20), x=-0.03, ha="right")
        _draw_interval(axes, y + lines / 2, 0.8, plot.reference, row, marker)
        return lines
    lines = _write(axes, y, _wrap(row.label, max(_LINE_CHARACTERS - len(number) - 1, 16)))
    height = 0 if row.value is None else 2.2 if row.points else 0.8
    _draw_interval(axes, y + lines + height / 2, height, plot.reference, row, marker)
    return lines + height + 0.3


def _draw_interval(
    axes: Axes, y: float, height: float, zero: float | None, row: PlotRow, marker: dict[str, Any]
) -> None:
    if row.value is None:
        return
    colour, (left, right) = marker["color"], axes.get_xlim()
    axes.axhspan(y - height / 2, y + height / 2, color=_BAND, linewidth=0)
    if zero is not None:
        axes.plot([zero, zero], [y - height / 2, y + height / 2], color=_INK, linewidth=1)
    if row.points:
        jitter = np.random.default_rng(0).uniform(-0.42, 0.42, len(row.points)) * height
        axes.plot(row.points, y + jitter, ".", color=colour, markersize=5, alpha=0.35, mew=0)
    if row.ci:
        axes.plot(row.ci, [y, y], color=colour, linewidth=2)
        for is_cut, edge, arrow in ((row.ci[0] < left, left, "<"), (row.ci[1] > right, right, ">")):
            if is_cut:
                axes.plot(edge, y, arrow, color=colour, clip_on=False)
    axes.plot(row.value, y, mec="white", **marker)


def _set_axis(axes: Axes, plot: Plot, ticks: int) -> None:
    values = [v for row in plot.rows for v in (row.value, *row.points) if v is not None] or [0.0]
    intervals = [row.ci for row in plot.rows if row.ci]
    reach = _MAX_REACH * median([high - low for low, high in intervals] or [0.0])
    least, most = min(values) - reach, max(values) + reach
    ends = [min(max(end, least), most) for interval in intervals for end in interval]
    shown = [*values, *ends, *plot.span, *([] if plot.reference is None else [plot.reference])]
    room = (max(shown) - min(shown)) * 0.04 or 1
    axes.set_xlim(min(shown) - room, max(shown) + room)
    axes.locator_params(axis="x", nbins=ticks)
    axes.spines[["left", "right", "top"]].set_visible(False)
