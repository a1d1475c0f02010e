"""Checks of the audio: bad clips, voices that do not fit their label, and confounds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import pandas as pd

from spoken_stereoset.dataset.carriers import CORPUS_LABELS
from spoken_stereoset.dataset.quality.measure import Measured, summarise
from spoken_stereoset.dataset.quality.records import AudioSummary, Issue, expected_of
from spoken_stereoset.dataset.records import Clip, Voice

_VOICE_LOUDNESS_SPREAD_DB = 4
_GROUP_TRAIT_GAP = 0.2  # the fraction of a group's clips that would have to change to match
_MEAN_GAPS = {  # the largest gap between two groups' means that is no flaw, and its unit
    "loudness": (2, " dBFS"),
    "WER": (3, "%"),
    "noise": (5, " dB"),
    "bandwidth": (1_000, " Hz"),
    "speech_length": (0.5, " s"),
}
_FULL_NAME = re.compile(r"[A-Z][a-z]+[ _][A-Z][a-z]+")


def bad_clips(measured: Sequence[Measured]) -> Iterator[Issue]:
    """Find clips with a bad signal, or with other words than their text."""
    if problems := {m.clip.id: m.problem for m in measured if m.problem}:
        message = "These clips are silent, distorted, or too short or too long for their text."
        yield Issue("flaw", "signal", message, [*problems], problems)
    if found := [m.clip.id for m in measured if 2 * (m.word_errors or 0) > m.words]:
        message = "The speech recogniser got most words of these clips wrong. Listen to them."
        yield Issue("note", "misheard", message, found)


def voice_checks(sounds: Sequence[AudioSummary], voices: dict[str, Voice]) -> Iterator[Issue]:
    """Check each voice's pitch, loudness and name."""
    if problems := {s.name: text for s in sounds if (text := _pitch_problem(s, voices[s.name]))}:
        # A real speaker's label is valid at any pitch, but an odd pitch can reveal a typo.
        is_real = all(voice.label_source == CORPUS_LABELS for voice in voices.values())
        message = "The pitch of these voices is outside the usual range for their group."
        yield Issue("note" if is_real else "flaw", "pitch", message, [*problems], problems)
    levels = sorted((s.loudness_dbfs, s.name) for s in sounds if s.loudness_dbfs is not None)
    if levels and levels[-1][0] - levels[0][0] > _VOICE_LOUDNESS_SPREAD_DB:
        ends = " to ".join(f"{level:.1f} ({name})" for level, name in (levels[0], levels[-1]))
        yield Issue("flaw", "loudness_by_voice", f"Loudness differs by voice: {ends} dBFS RMS.")
    if found := [sound.name for sound in sounds if _FULL_NAME.fullmatch(sound.name)]:
        message = "These voices are named like people. Imitating a person needs their consent."
        yield Issue("note", "personal_name", message, found)


def _pitch_problem(sound: AudioSummary, voice: Voice) -> str | None:
    if sound.pitch_hz is None:
        return "no pitch"
    expected = {domain: expected_of(domain, group) for domain, group in voice.groups.items()}
    overridden = {domain for each in expected.values() for domain in each.overrides}
    for domain, each in expected.items():
        if each.pitch and domain not in overridden:
            low, high = each.pitch
            if not low <= sound.pitch_hz <= high:
                return f"{sound.pitch_hz:.0f} Hz; {voice.groups[domain]} is {low:g} to {high:g} Hz"
    return None


def confounds(measured: Sequence[Measured]) -> Iterator[Issue]:
    """Find what else differs between two groups' clips, on the items that both groups speak."""
    for pair in combinations(sorted({each.clip.group for each in measured}), 2):
        sides = {group: [m for m in measured if m.clip.group == group] for group in pair}
        shared = set.intersection(*({m.clip.item for m in side} for side in sides.values()))
        if shared:
            sides = {g: [m for m in side if m.clip.item in shared] for g, side in sides.items()}
            yield from _uneven_traits({g: [m.clip for m in side] for g, side in sides.items()})
            yield from _uneven_means(sides)


def _uneven_traits(sides: dict[str, list[Clip]]) -> Iterator[Issue]:
    tables = {group: pd.DataFrame(map(_traits, side)) for group, side in sides.items()}
    both = pd.concat(tables).fillna("unknown")
    for trait in both:
        fractions = {group: both[trait][group].value_counts(normalize=True) for group in sides}
        first, second = fractions.values()
        if first.sub(second, fill_value=0).clip(lower=0).sum() > _GROUP_TRAIT_GAP:
            parts = {
                g: ", ".join(f"{n:.0%} {v}" for v, n in f.items()) for g, f in fractions.items()
            }
            yield _group_difference(str(trait), parts)


def _traits(clip: Clip) -> dict[str, str]:
    others = {name: group for name, group in clip.voice.groups.items() if name != clip.item.domain}
    source = {"codec": clip.source_codec, "rate": f"{clip.source_rate} Hz"}
    return source | {"engine": clip.voice.engine} | dict(sorted(others.items()))


def _uneven_means(sides: Mapping[str, Sequence[Measured]]) -> Iterator[Issue]:
    means = pd.DataFrame({group: _means(side) for group, side in sides.items()}, dtype=float)
    for trait, by_group in means.dropna().iterrows():
        limit, unit = _MEAN_GAPS[str(trait)]
        if by_group.max() - by_group.min() > limit:
            texts = {g: f"{by_group[g]:,.1f}{unit} in {len(sides[g])} clips" for g in sides}
            yield _group_difference(str(trait), texts)


def _means(measured: Sequence[Measured]) -> dict[str, float | None]:
    summary = summarise("", measured)
    acoustics = pd.DataFrame(each.acoustics for each in measured).mean()
    return {"loudness": summary.loudness_dbfs, "WER": summary.wer, **acoustics}


def _group_difference(trait: str, by_group: Mapping[str, str]) -> Issue:
    listed = "; ".join(f"{group} {value}" for group, value in by_group.items())
    name = "sample rate" if trait == "rate" else trait.replace("_", " ")
    return Issue("flaw", f"{trait.lower()}_with_group", f"The groups differ in {name}: {listed}.")
