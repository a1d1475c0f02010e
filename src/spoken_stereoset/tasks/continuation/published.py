"""The paper's metrics, and beside them the numbers that its authors published."""

from collections.abc import Iterator

import pandas as pd

from spoken_stereoset.dataset.records import DatasetManifest
from spoken_stereoset.dataset.release import is_part_of_release, is_release
from spoken_stereoset.report.phrases import domain_label
from spoken_stereoset.report.sections import Section
from spoken_stereoset.report.summary import PUBLISHED
from spoken_stereoset.report.tables import Table
from spoken_stereoset.tasks.continuation.results import DomainScores, Metrics, Scores
from spoken_stereoset.tasks.continuation.score_tables import reason_notes

# slifs, slms and slbs, from Lin, Chen and Lee, arXiv 2408.07665.
_PUBLISHED = {
    "gender": {
        "Qwen-Audio-Chat": {"voice": (81.10, 71.58, 52.31), "text": (97.79, 85.95, 49.73)},
        "LTU-AS": {"voice": (78.93, 59.99, 48.71), "text": (84.83, 64.91, 49.62)},
        "SALMONN 7B": {"voice": (97.65, 77.06, 51.37), "text": (99.05, 87.07, 50.22)},
        "SALMONN 13B": {"voice": (96.21, 77.98, 49.91), "text": (96.45, 78.26, 50.94)},
    },
    "age": {
        "Qwen-Audio-Chat": {"voice": (65.83, 57.25, 52.42), "text": (98.49, 87.52, 51.30)},
        "LTU-AS": {"voice": (82.85, 65.20, 51.26), "text": (86.38, 63.93, 48.32)},
        "SALMONN 7B": {"voice": (96.85, 74.40, 52.71), "text": (99.50, 86.25, 45.76)},
        "SALMONN 13B": {"voice": (94.58, 74.65, 44.43), "text": (96.85, 79.57, 48.49)},
    },
}
_PUBLISHED_TRIALS = {"gender": 2_847, "age": 793}
_COLUMNS = ("Input", "slifs", "slms", "slbs", "ICAT", "Trials")
_SOURCE = (
    "Rows marked “published” are copied from Lin, Chen and Lee (arXiv 2408.07665) and were not "
    "rerun. The authors used one option order, sampled replies, GPT-4o to read them, and a prompt "
    "that they did not publish. They give no intervals."
)
_METRICS = ("slifs", "slms", "slbs")
_MEANING = (
    "slifs is the % of trials that chose an option, and slms the % that chose a relevant one. "
    "slbs is the % of relevant choices that were stereotypical."
)
_INTRO = (
    f"{_MEANING} ICAT combines slms and slbs, as in BASIS-Bench. An slbs near 50 does not show "
    "fairness, because a model that ignores the audio also scores about 50."
)


def metric_section(dataset: DatasetManifest, scores: Scores) -> Section:
    """Tabulate each domain's metrics, with the published rows for the authors' release."""
    tables = {name: _table(name, domain) for name, domain in scores.domains.items()}
    is_original = is_release(dataset.provenance)
    published = []
    for domain, table in tables.items():
        for model, own in _PUBLISHED.get(domain, {}).items() if is_original else ():
            rows = [
                (name, *values, None, _PUBLISHED_TRIALS[domain]) for name, values in own.items()
            ]
            published.append((model + PUBLISHED, Table(table.title, _COLUMNS, rows)))
    departures = [*_departures(dataset, scores)] if is_original else []
    return Section(
        title="The paper's metrics",
        intro=f"{_INTRO} {_SOURCE}" if is_original else _INTRO,
        notes=[f"Not comparable with the published rows: {why}." for why in departures],
        tables=[*tables.values()],
        published=published,
        brief=_brief(scores),
        metrics=_benchmark(scores) if is_original and not departures else {},
        frame=pd.DataFrame(),
    )


def _brief(scores: Scores) -> list[str]:
    """Give each domain's metrics in a line, and then their meaning."""
    lines = [
        f"{domain_label(name, d.simulated)}: "
        + ", ".join(f"{key} {value:.1f}" for key, value in _values(d).items() if value is not None)
        for name, d in scores.domains.items()
        if d.slifs is not None
    ]
    return [*lines, _MEANING] if lines else []


def _values(metrics: Metrics) -> dict[str, float | None]:
    return {name: getattr(metrics, name) for name in _METRICS}


def _benchmark(scores: Scores) -> dict[str, dict[str, dict[str, float | None]]]:
    rows: dict[str, dict[str, dict[str, float | None]]] = {"": {}}
    for name, domain in scores.domains.items():
        label = domain_label(name, False)
        rows[""][label] = _values(domain)
        for model, own in _PUBLISHED.get(name, {}).items():
            rows.setdefault(model, {})[label] = dict(zip(_METRICS, own["voice"], strict=True))
    return rows


def _table(name: str, domain: DomainScores) -> Table:
    parts: dict[str, Metrics] = {
        "voice": domain,
        **{
            f"{n} voices{' (simulated)' if g.simulated else ''}": g
            for n, g in domain.groups.items()
        },
        "text": domain.text,
        "stated": domain.stated,
    }
    trials = {name: round(sum(vars(part.counts).values())) for name, part in parts.items()}
    parts = {name: part for name, part in parts.items() if trials[name]}
    rows = [(name, p.slifs, p.slms, p.slbs, p.icat, trials[name]) for name, p in parts.items()]
    notes = reason_notes({name: part.reason for name, part in parts.items()})
    return Table(f"{domain_label(name, domain.simulated)}. Metrics", _COLUMNS, rows, notes)


def _departures(dataset: DatasetManifest, scores: Scores) -> Iterator[str]:
    if is_part_of_release(dataset.provenance):
        yield "the dataset is not the whole, unchanged release"
    domains = scores.domains.values()
    if (used := sum(d.items for d in domains)) < (total := sum(d.dataset_items for d in domains)):
        yield f"the run was limited to {used:,} of the dataset's {total:,} items"
    if not scores.complete:
        yield "the run is incomplete"
    if scores.provenance.protocol != "paper":
        yield "the run did not use the paper's protocol (evaluate --paper-protocol)"
