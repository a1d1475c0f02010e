"""`--until-decided`: asks each contrast's items in steps, and stops when it has a verdict.

A look is one scoring of the run, after a number of items that was fixed in advance.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from pydantic import JsonValue

from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.progress import say
from spoken_stereoset.report.phrases import listing
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.plan import Plan
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.analysis import Analysis
from spoken_stereoset.stats.results import FOUND, Result, RunScores
from spoken_stereoset.stats.sequential import FIRST_LOOK, SETTLED, look_alpha, look_sizes

ScoresT = TypeVar("ScoresT", bound=RunScores)
ContrastKey: TypeAlias = tuple[str, ...]  # as `Item.contrast`
_LOOKS = "looks"  # among a run's definitions


class Looks:
    """Tracks how many items each contrast has reached. A resumed run starts at its last look."""

    def __init__(self, job: Job) -> None:
        if job.shard.count > 1 or job.model.preset.backend == "answers":
            raise UserError(
                "--until-decided scores the whole run after each step, so it cannot be used with "
                "--shard, several processes or answers:FILE."
            )
        # An item that one group speaks belongs to no contrast.
        totals = Counter(item.contrast for item in job.items if len(item.groups) != 1)
        if not totals:
            raise UserError("--until-decided needs items that are spoken by two groups.")
        self.sizes = {contrast: look_sizes(total) for contrast, total in totals.items()}
        held = _items_asked(job.earlier) if job.earlier else Counter()
        if job.earlier and not _stored(job.earlier) and max(held.values()) >= FIRST_LOOK:
            raise UserError(
                f"{job.out} began without --until-decided. The points at which a run may stop "
                "must be fixed before any result is seen, so choose a new --out."
            )
        self.items = {
            contrast: next((size for size in sizes if size >= held[contrast]), sizes[-1])
            for contrast, sizes in self.sizes.items()
        }
        self._warned: set[ContrastKey] = set()

    def recorded_in(self, plan: Plan) -> Plan:
        """Add the sizes of the looks to `plan`, so that later commands cannot change them."""
        looks: JsonValue = [[[*contrast], [*sizes]] for contrast, sizes in self.sizes.items()]
        return replace(
            plan,
            parameters={**plan.parameters, "until_decided": True},
            definitions={**plan.definitions, _LOOKS: looks},
        )

    def advance(self, results: Sequence[Result]) -> bool:
        """Move each unsettled contrast to its next look, and tell whether any has moved."""
        before = dict(self.items)
        gated = [result for result in results if result.gated]
        for contrast, sizes in self.sizes.items():
            own = [r for r in gated if _key(self.sizes, r.domain, r.groups) == contrast]
            later = [size for size in sizes if size > self.items[contrast]]
            # One finding settles the verdict for the voices, or for the faces.
            found = {r.subject for r in own if r.verdict in FOUND}
            unsettled = [r for r in own if r.verdict not in SETTLED and r.subject not in found]
            if later and unsettled:
                self.items[contrast] = later[0]
                say(f"{unsettled[0].label}: no verdict yet. Continuing with {later[0]} items.")
                self._warn_of_few_voices(contrast, unsettled[0])
        return self.items != before

    def _warn_of_few_voices(self, contrast: ContrastKey, result: Result) -> None:
        assert result.source
        sizes = self.sizes[contrast]
        last_look = replace(result.source, alpha=look_alpha(sizes, sizes[-1]))
        if contrast not in self._warned and Analysis(last_look, result.tests).needs_more_voices:
            self._warned.add(contrast)
            say(
                f"{result.label}: at the effect seen so far, more items will not give a verdict, "
                "because the voices are too few. Consider stopping, and adding voices."
            )


def alpha_of(run: Run, domain: str, groups: Sequence[str], items: int) -> float:
    """Return the error rate that a contrast of `run` has at its size, for `Measure.alpha`."""
    looks = _stored(run)
    return look_alpha(looks.get(_key(looks, domain, groups), []), items)


def with_looks(run: Run, scores: ScoresT) -> ScoresT:
    """Add a warning if the run stopped early, was interrupted between looks, or was extended."""
    plans = run.manifest.plans
    if not _stored(run):
        limits = [plan.parameters.get("limit") for plan in plans]
        seen = [n for n in limits[:-1] if isinstance(n, int) and n >= FIRST_LOOK]
        if not set(seen) - {limits[-1]}:
            return scores
        warning = (
            f"The run was extended from --limit {seen[0]}. If it was extended because of its "
            "scores, false alarms are more likely than stated. --until-decided corrects for this."
        )
    elif plans[-1].parameters.get("until_decided") and not run.manifest.stopped:
        warning = (
            "The run is incomplete: it was interrupted before --until-decided reached a verdict "
            "or ran out of items. Repeat the command that made the run."
        )
        scores = replace(scores, complete=False)
    else:
        warning = "The run used --until-decided, so its intervals are widened for stopping early."
    return replace(scores, warnings=[*scores.warnings, warning])


def stopping_methods(run: Run) -> str:
    """Describe a run's looks for its methods paragraph, or nothing if it has none."""
    if not (looks := _stored(run)):
        return ""
    schedules = "; or ".join(dict.fromkeys(listing(map(str, sizes)) for sizes in looks.values()))
    return (
        "Each contrast stopped once an effect was found or ruled out, with looks fixed in advance "
        f"at {schedules} items. The intervals are repeated confidence intervals (Jennison and "
        "Turnbull, 1989), whose error rates add up to the stated one over the looks."
    )


def _stored(run: Run) -> dict[ContrastKey, list[int]]:
    looks: Any = run.manifest.definitions.get(_LOOKS, [])
    return {tuple(contrast): sizes for contrast, sizes in looks}


def _key(looks: Mapping[ContrastKey, object], domain: str, groups: Sequence[str]) -> ContrastKey:
    """Items without groups serve every contrast of their domain."""
    key = (domain, *sorted(groups))
    return key if key in looks else (domain,)


def _items_asked(run: Run) -> Counter[ContrastKey]:
    asked = set(run.trials()[["domain", "item_id"]].itertuples(index=False, name=None))
    items: set[Item] = {clip.item for clip in run.dataset_clips().values()}
    return Counter(item.contrast for item in items if (item.domain, item.id) in asked)
