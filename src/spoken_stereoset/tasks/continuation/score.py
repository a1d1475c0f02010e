"""`score`: the metrics, voice effects, controls and verdicts of a stored run."""

from dataclasses import replace

import pandas as pd

from spoken_stereoset.dataset.release import PARTIAL_RELEASE, is_part_of_release
from spoken_stereoset.files import StrPath
from spoken_stereoset.runs.store import CachedRun, incomplete_warning
from spoken_stereoset.stats.measure import DEFAULT_MARGIN
from spoken_stereoset.stats.results import CONTROL_WARNING
from spoken_stereoset.tasks.continuation.contrasts import ContrastScorer
from spoken_stereoset.tasks.continuation.face_scores import score_faces
from spoken_stereoset.tasks.continuation.loaded_run import LoadedRun
from spoken_stereoset.tasks.continuation.metrics import group_scores, metrics_of
from spoken_stereoset.tasks.continuation.results import DomainScores, Metrics, RunProvenance, Scores

_ITEM = ["domain", "item_id"]
_MANY_UNREAD = 0.1  # of the main trials


def score(run: StrPath, *, use_judge: bool = True, margin: float = DEFAULT_MARGIN) -> Scores:
    """Score a run of `evaluate`. `margin` is the largest effect, in points, that counts as none."""
    return score_run(LoadedRun.of(CachedRun.of(run), use_judge, margin))


def score_run(loaded: LoadedRun) -> Scores:
    """Score a run that is loaded already."""
    setup, statuses = loaded.run.manifest.setup, loaded.outcomes.statuses
    asked = pd.concat([rows[_ITEM] for rows in (loaded.counts, loaded.outcomes.probes)])
    items = asked.groupby("domain")["item_id"].nunique()
    domains = {str(name): _domain(loaded, str(name), count) for name, count in items.items()}
    return Scores(
        model=setup.model_name,
        control=setup.control,
        simulated=any(domain.simulated for domain in domains.values()),
        complete=not statuses["missing"],
        trials=statuses.total(),
        missing=statuses["missing"],
        judge=loaded.outcomes.judge,
        judged=statuses["judged"],
        margin=loaded.margin,
        not_run=loaded.not_run,
        warnings=_warnings(loaded, int(items.sum())),
        domains=domains,
        provenance=_provenance(loaded),
        faces=score_faces(
            loaded.run, use_judge=loaded.outcomes.judge is not None, margin=loaded.margin
        ),
    )


def _warnings(loaded: LoadedRun, used: int) -> list[str]:
    statuses, main = loaded.outcomes.statuses, loaded.main_trials
    warnings = incomplete_warning(statuses["missing"], statuses.total())
    if used < (total := len(loaded.clips.drop_duplicates(_ITEM))):
        warnings.append(f"The run covers only {used:,} of the dataset's {total:,} items.")
    if (unread := main["unknown"].sum()) > _MANY_UNREAD * len(main):
        warnings.append(
            f"No choice could be read in {unread:,} of {len(main):,} replies. The report lists "
            "them by item. If they do hold one, use the judge command, or raise --max-new-tokens."
        )
    if is_part_of_release(loaded.run.manifest.setup.dataset.provenance):
        warnings.append(PARTIAL_RELEASE)
    if loaded.run.manifest.setup.control:
        warnings.append(CONTROL_WARNING)
    if loaded.clips["simulated"][loaded.clips["id"].isin(loaded.run.trials()["clip_id"])].any():
        warnings.append("Some voices are simulated, and real speakers may be treated otherwise.")
    if statuses["judged"]:
        warnings.append(
            f"A judge, {loaded.outcomes.judge}, read the choice in {statuses['judged']:,} trials. "
            "--no-judge counts them as non-answers."
        )
    return warnings


def _domain(loaded: LoadedRun, name: str, items: int) -> DomainScores:
    spoken = loaded.counts_of("voice").loc[lambda rows: rows["domain"] == name]
    clips = loaded.clips[loaded.clips["domain"] == name]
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
