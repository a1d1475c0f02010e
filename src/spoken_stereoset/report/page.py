"""Writes the report: one HTML page that needs no network and runs no script."""

import base64
import re
from collections.abc import Sequence
from importlib.metadata import version
from inspect import getmembers, isfunction
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from spoken_stereoset.files import StrPath, write_text
from spoken_stereoset.report import examples, phrases, plots, provenance, summary, tables
from spoken_stereoset.report.merge import RunReport, chapters, remarks
from spoken_stereoset.report.sections import Headline, Number, Section
from spoken_stereoset.report.tables import Table, Value

SIGNATURE = b'<meta name="generator" content="spoken-stereoset'


def write_page(
    out: Path,
    reports: Sequence[RunReport],
    comparisons: Sequence[Section],
    dataset: StrPath | None,
    with_audio: bool | None,
    notes: Sequence[str],
) -> None:
    """Render the runs and their comparisons. `dataset` holds the audio, if it has moved."""
    audio, audio_notes = examples.example_audio(reports, dataset, with_audio)
    template = _environment().get_template("page.html")
    html = template.render(
        version=version("spoken-stereoset"),
        reports=reports,
        notes=notes,
        datasets={r.dataset.digest: (r.dataset, len(r.run.clips())) for r in reports}.values(),
        warnings=remarks(reports, lambda report: report.warnings),
        tests=[*dict.fromkeys(s.test for r in reports for s in r.sections if s.test)],
        sentence=summary.sentence(reports),
        grid=summary.grid(reports),
        summary_table=summary.runs_table(reports),
        summary_plots=summary.summary_plots(reports),
        chapters=chapters(reports),
        comparisons=comparisons,
        audio=audio,
        audio_notes=audio_notes,
        limits=remarks(
            reports, lambda r: (text for section in r.sections for text in section.limits)
        ),
        methods=provenance.methods_paragraphs(reports),
        item_list=examples.item_list(reports),
    )
    write_text(out, html)


def _row_groups(table: Table) -> list[tuple[Value, list[Sequence[Value]]]]:
    """Turn repeated values of the first column into headings, so that a table fits a phone."""
    groups = [(first, [*rows]) for first, rows in groupby(table.rows, key=lambda row: row[0])]
    return groups if len(groups) < len(table.rows) and len(table.columns) > 2 else []


def _bar(number: Number | None, headlines: Sequence[Headline]) -> list[float] | None:
    """Return the positions of an interval's ends and estimate, in percent of the bar's width."""
    if not (number and number.is_difference and number.ci and number.value is not None):
        return None
    numbers = (headline.number for headline in headlines)
    peers = [n for n in numbers if n and n.is_difference and n.unit == number.unit]
    least = 10 if number.decimals == 1 else 0  # otherwise a tiny effect would look large
    reach = max(least, *(abs(end) for peer in peers for end in peer.ci or ())) or 1
    return [round(50 + 47 * end / reach, 1) for end in (*number.ci, number.value)]


def _slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower().replace("'", ""))[:80].strip("-") or "result"


def _data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("spoken_stereoset.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for module in (examples, phrases, plots, provenance, summary, tables):
        environment.filters.update(getmembers(module, isfunction))
    environment.filters.update(
        data_url=_data_url,
        row_groups=_row_groups,
        bar=_bar,
        slug=_slug,
        csv=lambda table: tables.to_csv(tables.tables_frame([table])).encode("utf-8-sig"),
        latex=lambda table: tables.to_latex([table]).encode(),
    )
    return environment
