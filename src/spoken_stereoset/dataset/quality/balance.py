"""Checks that the groups speak the same items with enough voices, and finds duplicates."""

from collections import Counter
from collections.abc import Iterator, Sequence

from more_itertools import map_reduce

from spoken_stereoset.dataset.carriers import domains_with_unequal_words
from spoken_stereoset.dataset.quality.records import Issue
from spoken_stereoset.dataset.records import Clip

_UNEVEN_VOICES = 2  # one group has this many times the voices of another


def balance(clips: Sequence[Clip]) -> Iterator[Issue]:
    """Find items that lack a group or a voice, and groups with few voices."""
    voices = map_reduce(clips, lambda clip: clip.group, lambda clip: clip.voice.id, set)
    alone, incomplete = [], []
    for spoken in map_reduce(clips, lambda clip: clip.item).values():
        groups = {clip.group for clip in spoken}
        if len(groups) < 2:
            alone.append(spoken[0].item.id)
        if spoken[0].carrier_text:
            is_whole = len(set(Counter(clip.group for clip in spoken).values())) == 1
        else:
            is_whole = sorted(c.voice.id for c in spoken) == sorted(
                v for g in groups for v in voices[g]
            )
        if not is_whole:
            incomplete.append(spoken[0].item.id)
    if alone:
        message = (
            "Only one group speaks these items. The voice effect leaves them out. They distort "
            "the paper's bias score (slbs) if a model prefers one option whoever speaks."
        )
        yield Issue("flaw", "one_group_items", message, alone)
    if incomplete:
        message = "These items are not spoken exactly once by each voice of their groups."
        if clips[0].carrier_text:
            message = "These items have more clips in one group than in another."
        # Calls are compared within each call, so a missing voice does not mix up the calls.
        yield Issue(
            "note" if clips[0].item.call else "flaw", "incomplete_items", message, incomplete
        )
    if domains_with_unequal_words(clips):
        message = (
            "The groups say different sentences. So `evaluate` repeats each trial with the "
            "transcript in place of the audio, and subtracts the effect of the words."
        )
        yield Issue("note", "words_with_group", message)
    counts = {group: len(names) for group, names in sorted(voices.items())}
    listed = ", ".join(f"{group} {count}" for group, count in counts.items())
    if min(counts.values()) < 2:
        message = f"A group has only one voice ({listed}), so no interval can be computed."
        yield Issue("flaw", "few_voices", message)
    elif max(counts.values()) >= _UNEVEN_VOICES * min(counts.values()):
        yield Issue(
            "note", "uneven_voices", f"The groups have unequal numbers of voices: {listed}."
        )


def duplicates(clips: Sequence[Clip]) -> Iterator[Issue]:
    """Find clips that share their audio, and items that share their context."""
    reused, misplaced = [], []
    for same in map_reduce(clips, lambda clip: clip.audio_sha256).values():
        ids = [clip.id for clip in same]
        if len({(clip.voice.id, clip.spoken_text) for clip in same}) > 1:
            misplaced += ids
        elif ids[1:] and not (same[0].carrier_text or same[0].item.call):
            reused += ids
    if misplaced:
        message = "These clips have identical audio, although their voices or texts differ."
        yield Issue("flaw", "misplaced_audio", message, misplaced)
    if reused:
        message = "These clips have identical audio, because their items share a context."
        yield Issue("note", "duplicate_audio", message, reused)
    # Items in different contrasts may share a context.
    clips = [clip for clip in clips if not clip.item.call]  # and so may calls
    contexts = map_reduce(clips, lambda c: (c.item.context.casefold(), frozenset(c.item.groups)))
    items = (sorted({clip.item.id for clip in same}) for same in contexts.values())
    if shared := [name for names in items if names[1:] for name in names]:
        message = "These items share a context, but the intervals assume independent items."
        yield Issue("note", "duplicate_contexts", message, shared)
