"""What `check` and `rate read` print."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from spoken_stereoset.dataset.quality.records import DatasetQuality, DomainQuality
from spoken_stereoset.dataset.ratings import Agreement
from spoken_stereoset.report.provenance import MAX_LISTED_VOICES
from spoken_stereoset.report.tables import Table, print_tables

_NAMES_SHOWN = 4
_ADVICE = (
    "You can evaluate a dataset with flaws, but report the flaws beside your scores. To remove "
    "flaws in synthetic audio, run `spoken-stereoset build default --items DATASET --out NEW`. "
    "With real speakers, build the dataset again with a higher --speakers."
)


def print_record(
    record: DatasetQuality | Agreement, tables: Iterable[Table], as_json: bool
) -> None:
    """Print a record as JSON, or its tables as text."""
    if as_json:
        print(json.dumps(asdict(record), indent=2, allow_nan=False))
    else:
        print_tables(tables)


def quality_tables(quality: DatasetQuality) -> Iterator[Table]:
    """Tabulate each domain's voices, and list what `check` found."""
    for name, domain in quality.domains.items():
        voices = domain.voices if len(domain.voices) <= MAX_LISTED_VOICES else []
        rows = [
            (label, s.group, s.clips, s.loudness_dbfs, s.pitch_hz and round(s.pitch_hz), s.wer)
            for label, s in [
                *(("(all)", group) for group in domain.groups),
                *((voice.name, voice) for voice in voices),
            ]
        ]
        notes = []
        if sum(group.clips for group in domain.groups) < domain.clips:
            notes.append("A recording that is used for several items is counted once.")
        if domain.rouge_l_mean is not None:
            notes.append(f"Words shared by continuations (ROUGE-L): {domain.rouge_l_mean:.3f}.")
        yield Table(
            f"{name}: {domain.items:,} items, {len(domain.voices)} voices, {domain.clips:,} clips",
            ("voice", "group", "clips", "loudness (dBFS)", "pitch (Hz)", "word errors (%)"),
            rows,
            notes,
        )
        if domain.findings:
            yield Table(f"Found in {name}", notes=[*_lines(domain)])
    issues = sum(len(domain.findings) for domain in quality.domains.values())
    advice = [_ADVICE] if quality.flaws else []
    title = f"Flaws: {len(quality.flaws)}. Notes: {issues - len(quality.flaws)}."
    yield Table(title, notes=[quality.transcripts, *advice])


def _lines(domain: DomainQuality) -> Iterator[str]:
    for issue in domain.findings:
        yield f"{issue.severity.upper()}  {issue.message} ({issue.check})"
        for subject in issue.subjects[:_NAMES_SHOWN]:
            detail = f" ({issue.details[subject]})" if subject in issue.details else ""
            yield f"      {subject}{detail}  {domain.contexts.get(subject, '')}".rstrip()
        if rest := len(issue.subjects[_NAMES_SHOWN:]):
            yield f"      and {rest:,} more, which --json lists"


def rating_tables(agreement: Agreement) -> Iterator[Table]:
    """Tabulate the raters, their agreement and the dropped items."""
    yield Table(
        "Raters",
        ("rater", "items", "labels as intended %"),
        [(rater.name, rater.items, rater.agreement) for rater in agreement.raters],
    )
    yield Table(
        "Agreement between raters",
        ("continuations", "Krippendorff's alpha"),
        [("all three", agreement.alpha), ("the two relevant ones", agreement.alpha_relevant)],
        [agreement.reason] if agreement.reason else [],
    )
    kept = [item for item in agreement.items if item.outcome == "kept"]
    notes = []
    if short := sum(item.outcome == "too_few_ratings" for item in agreement.items):
        notes.append(
            f"Items left out for having fewer than {agreement.min_raters} ratings: {short}. "
            "--json lists them."
        )
    if stale := agreement.stale_rows:
        notes.append(f"Rows ignored because their item was since edited or deleted: {stale}.")
    yield Table(
        f"{len(kept)} of {len(agreement.items)} items pass",
        ("dropped item", "domain", "ratings", "lowest agreement %"),
        [
            (i.id, i.domain, i.ratings, i.agreement)
            for i in agreement.items
            if i.outcome == "dropped"
        ],
        notes,
    )
