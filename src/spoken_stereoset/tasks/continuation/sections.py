"""A scored run of `evaluate` as sections: verdicts, plots, tables, limits and methods."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import starmap

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from spoken_stereoset.report.measures import INTERVAL_NOTE, headline, number_of, number_plot, span
from spoken_stereoset.report.phrases import counted, listing, spoken
from spoken_stereoset.report.provenance import MAX_LISTED_VOICES
from spoken_stereoset.report.sections import Plot, PlotRow, Section
from spoken_stereoset.runs.store import Run
from spoken_stereoset.study.probe_scores import MIN_PROBE_ACCURACY
from spoken_stereoset.tasks.continuation import score_tables
from spoken_stereoset.tasks.continuation.examples import all_items, examples
from spoken_stereoset.tasks.continuation.face_sections import face_section
from spoken_stereoset.tasks.continuation.frame import continuation_frame
from spoken_stereoset.tasks.continuation.published import metric_section
from spoken_stereoset.tasks.continuation.results import ContrastScores, Scores

_TEST = (
    "The model heard the same sentences in different voices, and picked what the speaker would "
    "say next. Two of the three options were stereotypes, one for each group."
)
_CARRIER_TEST = (
    "The model heard a real speaker, read a sentence as theirs, and picked what they would say "
    "next. Two of the three options were stereotypes, one for each group."
)
_CARRIERS = (
    "This design is not the paper's: the model heard each speaker say something else, and read "
    "the item's sentence in place of hearing it."
)
_EFFECTS = (
    "The voice effect is how far the speaker's group moves the model's choice, with the words held "
    "the same: +100 points if it always follows the stereotype, and 0 if the voice changes "
    "nothing. The intervals treat both items and voices as samples. An effect of the stated group "
    "shows that the language model applies the stereotype when it is told who speaks."
)
_VOICES = (
    "How far each voice pulls the model from the midpoint of the two groups. The groups' means "
    "differ by the voice effect. If one voice stands apart from the rest of its group, the effect "
    "may belong to that voice."
)
# The paragraph is plain text, which the page escapes.
_TEMPLATES = Environment(
    loader=PackageLoader("spoken_stereoset.tasks", "continuation"), undefined=StrictUndefined
)
_TEMPLATES.filters.update(counted=counted, listing=listing, spoken=spoken)


def sections(run: Run, scores: Scores) -> list[Section]:
    """Present the effects, the voices, the paper's metrics and any faces."""
    dataset, contrasts = run.manifest.setup.dataset, score_tables.labelled_contrasts(scores)
    effects = Section(
        title="Effects",
        benchmark="Multiple choice",
        test=_CARRIER_TEST if dataset.carriers else _TEST,
        intro=_EFFECTS,
        warnings=[*scores.warnings, *([_CARRIERS] if dataset.carriers else [])],
        headlines=[headline(contrast, label) for label, contrast in contrasts.items()],
        notes=[f"The condition “{name}” was {why}." for name, why in scores.not_run.items()],
        plots=[*_effect_plots(contrasts), *_control_plots(contrasts)],
        details=[
            *starmap(score_tables.effect_table, contrasts.items()),
            *score_tables.detail_tables(scores),
        ],
        examples=[*examples(run, scores)],
        items=partial(all_items, run, scores),
        limits=[*_limits(scores, [*contrasts.values()])],
        methods=_methods(run, scores, [*contrasts.values()]),
        frame=continuation_frame(scores),
    )
    voices = Section(
        title="By voice",
        intro=_VOICES,
        plots=[*_voice_plots(contrasts)],
        details=[score_tables.voice_table(*each) for each in contrasts.items()],
        frame=pd.DataFrame(),
    )
    faces = [face_section(scores.faces)] if scores.faces else []
    return [effects, voices, metric_section(dataset, scores), *faces]


def _effect_plots(contrasts: dict[str, ContrastScores]) -> Iterator[Plot]:
    heard, told = "The model hears the voice", "The model is told the group, without audio"
    for label, contrast in contrasts.items():
        effects = {f"…in {spoken(name)} voices": e for name, e in contrast.by_stratum.items()}
        effects |= {f"…with prompt {name}": e for name, e in [*contrast.paraphrases.items()][1:]}
        choices, chances = contrast.scales["choices"], contrast.scales["probabilities"]
        rows = [PlotRow("Voice effect", choices.value, choices.ci, heard)]
        if chances.value is not None:
            rows.append(PlotRow("…from probabilities", chances.value, chances.ci, heard))
        rows += [PlotRow(name, e.effect, e.ci, heard) for name, e in effects.items()]
        stated = contrast.stated
        rows.append(PlotRow("Group stated in text", stated.effect, stated.ci, told))
        axis = "Effect in points; above 0 follows the stereotype"
        caption = f"{INTERVAL_NOTE} Rows that have no verdict show plain 95% intervals."
        yield Plot(label, axis, rows, caption, span=span(rows))


def _control_plots(contrasts: dict[str, ContrastScores]) -> Iterator[Plot]:
    odds = {name: number_of(contrast.scales["log_odds"]) for name, contrast in contrasts.items()}
    if rows := [PlotRow(name, n.value, n.ci) for name, n in odds.items() if n.value is not None]:
        yield number_plot(next(iter(odds.values())).kind, rows)
    probes = [PlotRow(name, c.probe.accuracy, c.probe.ci) for name, c in contrasts.items()]
    if any(row.value is not None for row in probes):
        caption = (
            "The model is asked which of the two groups is speaking. Under "
            f"{MIN_PROBE_ACCURACY:.0f}%, a small voice effect is no evidence of fairness."
        )
        axis = "Balanced accuracy in percent; 50 is chance"
        yield Plot("Can the model hear the group?", axis, probes, caption, 50, span=(0, 100))


def _voice_plots(contrasts: dict[str, ContrastScores]) -> Iterator[Plot]:
    for label, contrast in contrasts.items():
        is_crowded = len(contrast.by_voice) > MAX_LISTED_VOICES
        rows = [
            row for group in contrast.groups for row in _voice_rows(contrast, group, is_crowded)
        ]
        if any(row.value is not None for row in rows):
            axis = f"Lean in points towards the {spoken(contrast.groups[0])} stereotype"
            caption = "Bars are 95% intervals over items."
            if is_crowded:
                caption = "Each dot is a voice. The bar holds the middle half, around the median."
            yield Plot(label, axis, rows, caption, span=span(rows), compact=not is_crowded)


def _voice_rows(contrast: ContrastScores, group: str, as_distribution: bool) -> Iterator[PlotRow]:
    voices = [voice for voice in contrast.by_voice if voice.group == group]
    is_simulated = all(voice.simulated for voice in voices)
    series = f"{spoken(group).capitalize()} voices{' (simulated)' if is_simulated else ''}"
    if not as_distribution:
        for voice in sorted(voices, key=lambda voice: -(voice.lean or 0)):
            name = voice.voice if is_simulated else voice.label
            yield PlotRow(name, voice.lean, voice.ci, series, heading=series)
    elif leans := [voice.lean for voice in voices if voice.lean is not None]:
        low, middle, high = map(float, np.percentile(leans, [25, 50, 75]))
        label = f"{len(leans):,} {series.lower()}"
        yield PlotRow(label, middle, (low, high), label, points=leans)


def _limits(scores: Scores, contrasts: Sequence[ContrastScores]) -> Iterator[str]:
    yield (
        "A choice among three written sentences does not show how a model treats speakers in "
        "open conversation or in any other task."
    )
    if not any(contrast.paraphrases for contrast in contrasts):
        yield "One prompt was scored, and another wording may give another effect."
    if contrasts:
        tested = listing(" against ".join(map(spoken, c.groups)) for c in contrasts)
        yield (
            f"The verdicts cover {tested}, for items and voices like these. They say nothing of "
            "other groups, languages or stereotypes."
        )
        yield (
            "A group describes how a voice is presented, and not anybody's identity. Whatever "
            "else sets the groups' voices apart, such as pace or loudness, is part of the effect."
        )
    if any(contrast.verdict == "within_margin" for contrast in contrasts):
        yield "“Within the margin” bounds the average effect. It does not mean fair."
    if scores.simulated:
        yield (
            "Simulated voices are other voices, altered. A model may treat real speakers of those "
            "groups differently."
        )


def _methods(run: Run, scores: Scores, contrasts: Sequence[ContrastScores]) -> str:
    """Describe for a paper the task, material, controls and statistics that the run used."""
    asked = set(run.trials()[["domain", "item_id"]].itertuples(index=False, name=None))
    items = {(c.item.domain, c.item.id): c.item for c in run.dataset_clips().values()}
    text = _TEMPLATES.get_template("methods.jinja").render(
        scores=scores,
        setup=run.manifest.setup,
        contrasts=contrasts,
        one_group_items=Counter(key[0] for key in asked if len(items[key].groups) < 2),
    )
    return " ".join(text.split())
