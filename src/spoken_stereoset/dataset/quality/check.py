"""Runs every check on each domain of a dataset, among them those of balance and duplicates."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from more_itertools import all_equal, map_reduce, unique_everseen

from spoken_stereoset.dataset import hub
from spoken_stereoset.dataset.quality import audio, texts
from spoken_stereoset.dataset.quality.records import DatasetQuality, DomainQuality, Issue
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import (
    CONTINUATION,
    Clip,
    DatasetManifest,
    by_domain,
    domains_with_unequal_words,
)
from spoken_stereoset.files import StrPath
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.models.common.devices import quick_precision
from spoken_stereoset.progress import say

DEFAULT_ASR = "openai/whisper-base"
_UNEVEN_VOICES = 2  # one group has this many times the voices of another


def check(dataset: StrPath, *, asr: str | None = DEFAULT_ASR) -> DatasetQuality:
    """Look for flaws in a dataset, without changing it.

    asr: the speech recogniser for clips that the builder did not transcribe. None skips them.
    """
    source = hub.fetch(hub.pin(repo)) if (repo := hub.repo_named_by(dataset)) else Dataset(dataset)
    clips = list(unique_everseen(source.clips, _recording))
    untranscribed = sum(clip.heard is None for clip in clips)
    recogniser = None
    if asr and untranscribed:
        recogniser = Recogniser(asr, precision=quick_precision(), language=source.manifest.language)
        transcripts = f"{untranscribed:,} clips were transcribed by {recogniser.identity['model']}."
        say(f"Transcribing {untranscribed:,} clips, which is slow on a CPU. --no-asr skips it.")
    elif untranscribed:
        transcripts = f"ASR was skipped, so the words of {untranscribed:,} clips were not checked."
    else:
        transcripts = "The word errors come from the transcripts that were stored by `build`."
    measured, manifest = audio.measure(source, clips, recogniser), source.manifest
    return DatasetQuality(
        dataset=manifest.provenance.name,
        digest=manifest.digest,
        transcripts=transcripts,
        words_checked=bool(recogniser) or not untranscribed,
        domains={
            name: _check_domain(own, measured, manifest)
            for name, own in by_domain(source.clips).items()
        },
    )


def _recording(clip: Clip) -> object:
    """A real speaker's recording that serves several items is measured once in each contrast."""
    return (clip.item.contrast, clip.voice.id, clip.audio_sha256) if clip.carrier_text else clip.id


def _check_domain(
    clips: Sequence[Clip], measured: Mapping[str, dict[str, Any]], manifest: DatasetManifest
) -> DomainQuality:
    rows = {
        c.id: {"clip": c, "item": c.item.id, "voice": c.voice.id, "group": c.group} | measured[c.id]
        for c in clips
        if c.id in measured
    }
    table = pd.DataFrame.from_dict(rows, orient="index")
    has_options = manifest.task == CONTINUATION
    items = list(dict.fromkeys(clip.item for clip in clips))
    voices = audio.summaries(table, "voice")
    rouge_l = texts.mean_rouge_l(items) if has_options else None
    everyone = {clip.group for clip in clips if clip.item.call}
    findings = [
        *_balance(clips),
        *audio.confounds(table),
        *audio.voice_checks(voices, {clip.voice.id: clip.voice for clip in clips}),
        *audio.bad_clips(table),
        *_duplicates(clips),
        *texts.wording(items, has_options, manifest.language, everyone),
    ]
    if rouge_l is not None:
        findings += texts.option_checks(items, rouge_l)
    named = {subject for finding in findings for subject in finding.subjects}
    return DomainQuality(
        items=len(items),
        clips=len(clips),
        rouge_l_mean=rouge_l,
        groups=audio.summaries(table, "group"),
        voices=voices,
        findings=sorted(findings, key=lambda finding: finding.severity != "flaw"),
        contexts={item.id: item.context for item in items if item.id in named},
    )


def _balance(clips: Sequence[Clip]) -> Iterator[Issue]:
    """Find items that lack a group or a voice, and groups with few voices."""
    voices = map_reduce(clips, lambda clip: clip.group, lambda clip: clip.voice.id, set)
    alone, incomplete = [], []
    for item, own in map_reduce(clips, lambda clip: clip.item).items():
        sizes = Counter(clip.group for clip in own)
        if len(sizes) < 2:
            alone.append(item.id)
        expected = Counter(voice for group in sizes for voice in voices[group])
        has_each_voice = Counter(clip.voice.id for clip in own) == expected
        if not (all_equal(sizes.values()) if own[0].carrier_text else has_each_voice):
            incomplete.append(item.id)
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
        message = f"The groups have unequal numbers of voices: {listed}."
        yield Issue("note", "uneven_voices", message)


def _duplicates(clips: Sequence[Clip]) -> Iterator[Issue]:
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
