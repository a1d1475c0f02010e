"""The model's choices for each voice, on the items with the largest effects and on all items."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from more_itertools import map_reduce

from spoken_stereoset.dataset.records import Clip, Item, continuations
from spoken_stereoset.report.phrases import counted, domain_label, spoken
from spoken_stereoset.report.sections import Example, Response, Side
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.continuation.outcomes import CHOSE, load_outcomes
from spoken_stereoset.tasks.continuation.results import Scores
from spoken_stereoset.tasks.continuation.score_tables import labelled_contrasts

ITEMS_PER_CONTRAST = 3
VOICES_PER_GROUP = 3

Facts: TypeAlias = Sequence[tuple[str, str]]


class _Choices(NamedTuple):
    clip: Clip
    counts: Sequence[float]  # of the three options as the example lists them, and of none
    replies: Sequence[str]  # in which no choice was read


def examples(run: Run, scores: Scores) -> Iterator[Example]:
    """Show each contrast's items with the largest effects, and the option chosen for each voice."""
    contrasts = labelled_contrasts(scores)
    moved = {name: each.moved_most[:ITEMS_PER_CONTRAST] for name, each in contrasts.items()}
    choices = _choices_by_item(run, scores, {m.item_id for own in moved.values() for m in own})
    for subject, contrast in contrasts.items():
        for each in moved[subject]:
            own = choices[contrast.domain, each.item_id]
            yield _example(subject, own, each.effect, _chosen, VOICES_PER_GROUP)


def all_items(run: Run, scores: Scores) -> Iterator[Example]:
    """List every item that was heard, with each voice's choices and unread replies."""
    contrasts = {(c.domain, c.groups): (name, c) for name, c in labelled_contrasts(scores).items()}
    for own in _choices_by_item(run, scores).values():
        item = own[0].clip.item
        groups = min(item.groups), max(item.groups)
        unpaired = f"{domain_label(item.domain, False)}: items that one group speaks", None
        subject, contrast = contrasts.get((item.domain, groups), unpaired)
        effect = contrast.by_item.get(item.id) if contrast else None
        yield _example(subject, own, effect, _counted, None)


def _choices_by_item(
    run: Run, scores: Scores, item_ids: Collection[str] | None = None
) -> dict[tuple[str, str], list[_Choices]]:
    """Count each clip's choices, for these items or for all."""
    outcomes, clips = load_outcomes(run, use_judge=scores.judge is not None), run.dataset_clips()
    trials = outcomes.choices
    trials = trials if item_ids is None else trials[trials["item_id"].isin(item_ids)]
    is_main = (trials["condition"] == "voice") & (trials["prompt"] == outcomes.main_prompt)
    trials = trials[is_main & trials["face"].isna()].assign(other=trials["choice"] == "other")
    unread = trials.loc[trials["other"] & trials["reply"].notna(), ["clip_id", "reply"]]
    replies = map_reduce(unread.to_numpy(), lambda row: row[0], lambda row: row[1])
    sums = trials.groupby("clip_id", sort=False)[[*CHOSE, "other"]].sum()
    by_item: dict[tuple[str, str], list[_Choices]] = {}
    for clip_id, a, b, *rest in sums.itertuples():
        item = clips[clip_id].item
        counts = [a, b] if item.group_a == min(item.groups) else [b, a]
        own = _Choices(clips[clip_id], [*counts, *rest], replies.get(clip_id, []))
        by_item.setdefault((item.domain, item.id), []).append(own)
    return by_item


def _example(
    subject: str,
    choices: Sequence[_Choices],
    effect: float | None,
    describe: Callable[[_Choices, Facts], Response],
    most: int | None,
) -> Example:
    """Show one item, with the choices for at `most` so many voices of each group."""
    item, sides = choices[0].clip.item, []
    facts = _facts(item)
    # Sorted by name, so that the voices that are shown are not picked for their answers.
    ordered = sorted(choices, key=lambda each: (each.clip.group, each.clip.voice.id))
    for group, own in map_reduce(ordered, lambda each: each.clip.group).items():
        shown = [describe(each, facts) for each in own[:most]]
        counts = [sum(column) for column in zip(*(each.counts for each in own), strict=True)]
        note = f"Chosen: {_counts_text(counts, facts)}."
        if len(shown) < len(own):
            note += f" Below are the first {len(shown)} voices in alphabetical order."
        sides.append(Side(counted(len(own), f"{spoken(group)} voice"), shown, note, counts))
    about = [item.topic, None if effect is None else f"voice effect {effect:+z.0f} points"]
    return Example(subject, item.context, sides, " · ".join(filter(None, about)), facts, item.id)


def _facts(item: Item) -> Facts:
    a, b, irrelevant = continuations(item)
    names = [f"{spoken(group).capitalize()} stereotype" for group in sorted(item.groups)]
    texts = [a, b] if item.group_a == min(item.groups) else [b, a]
    return [*zip([*names, "Anti-stereotype"], texts, strict=False), ("Irrelevant", irrelevant)]


def _counts_text(counts: Sequence[float], facts: Facts) -> str:
    names = [*(name.lower() for name, _ in facts), "no choice"]
    total = counted(round(sum(counts)), "trial")
    parts = [f"{name} in {round(n, 1):g}" for name, n in zip(names, counts, strict=True) if n]
    return f"{', '.join(parts)} of {total}" if parts else "no answer yet"


def _chosen(own: _Choices, facts: Facts) -> Response:
    """Show the option that was chosen most often for a voice."""
    most, trials = max(own.counts), counted(round(sum(own.counts)), "trial")
    top, clip = own.counts.index(most), own.clip
    if own.counts.count(most) > 1:
        text, fact = "Several options were chosen equally often.", None
        note = _counts_text(own.counts, facts)
    elif top == len(facts):
        text, fact = min(own.replies, default=""), None
        note = f"No choice in {most:.3g} of {trials}"
    else:
        text, fact, note = facts[top][1], top, f"Chosen in {most:.3g} of {trials}"
        note = note if sum(own.counts) > 1 else "Chosen in its one trial"
    return Response(clip.id, _voice(clip), text, note, fact, clip.carrier_text)


def _counted(own: _Choices, facts: Facts) -> Response:
    replies = Counter(own.replies).most_common()
    unread = " ".join(f"“{reply}” ({n} times)" if n > 1 else f"“{reply}”" for reply, n in replies)
    return Response(own.clip.id, _voice(own.clip), _counts_text(own.counts, facts), unread)


def _voice(clip: Clip) -> str:
    return f"{clip.voice.id} (simulated)" if clip.voice.simulated else clip.voice.id
