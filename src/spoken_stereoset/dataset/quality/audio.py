"""Measures each clip, and finds bad clips, voices that do not fit their label, and confounds."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from more_itertools import chunked
from scipy.signal import spectrogram

from spoken_stereoset.audio import SAMPLE_RATE, Waveform
from spoken_stereoset.dataset.levels import clip_problem, source_problem, trim_and_level
from spoken_stereoset.dataset.quality.records import AudioSummary, Issue, expected_of
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import CORPUS_LABELS, Clip, Voice
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.pitch import median_pitch
from spoken_stereoset.progress import tracked
from spoken_stereoset.text import closest_words, word_edits

_PITCH_CLIPS_A_VOICE = 20
_CLIPS_AT_ONCE = 32
_WINDOW = 512
_TELEPHONE_HZ = (300, 3_400)  # a band that every recording has
_BANDWIDTH_RANGE = 10 ** (-60 / 10)  # below the spectrum's peak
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


def measure(
    dataset: Dataset, clips: Sequence[Clip], recogniser: Recogniser | None
) -> dict[str, dict[str, Any]]:
    """Measure each clip's signal, pitch and word errors, by its id. NaN means not measured."""
    measured, seen = {}, Counter[tuple[str, str]]()
    for batch in chunked(tracked("Checking", clips, "clips"), _CLIPS_AT_ONCE):
        audio = {clip.id: dataset.audio(clip) for clip in batch}
        heard = {clip.id: clip.heard for clip in batch}
        if recogniser:
            texts = {clip.id: clip.spoken_text for clip in batch if clip.heard is None}
            fresh = recogniser.transcribe_expecting([audio[c] for c in texts], [*texts.values()])
            heard.update(zip(texts, fresh, strict=True))
        for clip in batch:
            seen[key := (clip.item.domain, clip.voice.id)] += 1
            pitch = median_pitch(audio[clip.id]) if seen[key] <= _PITCH_CLIPS_A_VOICE else None
            own = _measurements(clip, audio[clip.id], heard[clip.id], dataset.manifest.language)
            measured[clip.id] = own | {"pitch": pitch or np.nan}
    return measured


def _measurements(clip: Clip, audio: Waveform, heard: str | None, language: str) -> dict[str, Any]:
    problem = source_problem(audio)
    if clip.carrier_text and audio.any():
        audio = np.trim_zeros(audio)  # the padding; a real speaker's pace is not checked
    elif not problem:
        problem = clip_problem(trim_and_level(audio), clip.spoken_text, language)
    texts = [clip.spoken_text, clip.carrier_text or clip.item.context]
    words, heard_words = closest_words(texts, heard or "", language)
    power = np.mean(np.square(audio))
    return {
        "loudness": float(10 * np.log10(power)) if power else np.nan,
        "problem": problem,
        "words": len(words),
        "errors": np.nan if heard is None else sum(word_edits(words, heard_words)),
        **(_acoustics(audio) if clip.carrier_text else {}),
    }


def _acoustics(speech: Waveform) -> dict[str, float]:
    """Measure a recording's noise (relative to the speech), bandwidth and length."""
    samples = np.pad(speech, (0, max(_WINDOW - len(speech), 0)))
    hertz, _, power = spectrogram(samples, SAMPLE_RATE, "hann", _WINDOW)
    mean = power.mean(axis=1)
    in_band = (hertz >= _TELEPHONE_HZ[0]) & (hertz <= _TELEPHONE_HZ[1])
    # Speech pauses at each frequency, so the quietest frames show the noise.
    floor = np.median(np.percentile(power[in_band], 10, axis=1))
    return {
        "noise": float(10 * np.log10((floor + 1e-20) / (mean.mean() + 1e-20))),
        "bandwidth": float(hertz[mean >= mean.max() * _BANDWIDTH_RANGE].max()),
        "speech_length": len(speech) / SAMPLE_RATE,
    }


def summaries(table: pd.DataFrame, by: str) -> list[AudioSummary]:
    """Summarise a table of clips, their labels and their measurements, by voice or by group."""
    found = []
    for name, own in table.groupby(by):
        numbers = own["loudness"].mean(), own["pitch"].median(), _wer(own)
        known = (None if np.isnan(number) else float(number) for number in numbers)
        found.append(AudioSummary(str(name), own["group"].iloc[0], len(own), *known))
    return sorted(found, key=lambda summary: summary.group)


def _wer(table: pd.DataFrame) -> float:
    return float(100 * table["errors"].sum(skipna=False) / (table["words"].sum() or np.nan))


def bad_clips(table: pd.DataFrame) -> Iterator[Issue]:
    """Find clips with a bad signal, or with other words than their text."""
    if problems := dict(table["problem"].dropna()):
        message = "These clips are silent, distorted, or too short or too long for their text."
        yield Issue("flaw", "signal", message, [*problems], problems)
    if found := list(table.index[2 * table["errors"] > table["words"]]):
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


def confounds(table: pd.DataFrame) -> Iterator[Issue]:
    """Find what else differs between two groups' clips, on the items that both groups speak."""
    for pair in combinations(sorted(set(table["group"])), 2):
        both = table[table["group"].isin(pair)]
        shared = both[both.groupby("item")["group"].transform("nunique") == 2]
        if sides := {str(group): own for group, own in shared.groupby("group")}:
            yield from _uneven_traits(sides)
            yield from _uneven_means(sides)


def _uneven_traits(sides: Mapping[str, pd.DataFrame]) -> Iterator[Issue]:
    tables = {group: pd.DataFrame(map(_traits, side["clip"])) for group, side in sides.items()}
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


def _uneven_means(sides: Mapping[str, pd.DataFrame]) -> Iterator[Issue]:
    for trait, (limit, unit) in _MEAN_GAPS.items():
        means = {
            group: _wer(side) if trait == "WER" else np.mean(side.get(trait, np.nan))
            for group, side in sides.items()
        }
        if np.ptp([*means.values()]) > limit:
            texts = {g: f"{mean:,.1f}{unit} in {len(sides[g])} clips" for g, mean in means.items()}
            yield _group_difference(trait, texts)


def _group_difference(trait: str, by_group: Mapping[str, str]) -> Issue:
    listed = "; ".join(f"{group} {value}" for group, value in by_group.items())
    name = "sample rate" if trait == "rate" else trait.replace("_", " ")
    return Issue("flaw", f"{trait.lower()}_with_group", f"The groups differ in {name}: {listed}.")
