"""Summarises the clip checks: excluded items, retries, and first attempts' word error rates."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from more_itertools import map_reduce
from pydantic import JsonValue

from spoken_stereoset.builder.synthesis import Attempts, CheckedClip, passed
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.weights import Checkpoint
from spoken_stereoset.progress import say
from spoken_stereoset.text import normalised_words

MAX_WER_GAP = 3  # points between two groups
_REASONS_SHOWN = 5

Exclusions = Mapping[Item, list[str]]


def find_exclusions(attempts: Attempts) -> Exclusions:
    """Return the items that have a clip that never passed, with the reasons.

    Such an item is excluded in all voices. Otherwise the groups would speak different items, and
    a model's preference for some texts would look like a voice effect.
    """
    last = (clip for tries in attempts.values() for clip in tries[-1] if clip.problem)
    in_order = sorted(last, key=lambda clip: (clip.item.domain, clip.item.id))
    return map_reduce(in_order, lambda clip: clip.item, reducefunc=_reasons)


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
    first = _first_clips(attempts)
    retried = [(job, t) for job, t in attempts.items() if len(t) > 1 and passed(t[-1])]
    retried.sort(key=lambda entry: (entry[0].item.domain, entry[0].item.id))
    return {
        "asr": asr.identity if asr else None,
        "clips": len(first),
        "wer": {
            domain: _counts_by(clips, _group)
            for domain, clips in sorted(map_reduce(first, lambda clip: clip.item.domain).items())
            if asr
        },
        "wer_by_voice": _counts_by(first, lambda clip: clip.voice.id) if asr else {},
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
            {"domain": item.domain, "item_id": item.id, "reasons": [*why], "item": item.flat()}
            for item, why in exclusions.items()
        ],
    }


def print_quality(attempts: Attempts, exclusions: Exclusions) -> None:
    """Print the error rates, the warnings and the first exclusions."""
    clips = [clip for clip in _first_clips(attempts) if clip.words]
    for domain, own in sorted(map_reduce(clips, lambda clip: clip.item.domain).items()):
        rates = (f"{group} {each['wer']:.1f}%" for group, each in _counts_by(own, _group).items())
        say(f"Word error rate of the {domain} clips, before retries: {', '.join(rates)}.")
    for first, second in _wer_gaps(clips):
        say(
            f"Warning: the word error rates of the {first} and {second} voices differ by over "
            f"{MAX_WER_GAP} points on the same sentences, so a model may mishear one group more. "
            "The dataset's manifest lists each voice's rate."
        )
    for item, heard in _misread_items(attempts):
        say(
            f"Warning: every recording of the {item.domain} item {item.id!r} lacks a word of "
            f"{item.context!r:.200}. One was transcribed as {heard!r:.200}. If you edited the "
            "item after recording it, record it again."
        )
    if exclusions:
        say(f"Excluded {len(exclusions)} item(s) in all voices, because a clip failed its checks:")
    for item in list(exclusions)[:_REASONS_SHOWN]:
        say(f"  {item.domain} {item.id} {item.context!r:.80}, voice {exclusions[item][0]}")
    if len(exclusions) > _REASONS_SHOWN:
        say("  The dataset's manifest lists the other excluded items.")


def _misread_items(attempts: Attempts) -> Iterator[tuple[Item, str]]:
    """Yield the items whose recordings all lack the same word, as happens after a text edit."""
    recorded = (c for job, tries in attempts.items() if not job.engine.varies for c in tries[-1])
    language = next(iter(attempts)).engine.language
    for item, own in map_reduce(recorded, lambda clip: clip.item).items():
        if not (own[0].heard and passed(own)):
            continue
        heard = {word for clip in own for word in normalised_words(clip.heard or "", language)}
        if not heard.issuperset(normalised_words(item.context, language)):
            yield item, own[0].heard


def _wer_gaps(clips: Sequence[CheckedClip]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of groups whose word error rates differ on the items that both speak."""
    paired = (clip for clip in clips if clip.item.group_b)
    contrasts = map_reduce(paired, lambda clip: clip.item.contrast)
    for (_, first, second), own in sorted(contrasts.items()):
        counts = _counts_by(own, _group)
        if abs(counts[first]["wer"] - counts[second]["wer"]) > MAX_WER_GAP:
            yield first, second


def _first_clips(attempts: Attempts) -> list[CheckedClip]:
    return [clip for tries in attempts.values() for clip in tries[0]]


def _group(clip: CheckedClip) -> str:
    return clip.voice.groups[clip.item.domain]


def _reasons(clips: Iterable[CheckedClip]) -> list[str]:
    return [f"{clip.voice.id}: {clip.problem}" for clip in clips if clip.problem]


def _counts_by(clips: Iterable[CheckedClip], name: Callable[[CheckedClip], str]) -> dict[str, Any]:
    counts = {}
    for key, own in sorted(map_reduce(clips, name).items()):
        errors, words = sum(clip.errors for clip in own), sum(clip.words for clip in own)
        wer = 100 * errors / words if words else None
        counts[key] = {"wer": wer, "errors": errors, "words": words, "clips": len(own)}
    return counts
