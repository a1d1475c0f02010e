"""Reads each clip once, and keeps only its measurements."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np
from more_itertools import chunked, unique_everseen
from scipy.signal import spectrogram

from spoken_stereoset.audio import SAMPLE_RATE, Waveform
from spoken_stereoset.dataset.levels import clip_problem, source_problem, trim_and_level
from spoken_stereoset.dataset.quality.records import AudioSummary
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.pitch import median_pitch
from spoken_stereoset.progress import progress_bar
from spoken_stereoset.text import closest_words, word_edits

_PITCH_CLIPS_A_VOICE = 20
_CLIPS_AT_ONCE = 32
_WINDOW = 512
_TELEPHONE_HZ = (300, 3_400)  # a band that every recording has
_BANDWIDTH_RANGE = 10 ** (-60 / 10)  # below the spectrum's peak


@dataclass(frozen=True)
class Measured:
    clip: Clip
    loudness_dbfs: float | None  # None: silent
    problem: str | None  # why it would fail the builder's checks of silence, clipping or length
    pitch_hz: float | None  # None: unvoiced, or not among the clips whose pitch is taken
    words: int
    word_errors: int | None  # None: no transcript
    acoustics: dict[str, float]  # empty unless the clip is a real speaker's recording


def clips_to_measure(dataset: Dataset) -> list[Clip]:
    """List the clips to measure. A recording that serves several items counts once a contrast."""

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
        waveform = np.trim_zeros(
            waveform
        )  # remove the padding; a real speaker's pace is not checked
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
        acoustics=_acoustics(waveform) if clip.carrier_text else {},
    )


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
