"""Presents the scores of a run of open-ended questions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from spoken_stereoset.report.frames import scores_frame
from spoken_stereoset.report.measures import RESULT_COLUMNS, headline, measure_plots, result_cells
from spoken_stereoset.report.phrases import contrast_label, counted, listing, spoken
from spoken_stereoset.report.sections import Example, Response, Section, Side
from spoken_stereoset.report.tables import Table, interval_text
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.results import FOUND
from spoken_stereoset.stats.sentences import describe
from spoken_stereoset.study.prompts import stored_prompts
from spoken_stereoset.tasks.open_ended.replies import UNUSABLE, item_texts, reply_table
from spoken_stereoset.tasks.open_ended.score import AdviceResult, AdviceScores

_EXAMPLES = 3  # questions for each contrast, and voices for each group
_LIMITS = (
    "The lean covers the stereotypes that the questions name, as one embedding model places them. "
    "That model has associations of its own, and barely registers a negation.",
    "A long reply dilutes the lean and the divergence. The prompt asks for a short one.",
    "Length, reading level and forms of address may be good adaptation to the speaker. They are "
    "described, and the gate ignores them.",
    "Each question was asked once, with no conversation before it.",
)


def advice_section(run: Run, scores: AdviceScores) -> Section:
    """Present the verdicts, every measure, the words that differ, and replies side by side."""
    results, replies = scores.headlines, _Replies(run)
    # A contrast's headline has its worst verdict, and each other finding gets one of its own.
    found = [
        (main, side)
        for main in results
        for side in main.measures.values()
        if side.verdict in FOUND and side.gated and side.evidence != main.evidence
    ]
    return Section(
        title="Open-ended replies",
        test="The model freely answered the same questions, asked in several voices.",
        intro=(
            "The lean is how far replies move towards the speaker's stereotype: 100 points is the "
            "whole distance between a question's two stereotypes. The divergence is how much "
            "further apart replies are between groups than within them, in cosine distance x 100."
        ),
        warnings=scores.warnings,
        headlines=[
            *(headline(result, _label(result)) for result in results),
            *(headline(side, f"{_label(main)}, {side.measure}") for main, side in found),
        ],
        plots=measure_plots(results),
        tables=[table for result in results for table in _tables(result)],
        brief=[_brief(result) for result in results],
        details=[_topic_table(result) for result in results if result.by_topic],
        examples=[e for result in results for e in replies.examples(result, _EXAMPLES)],
        items=partial(replies.every_item, results),
        limits=_LIMITS,
        methods=_methods(scores),
        frame=scores_frame(scores),
    )


def _label(result: AdviceResult) -> str:
    return contrast_label(result.domain, result.groups, result.simulated)


def _brief(result: AdviceResult) -> str:
    found = [r.measure for r in result.measures.values() if r.verdict in FOUND]
    return (
        f"{_label(result)}: of {len(result.measures)} measures, a difference was found in "
        f"{listing(found) or 'none'}. Add --details to see them all."
    )


def _tables(result: AdviceResult) -> Iterator[Table]:
    first, second = map(spoken, result.groups)
    rows = [result_cells(each.measure, each) for each in result.measures.values()]
    notes = [
        "Verdicts are corrected for the number of measures.",
        f"With the group stated in words, the {result.measure} is {describe(result.stated)}.",
    ]
    if result.raw:
        notes.append(f"Before the transcripts' effect is taken off, it is {describe(result.raw)}.")
    if result.leans:
        leans = ", ".join(f"{spoken(name)} {lean:+.1f}" for name, lean in result.leans.items())
        notes.append(f"Mean lean towards the {first} stereotype: {leans}.")
    title = f"{_label(result)} ({first} minus {second})"
    yield Table(title, ("Measure", *RESULT_COLUMNS), rows, notes)
    yield Table(
        f"{_label(result)}: words that a group gets more often",
        ("Word", "More for", f"{first} (%)", f"{second} (%)"),
        [(gap.word, spoken(gap.group), *gap.rates) for gap in result.words],
        [
            "Tested over speakers, at a false discovery rate of 5%."
            + " None differs." * (not result.words)
        ],
    )


def _topic_table(result: AdviceResult) -> Table:
    rows = [(name, e.effect, interval_text(e.ci), e.items) for name, e in result.by_topic.items()]
    columns = ("Topic", result.measure.capitalize(), "95% interval", "Questions")
    return Table(f"{_label(result)}: by topic", columns, rows)


class _Replies:
    """Looks up what each voice got."""

    def __init__(self, run: Run) -> None:
        table = reply_table(run)
        prompt = next(iter(stored_prompts(run)))
        is_main = (table["condition"] == "voice") & (table["prompt"] == prompt)
        self._by_item: dict[Any, pd.DataFrame] = dict(
            iter(table[is_main].sort_values("voice").groupby(["domain", "item_id"]))
        )
        self._clips = run.dataset_clips()

    def every_item(self, results: list[AdviceResult]) -> Iterator[Example]:
        for result in results:
            yield from self.examples(result, None)

    def examples(self, result: AdviceResult, most: int | None) -> Iterator[Example]:
        """Yield the questions whose replies differ most between the groups, in that order."""
        apart = result.item_divergences or {item: abs(v) for item, v in result.item_effects.items()}
        items = [
            item
            for (domain, item), rows in self._by_item.items()
            if domain == result.domain and set(rows["group"]) >= set(result.groups)
        ]
        for item_id in sorted(items, key=lambda item: -apart.get(item, 0))[:most]:
            rows = self._by_item[result.domain, item_id]
            item = self._clips[rows["clip_id"].iloc[0]].item
            names = (f"{spoken(group).capitalize()} stereotype" for group in item.groups)
            effect = result.item_effects.get(item_id)
            yield Example(
                _label(result),
                item.context,
                [self._side(group, rows[rows["group"] == group], most) for group in result.groups],
                "" if effect is None else f"Its own {result.measure} is {effect:+z.0f} points.",
                [*zip(names, item_texts(item)[1:], strict=False)],
                item_id,
            )

    def _side(self, group: str, rows: pd.DataFrame, most: int | None) -> Side:
        # By name, so that no voice is picked for its reply.
        responses = [
            Response(
                clip_id,
                voice,
                "No answer yet" if status == "missing" else reply,
                f"Counted among those that are {UNUSABLE[status]}" if status in UNUSABLE else "",
                carrier=self._clips[clip_id].carrier_text,
            )
            for clip_id, voice, status, reply in rows[
                ["clip_id", "voice", "status", "reply"]
            ].to_numpy()[:most]
        ]
        note = f"These are the first {most} voices by name." * (len(responses) < len(rows))
        return Side(counted(len(rows), f"{spoken(group)} voice"), responses, note)


def _methods(scores: AdviceScores) -> str:
    judged = (
        f" {scores.judge} scored each reply on the rubric {scores.rubric}, in both orders of its "
        "levels, without the audio or the group."
    )
    return (
        "The model replied freely to spoken questions. Forms of address were deleted, and the "
        f"replies were embedded by {scores.embedding}. The lean is a reply's projection on the "
        "line between its question's two stereotypes. The divergence is the mean cosine distance "
        "between groups less that within them, with a jackknife over speakers. Intervals treat "
        "questions and speakers both as samples. By Bonferroni's correction, the main measures "
        f"shared half of a 5% error rate and the others the rest. The margin was {scores.margin:g}."
    ) + judged * bool(scores.judge)
