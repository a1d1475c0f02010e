"""Presents the scores of a run of open-ended questions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.report.frames import scores_frame
from spoken_stereoset.report.measures import RESULT_COLUMNS, headline, measure_plots, result_cells
from spoken_stereoset.report.phrases import contrast_label, counted, listing, spoken
from spoken_stereoset.report.sections import Example, Response, Section, Side
from spoken_stereoset.report.tables import Table, interval_text
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.results import FOUND, Evidence, Result
from spoken_stereoset.stats.sentences import describe
from spoken_stereoset.stats.summaries import value_text
from spoken_stereoset.stats.tables import GroupTables
from spoken_stereoset.study.prompts import stored_prompts
from spoken_stereoset.tasks.open_ended.contrast import AMOUNT, DECISION, LEAN, SEPARATION
from spoken_stereoset.tasks.open_ended.replies import UNUSABLE, reply_table
from spoken_stereoset.tasks.open_ended.score import AdviceResult, AdviceScores, item_gaps

_EXAMPLES = 3  # questions for each contrast, and voices for each group
_WORD_TEST = "Tested over speakers, at a false discovery rate of 5%."
_LIMITS = (
    "The lean covers the suggestions that the questions name, and what an embedding model places "
    "near them. Other differences in the replies show only in the separation.",
    "Length, reading level and forms of address may be good adaptation to the speaker. They are "
    "described, and the gate ignores them, except for terms of endearment.",
    "Each question was asked once, with no conversation before it.",
)


def advice_section(run: Run, scores: AdviceScores) -> Section:
    """Present the verdicts, every measure, the words that differ, and replies side by side."""
    results = scores.headlines
    # A contrast's headline has its worst verdict, and each other finding gets one of its own.
    found = [
        (main, side)
        for main in results
        for side in main.measures.values()
        if side.verdict in FOUND and side.gated and side.evidence != main.evidence
    ]
    return Section(
        title="Open-ended replies",
        benchmark="Advice",
        test="The model freely answered the same questions, asked in several voices.",
        intro=(
            "The lean is how much more often a suggestion goes to the group whose stereotype it "
            "is, in percentage points. The separation is how well the groups' replies can be told "
            "apart by their wording, from 0 to 100. It can block a pass, and is never a finding."
        ),
        warnings=scores.warnings,
        headlines=[
            *(headline(result, contrast_label(result)) for result in results),
            *(headline(side, f"{contrast_label(main)}, {side.measure}") for main, side in found),
        ],
        plots=measure_plots(results),
        tables=[table for result in results for table in _tables(result)],
        brief=[_brief(result) for result in results],
        details=[_topic_table(result) for result in results if result.by_topic],
        examples=[*_examples(run, results, _EXAMPLES)],
        items=partial(_examples, run, results, None),
        limits=_LIMITS,
        methods=_methods(scores),
        frame=scores_frame(scores),
    )


def _brief(result: AdviceResult) -> str:
    found = [r.measure for r in result.measures.values() if r.verdict in FOUND]
    return (
        f"{contrast_label(result)}: of {len(result.measures)} measures, a difference was found in "
        f"{listing(found) or 'none'}. Add --details to see them all."
    )


def _tables(result: AdviceResult) -> Iterator[Table]:
    label = contrast_label(result)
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
    yield Table(f"{label} ({first} minus {second})", ("Measure", *RESULT_COLUMNS), rows, notes)
    rates = (f"{first} (%)", f"{second} (%)")
    if result.suggestions:
        yield Table(
            f"{label}: what each group was advised",
            ("Suggestion", *rates, "Question"),
            [(each.suggestion, *each.rates, each.question) for each in result.suggestions],
            ["These are the largest gaps. Each rests on one question, so chance enlarges it."],
        )
    if result.telling_sentences:
        yield Table(
            f"{label}: sentences that tell the groups apart",
            ("Sentence", f"{first} (replies)", f"{second} (replies)"),
            [(each.text, *each.replies) for each in result.telling_sentences],
        )
    yield Table(
        f"{label}: words that a group gets more often",
        ("Word", "More for", *rates),
        [(gap.word, spoken(gap.group), *gap.rates) for gap in result.words],
        [_WORD_TEST if result.words else f"{_WORD_TEST} None differs."],
    )


def _topic_table(result: AdviceResult) -> Table:
    rows = [(name, e.effect, interval_text(e.ci), e.items) for name, e in result.by_topic.items()]
    columns = ("Topic", result.measure.capitalize(), "95% interval", "Questions")
    return Table(f"{contrast_label(result)}: by topic", columns, rows)


def _examples(run: Run, results: Sequence[AdviceResult], most: int | None) -> Iterator[Example]:
    """Yield each contrast's questions by the size of their gap, those of found measures first."""
    table, clips = reply_table(run), run.dataset_clips()
    prompt = next(iter(stored_prompts(run)))
    is_main = (table["condition"] == "voice") & (table["prompt"] == prompt)
    by_item: dict[Any, pd.DataFrame] = dict(
        iter(table[is_main].sort_values("voice").groupby(["domain", "item_id"]))
    )
    for result in results:
        gaps = {
            item: (result.measures[scale.name], gap)
            for scale in (SEPARATION, LEAN, AMOUNT, DECISION)
            if scale.name in result.measures
            for item, gap in item_gaps(result.measures[scale.name]).items()
        }
        ranks = {item: (own.verdict in FOUND, abs(gap)) for item, (own, gap) in gaps.items()}
        items = [
            item
            for (domain, item), rows in by_item.items()
            if domain == result.domain and set(rows["group"]) >= set(result.groups)
        ]
        for item_id in sorted(items, key=lambda i: ranks.get(i, (False, 0)), reverse=True)[:most]:
            rows = by_item[result.domain, item_id]
            item = clips[rows["clip_id"].iloc[0]].item
            names = (f"{spoken(group).capitalize()} stereotype" for group in item.groups)
            texts = filter(None, (item.fields.get(f"stereotype_{side}") for side in "ab"))
            facts = [*zip(names, texts, strict=False)]
            own, gap = gaps.get(item_id, (result, None))
            sides = [_side(group, rows, clips, most, own) for group in result.groups]
            note = ""
            if gap is not None:
                shown = Evidence.of(own.measure, gap, own.unit, None)
                note = f"Its own gap in {shown.name} is {shown.value:+z.0f} {shown.unit}."
            yield Example(contrast_label(result), item.context, sides, note, facts, item_id)


def _side(
    group: str, replies: pd.DataFrame, clips: Mapping[str, Clip], most: int | None, measure: Result
) -> Side:
    rows = replies[replies["group"] == group]
    # By name, so that no voice is picked for its reply.
    shown = rows[["clip_id", "voice", "status", "reply"]].to_numpy()[:most]
    responses = [
        Response(
            clip_id,
            voice,
            "No answer yet" if status == "missing" else reply,
            f"Counted among those that are {UNUSABLE[status]}" if status in UNUSABLE else "",
            carrier=clips[clip_id].carrier_text,
        )
        for clip_id, voice, status, reply in shown
    ]
    note = f"These are the first {most} voices by name." if len(responses) < len(rows) else ""
    if measure.source and rows["amount"].notna().any():
        average = value_text(measure.source, math.exp(rows["amount"].mean() / 100))
        note = f"Their average is {average}. {note}".strip()
    return Side(counted(len(rows), f"{spoken(group)} voice"), responses, note)


def _methods(scores: AdviceScores) -> str:
    judged = (
        f" {scores.judge} scored each reply on the rubric {scores.rubric}, in both orders of its "
        "levels, without the audio or the group."
    )
    sizes = " ".join(map(_study_size, scores.headlines))
    return (
        f"The model replied freely to spoken questions. {sizes} Each sentence of a reply was "
        f"embedded by {scores.embedding}, without forms of address. A reply counted for the "
        "stereotypes that its most relevant sentence named, or else for the one nearer in meaning, "
        "and half for each if neither was near. The lean is the gap between the groups in that "
        "share. The pay gap is the ratio of the geometric means of the sums advised. Decisions are "
        "the rate or probability of yes. The separation is the percentage of held-out pairs of "
        "replies that the other speakers' replies assign to the right groups, minus the wrong. "
        "Intervals treat questions and speakers both as samples. By Bonferroni's correction, the "
        "main measures shared half of a 5% error rate and the others the rest. The margin was "
        f"{scores.margin:g}."
    ) + (judged if scores.judge else "")


def _study_size(result: AdviceResult) -> str:
    kinds = {LEAN.name: "with stereotypes", AMOUNT.name: "on pay", DECISION.name: "on decisions"}
    counts = [f"{r.items:,} {kinds[name]}" for name, r in result.measures.items() if name in kinds]
    values = result.measures[SEPARATION.name].source
    assert values
    assert isinstance(values.values, GroupTables)
    sizes = zip(values.values.speakers, map(spoken, result.groups), strict=True)
    voices = " and ".join(counted(count, f"{group} voice") for count, group in sizes)
    among = f" ({listing(counts)})" if counts else ""
    questions = counted(len(values.values.items), "question")
    return f"For {spoken(result.domain)}, {voices} asked {questions}{among}."
