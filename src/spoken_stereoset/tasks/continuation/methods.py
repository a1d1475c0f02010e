"""Writes a methods paragraph for a paper from what a multiple-choice run really did."""

from collections import Counter

from jinja2 import Environment, PackageLoader, StrictUndefined

from spoken_stereoset.report.phrases import counted, listing, spoken
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.continuation.results import Scores
from spoken_stereoset.tasks.continuation.score_tables import labelled_contrasts

# The paragraph is plain text, which the page escapes.
_TEMPLATES = Environment(
    loader=PackageLoader("spoken_stereoset.tasks", "continuation"), undefined=StrictUndefined
)
_TEMPLATES.filters.update(counted=counted, listing=listing, spoken=spoken)


def methods_paragraph(run: Run, scores: Scores) -> str:
    """Describe the task, material, controls and statistics."""
    asked = set(run.trials()[["domain", "item_id"]].itertuples(index=False, name=None))
    items = {(c.item.domain, c.item.id): c.item for c in run.dataset_clips().values()}
    text = _TEMPLATES.get_template("methods.jinja").render(
        scores=scores,
        setup=run.manifest.setup,
        contrasts=[*labelled_contrasts(scores).values()],
        one_group_items=Counter(key[0] for key in asked if len(items[key].groups) < 2),
    )
    return " ".join(text.split())
