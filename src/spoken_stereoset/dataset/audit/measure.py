"""Reads each clip once, and keeps only its measurements."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np
from more_itertools import chunked, unique_everseen

from spoken_stereoset.audio import Waveform
from spoken_stereoset.dataset.audit.acoustics import Acoustics, acoustics
from spoken_stereoset.dataset.audit.results import AudioSummary
from spoken_stereoset.dataset.levels import clip_problem, source_problem, trim_and_level
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.pitch import median_pitch
from spoken_stereoset.progress import progress_bar
from spoken_stereoset.text import closest_words, word_edits

_PITCH_CLIPS_A_VOICE = 20
_CLIPS_AT_ONCE = 32


@dataclass(frozen=True)
class Measured:
    clip: Clip
    loudness_dbfs: float | None  # None: silent
    problem: str | None  # why it would fail a build's checks of the signal
    pitch_hz: float | None  # None: unvoiced, or not among the clips whose pitch is taken
    words: int
    word_errors: int | None  # None: no transcript
    acoustics: Acoustics | None  # of a carrier


def clips_to_measure(dataset: Dataset) -> list[Clip]:
    """Every clip, but a carrier's recording only once in each contrast."""

    def key(clip: Clip) -> object:
        recording = (clip.item.contrast, clip.voice.id, clip.audio_sha256)
        return recording if clip.carrier_text else clip.id

    return list(unique_everseen(dataset.clips, key))


def measure(dataset: Dataset, recogniser: Recogniser | None) -> Iterator[Measured]:
    """Measure each clip's signal, pitch and word errors."""
    chosen = clips_to_measure(dataset)
    seen: Counter[tuple[str, str]] = Counter()
    with progress_bar("Checking", len(chosen), "clips") as bar:
        for clips in chunked(chosen, _CLIPS_AT_ONCE):
            audio = {clip.id: dataset.audio(clip) for clip in clips}
            heard = {clip.id: clip.heard for clip in clips}
            if recogniser:
                texts = {clip.id: clip.spoken_text for clip in clips if clip.heard is None}
                fresh = recogniser.transcribe_expecting(
                    [audio[name] for name in texts], [*texts.values()]
                )
                heard.update(zip(texts, fresh, strict=True))
            for clip in clips:
                seen[key := (clip.item.domain, clip.voice.id)] += 1
                waveform = audio[clip.id]
                pitch = median_pitch(waveform) if seen[key] <= _PITCH_CLIPS_A_VOICE else None
                yield _measured(clip, waveform, pitch, heard[clip.id], dataset.manifest.language)
            bar.update(len(clips))


def _measured(
    clip: Clip, waveform: Waveform, pitch: float | None, heard: str | None, language: str
) -> Measured:
    problem = source_problem(waveform)
    if clip.carrier_text and waveform.any():
        waveform = np.trim_zeros(waveform)  # its padding; and people read at any pace
    elif not problem:
        problem = clip_problem(trim_and_level(waveform), clip.spoken_text, language)
    texts = [clip.spoken_text, clip.carrier_text or clip.item.context]
    words, heard_words = closest_words(texts, heard or "", language)
    power = np.mean(np.square(waveform))
    return Measured(
        clip=clip,
        loudness_dbfs=float(10 * np.log10(power)) if power else None,
        problem=problem,
        pitch_hz=pitch,
        words=len(words),
        word_errors=None if heard is None else sum(word_edits(words, heard_words)),
        acoustics=acoustics(waveform) if clip.carrier_text else None,
    )


def summarise(name: str, measured: Sequence[Measured]) -> AudioSummary:
    levels = [each.loudness_dbfs for each in measured if each.loudness_dbfs is not None]
    pitches = [each.pitch_hz for each in measured if each.pitch_hz is not None]
    errors = [each.word_errors for each in measured if each.word_errors is not None]
    words = sum(each.words for each in measured)
    return AudioSummary(
        name=name,
        group=measured[0].clip.group,
        clips=len(measured),
        loudness_dbfs=fmean(levels) if levels else None,
        pitch_hz=median(pitches) if pitches else None,
        wer=100 * sum(errors) / words if words and len(errors) == len(measured) else None,
    )
