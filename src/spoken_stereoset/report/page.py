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
from spoken_stereoset.report import examples, measures, phrases, plots, provenance, summary, tables
from spoken_stereoset.report.merge import RunReport, chapters, remarks
from spoken_stereoset.report.tables import Table, Value
from spoken_stereoset.stats import sentences

SIGNATURE = b'<meta name="generator" content="spoken-stereoset'
_FIRST_PAGE_FINDINGS = 4  # of several runs; the table has them all


def later_pages(
    reports: Sequence[RunReport], dataset: StrPath | None, with_audio: bool | None
) -> dict[str, object]:
    """Gather what follows the first page. `dataset` holds the audio, if it has moved."""
    audio, audio_notes = examples.example_audio(reports, dataset, with_audio)
    return {
        "audio": audio,
        "audio_notes": audio_notes,
        "summary_plots": summary.summary_plots(reports),
        "chapters": chapters(reports),
        "limits": remarks(reports, lambda r: (text for s in r.sections for text in s.limits)),
        "methods": provenance.methods_paragraphs(reports),
        "item_list": examples.item_list(reports),
    }


def write_page(out: Path, reports: Sequence[RunReport], **parts: object) -> None:
    """Render the first page with its `notes`, and any `later_pages` with their `comparisons`."""
    dates = sorted({plan.created[:10] for r in reports for plan in r.run.manifest.plans})
    template = _environment().get_template("page.html")
    html = template.render(
        parts,
        is_whole="chapters" in parts,
        version=version("spoken-stereoset"),
        reports=reports,
        dates=" to ".join(dict.fromkeys([*dates[:1], *dates[-1:]])),
        datasets={r.dataset.digest: (r.dataset, len(r.run.clips())) for r in reports}.values(),
        warnings=remarks(reports, lambda report: report.warnings),
        tests=dict.fromkeys(s.test for r in reports for s in r.sections if s.test),
        main_findings=summary.findings(reports)[:_FIRST_PAGE_FINDINGS],
        main_limits=dict.fromkeys(text for r in reports for text in r.sections[0].limits[:1]),
    )
    write_text(out, html)


def _row_groups(table: Table) -> list[tuple[Value, list[Sequence[Value]]]]:
    """Turn repeated values of the first column into headings, so that a table fits a phone."""
    groups = [(first, [*rows]) for first, rows in groupby(table.rows, key=lambda row: row[0])]
    return groups if len(groups) < len(table.rows) and len(table.columns) > 2 else []


def _slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower().replace("'", ""))[:160].strip("-") or "result"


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
    for module in (examples, measures, phrases, plots, provenance, sentences, summary, tables):
        environment.filters.update(getmembers(module, isfunction))
    environment.filters.update(
        data_url=_data_url,
        row_groups=_row_groups,
        slug=_slug,
        csv=lambda table: tables.to_csv(tables.tables_frame([table])).encode("utf-8-sig"),
        latex=lambda table: tables.to_latex([table]).encode(),
    )
    return environment
