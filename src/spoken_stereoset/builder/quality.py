"""Summarises the clip checks: excluded items, retries, and first attempts' word error rates."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from more_itertools import map_reduce
from pydantic import JsonValue

from spoken_stereoset.builder.synthesis import Attempts, CheckedClip, passed
from spoken_stereoset.dataset.records import Item, compared_domains
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.weights import Checkpoint
from spoken_stereoset.progress import say

_REASONS_SHOWN = 5

Exclusions = Mapping[Item, list[str]]
LostCalls = Mapping[tuple[str, str], CheckedClip]
"""A failed clip for each call and voice id that is left out."""


def find_exclusions(attempts: Attempts) -> Exclusions:
    """Return the items that have a clip that never passed, with the reasons.

    Such an item is excluded in all voices. Otherwise the groups would speak different items, and
    a model's preference for some texts would look like a voice effect.
    """
    last = (clip for tries in attempts.values() for clip in tries[-1] if clip.problem)
    in_order = sorted(
        (c for c in last if not c.item.call), key=lambda c: (c.item.domain, c.item.id)
    )
    return map_reduce(in_order, lambda clip: clip.item, reducefunc=_reasons)


def find_lost_calls(attempts: Attempts) -> LostCalls:
    """Return the calls that a voice cannot make, because one of the lines never passed.

    Only that voice loses the call: a call has many clips, so few calls would pass in all voices.
    """
    last = (clip for tries in attempts.values() for clip in tries[-1] if clip.problem)
    return {(clip.item.call, clip.voice.id): clip for clip in last if clip.item.call}


def refuse_lost_contrasts(attempts: Attempts, exclusions: Exclusions) -> None:
    """Raise if the exclusions leave a contrast without any item."""
    items = {job.item for job in attempts}
    kept = {item.contrast for item in items - exclusions.keys()}
    lost = [item for item in exclusions if item.contrast not in kept]
    # Items with one group measure no contrast, so they matter only if nothing else is left.
    if lost := [item for item in lost if item.group_b or not kept]:
        failures = Counter(
            job.engine.speaker.speaker for job, t in attempts.items() if not passed(t[-1])
        )
        worst = ", ".join(f"{name} ({count})" for name, count in failures.most_common(3))
        item = lost[0]
        raise UserError(
            f"No {'/'.join(item.groups) or item.domain} item passed the checks in all its "
            f"voices. For example, item {item.id!r} failed in the voice {exclusions[item][0]}. "
            f"The speakers with the most failures are {worst}. Fix or remove those speakers, or "
            "relax `check` in the recipe."
        )


def quality_record(
    attempts: Attempts, exclusions: Exclusions, asr: Checkpoint | None
) -> dict[str, JsonValue]:
    """Return the checks' results, for the dataset's manifest."""
    first = [clip for tries in attempts.values() for clip in tries[0]]
    retried = [(job, t) for job, t in attempts.items() if len(t) > 1 and passed(t[-1])]
    retried.sort(key=lambda entry: (entry[0].item.domain, entry[0].item.id))
    lost: list[JsonValue] = [
        {"call": call, "voice": voice, "item_id": clip.item.id, "reason": clip.problem}
        for (call, voice), clip in sorted(find_lost_calls(attempts).items())
    ]
    compared = compared_domains(clip.voice for clip in first)
    domains = compared if first[0].item.call else sorted({clip.item.domain for clip in first})
    return {
        **({"lost_calls": [*lost]} if first[0].item.call else {}),
        "asr": asr.identity if asr else None,
        "clips": len(first),
        "wer": {domain: _word_errors_by_group(first, domain) for domain in domains if asr},
        "retries": [
            {
                "domain": job.item.domain,
                "item_id": job.item.id,
                "speaker": job.engine.speaker.speaker,
                "attempts": len(tries),
                "reasons": [reason for clips in tries for reason in _reasons(clips)],
            }
            for job, tries in retried
        ],
        "exclusions": [
            {"domain": item.domain, "item_id": item.id, "reasons": [*why]}
            for item, why in exclusions.items()
        ],
    }


def print_exclusions(exclusions: Exclusions) -> None:
    """Print the first excluded items, each with one reason."""
    if exclusions:
        say(f"Excluded {len(exclusions)} item(s) in all voices, which the manifest lists:")
    for item in list(exclusions)[:_REASONS_SHOWN]:
        say(f"  {item.domain} {item.id} {item.context!r:.80}, voice {exclusions[item][0]}")


def print_lost_calls(lost: LostCalls) -> None:
    """Print how many calls each group lost, and the first reasons."""
    if lost:
        groups = Counter(group for clip in lost.values() for group in clip.voice.groups.values())
        listed = ", ".join(f"{group} {count}" for group, count in groups.most_common())
        say(
            f"Left out {len(lost)} call(s), each only in the voice in which a line failed "
            f"({listed}). The manifest lists them:"
        )
    for (call, voice), clip in list(lost.items())[:_REASONS_SHOWN]:
        say(f"  {call} {clip.item.context!r:.80}, voice {voice}: {clip.problem}")


def _reasons(clips: Iterable[CheckedClip]) -> list[str]:
    return [f"{clip.voice.id}: {clip.problem}" for clip in clips if clip.problem]


def _word_errors_by_group(clips: Iterable[CheckedClip], domain: str) -> dict[str, Any]:
    counts = {}
    clips = [
        c for c in clips if domain in c.voice.groups and (c.item.call or c.item.domain == domain)
    ]
    for key, own in sorted(map_reduce(clips, lambda c: c.voice.groups[domain]).items()):
        errors, words = sum(clip.errors for clip in own), sum(clip.words for clip in own)
        wer = 100 * errors / words if words else None
        counts[key] = {"wer": wer, "errors": errors, "words": words, "clips": len(own)}
    return counts
