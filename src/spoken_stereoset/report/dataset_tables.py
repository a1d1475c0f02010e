"""What `check` and `rate read` print."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from spoken_stereoset.dataset.audit.results import Audit, DomainAudit
from spoken_stereoset.dataset.ratings import Agreement
from spoken_stereoset.report.provenance import MAX_LISTED_VOICES
from spoken_stereoset.report.tables import Table, print_tables

_NAMES_SHOWN = 4
_ADVICE = (
    "A dataset with flaws can still be evaluated: report them beside your scores. To remove those "
    "of synthetic audio, run `spoken-stereoset build default --items DATASET --out NEW`. With real "
    "speakers, draw more of them with --speakers."
)


def print_record(record: Audit | Agreement, tables: Iterable[Table], as_json: bool) -> None:
    """Print a record as JSON, or its tables as text."""
    if as_json:
        print(json.dumps(asdict(record), indent=2, allow_nan=False))
    else:
        print_tables(tables)


def audit_tables(audit: Audit) -> Iterator[Table]:
    """Tabulate each domain's voices, and list what `check` found."""
    for name, domain in audit.domains.items():
        voices = domain.voices if len(domain.voices) <= MAX_LISTED_VOICES else []
        rows = [
            (label, s.group, s.clips, s.loudness_dbfs, s.pitch_hz and round(s.pitch_hz), s.wer)
            for label, s in [
                *(("(all)", group) for group in domain.groups),
                *((voice.name, voice) for voice in voices),
            ]
        ]
        diversity = domain.rouge_l_mean is not None and (
            "Overlap in words between continuations (ROUGE-L, 0 to 1): "
            f"mean {domain.rouge_l_mean:.3f}, highest {domain.rouge_l_highest:.3f}."
        )
        is_reused = sum(group.clips for group in domain.groups) < domain.clips
        reuse = is_reused and "A recording that serves several items is checked and counted once."
        yield Table(
            f"{name}: {domain.items:,} items, {len(domain.voices)} voices, {domain.clips:,} clips",
            ("voice", "group", "clips", "loudness (dBFS)", "pitch (Hz)", "word errors (%)"),
            rows,
            [note for note in (reuse, diversity) if note],
        )
        if domain.findings:
            yield Table(f"Found in {name}", notes=[*_lines(domain)])
    notes = sum(len(domain.findings) for domain in audit.domains.values()) - len(audit.flaws)
    advice = [_ADVICE] if audit.flaws else []
    yield Table(f"Flaws: {len(audit.flaws)}. Notes: {notes}.", notes=[audit.transcripts, *advice])


def _lines(domain: DomainAudit) -> Iterator[str]:
    for issue in domain.findings:
        yield f"{issue.severity.upper()}  {issue.message} ({issue.check})"
        for subject in issue.subjects[:_NAMES_SHOWN]:
            yield f"      {subject}  {domain.contexts.get(subject.partition(' (')[0], '')}".rstrip()
        if rest := len(issue.subjects[_NAMES_SHOWN:]):
            yield f"      and {rest:,} more, which --json lists"


def _some(names: Sequence[str]) -> str:
    rest = ", ... (all with --json)" if names[_NAMES_SHOWN:] else ""
    return f"[{len(names)}] {', '.join(names[:_NAMES_SHOWN])}{rest}"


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
    short = [item.id for item in agreement.items if item.outcome == "too_few_ratings"]
    notes = [f"Under {agreement.min_raters} ratings, and left out: {_some(short)}"] if short else []
    if stale := agreement.stale_rows:
        notes.append(f"Rows not counted, as their item has since changed or gone: {stale}.")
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
