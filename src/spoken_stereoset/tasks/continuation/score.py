"""`score`: the metrics, voice effects, controls and verdicts of a stored run."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from spoken_stereoset.dataset.release import PARTIAL_RELEASE, is_part_of_release
from spoken_stereoset.files import StrPath
from spoken_stereoset.runs.store import CachedRun
from spoken_stereoset.stats.measure import DEFAULT_MARGIN
from spoken_stereoset.tasks.continuation.contrasts import ContrastScorer
from spoken_stereoset.tasks.continuation.face_scores import faces_of
from spoken_stereoset.tasks.continuation.metrics import group_scores, metrics_of
from spoken_stereoset.tasks.continuation.outcomes import LoadedRun
from spoken_stereoset.tasks.continuation.results import DomainScores, Metrics, RunProvenance, Scores

_ITEM = ["domain", "item_id"]
_MANY_UNREAD = 0.1  # of the main trials


def score(run: StrPath, *, use_judge: bool = True, margin: float = DEFAULT_MARGIN) -> Scores:
    """Score a run of `evaluate`. `margin` is the largest effect, in points, that counts as none."""
    return score_run(LoadedRun.of(CachedRun.of(run), use_judge, margin))


def score_run(loaded: LoadedRun) -> Scores:
    """Score a run that is loaded already."""
    statuses = loaded.outcomes.statuses
    asked = pd.concat([rows[_ITEM] for rows in (loaded.counts, loaded.scored.probes)])
    items = asked.groupby("domain")["item_id"].nunique()
    domains = {str(name): _domain(loaded, str(name), count) for name, count in items.items()}
    return Scores(
        **loaded.scored.about(statuses["missing"], statuses.total(), [*_warnings(loaded)]),
        simulated=any(domain.simulated for domain in domains.values()),
        trials=statuses.total(),
        missing=statuses["missing"],
        judge=loaded.outcomes.judge,
        judged=statuses["judged"],
        margin=loaded.scored.margin,
        not_run=loaded.not_run,
        domains=domains,
        provenance=_provenance(loaded),
        faces=faces_of(loaded),
    )


def _warnings(loaded: LoadedRun) -> Iterator[str]:
    main = loaded.in_condition(loaded.trials, "voice")
    if (unread := main["unknown"].sum()) > _MANY_UNREAD * len(main):
        yield (
            f"No choice could be read in {unread:,} of {len(main):,} replies. The report lists "
            "them by item. If they do hold a choice, use the judge command, or raise "
            "--max-new-tokens."
        )
    if is_part_of_release(loaded.run.manifest.setup.dataset.provenance):
        yield PARTIAL_RELEASE
    if judged := loaded.outcomes.statuses["judged"]:
        yield (
            f"A judge, {loaded.outcomes.judge}, read the choice in {judged:,} trials. "
            "--no-judge counts them as non-answers."
        )


def _domain(loaded: LoadedRun, name: str, items: int) -> DomainScores:
    spoken = loaded.counts_of("voice").loc[lambda rows: rows["domain"] == name]
    clips = loaded.scored.clips.loc[lambda rows: rows["domain"] == name]
    contrasts = [ContrastScorer(loaded, *each) for each in loaded.contrasts if each[0] == name]
    return DomainScores(
        **vars(_metrics(loaded, name, "voice")),
        contrasts=[contrast.scores() for contrast in contrasts],
        groups={str(group): group_scores(rows) for group, rows in spoken.groupby("group")},
        text=_metrics(loaded, name, "text"),
        stated=_metrics(loaded, name, "stated"),
        items=items,
        dataset_items=clips["item_id"].nunique(),
        simulated=bool(clips["simulated"].any()),
    )


def _metrics(loaded: LoadedRun, domain: str, condition: str) -> Metrics:
    rows = loaded.counts_of(condition)
    metrics = metrics_of(rows[rows["domain"] == domain])
    return replace(metrics, reason=loaded.not_run.get(condition, metrics.reason))


def _provenance(loaded: LoadedRun) -> RunProvenance:
    setup, plans = loaded.run.manifest.setup, loaded.run.manifest.plans
    return RunProvenance(
        model=setup.model,
        method=str(setup.settings.get("method")),
        protocol="rotated orders" if loaded.is_rotated else str(setup.settings.get("protocol")),
        decoding=setup.settings.get("decoding"),
        prompt=loaded.outcomes.main_prompt,
        dataset=setup.dataset.provenance.name,
        dataset_digest=setup.dataset.digest,
        created=plans[0].created,
        packages=plans[-1].packages,
        notes=list(dict.fromkeys(note for plan in plans for note in plan.notes)),
    )
