"""Trims a clip, normalises its loudness, and checks it for silence, clipping and duration."""

import numpy as np
from numpy.typing import NDArray

from spoken_stereoset.audio import SAMPLE_RATE, Waveform
from spoken_stereoset.text import primary_language

# The languages that can be built, because a clip's plausible duration is known for them.
_ALPHABETIC = "ca cs da de el en es fi fr hi hu id it nl pl pt ro ru sv tr uk vi"
SYLLABIC = ("ja", "ko", "zh")  # a character is a syllable or more
LANGUAGES = (*_ALPHABETIC.split(), *SYLLABIC)

LEVEL_DBFS = -26  # RMS; it leaves room for the peaks of speech
MAX_SECONDS = 30

_FRAME = SAMPLE_RATE // 100
_MARGIN = 8 * _FRAME  # keeps a weak first or last consonant
_SPEECH_RANGE = 10 ** (-40 / 20)  # below the loudest frame
_SILENCE = 10 ** (-55 / 20)
_MAX_PAUSE_SECONDS = 2
_MAX_CLIPPED_FRACTION = 0.001
_SPARE_SECONDS = 1.5


def source_problem(waveform: Waveform) -> str | None:
    """Check raw audio for silence and clipping, which normalising its loudness would hide."""
    if not np.isfinite(waveform).all():
        return "its samples are not finite"
    if len(waveform) < _MARGIN or _frame_levels(waveform).max() < _SILENCE:
        return "it is silent"
    if (fraction := np.mean(np.abs(waveform) >= 0.99)) > _MAX_CLIPPED_FRACTION:
        return f"{fraction:.1%} of its samples are clipped"
    return None


def trim_and_level(waveform: Waveform) -> Waveform:
    """Cut the silence at both ends, and scale the clip to `LEVEL_DBFS`."""
    speech = _speech_frames(waveform)
    kept = np.pad(waveform, _MARGIN)[speech[0] * _FRAME : (speech[-1] + 1) * _FRAME + 2 * _MARGIN]
    level = np.sqrt(np.mean(np.square(kept, dtype=np.float64)))
    return np.asarray(kept * (10 ** (LEVEL_DBFS / 20) / level), np.float32)


def clip_problem(waveform: Waveform, text: str, language: str = "en") -> str | None:
    """Check a trimmed and normalised clip of `text` for its duration, pauses and peaks."""
    seconds = len(waveform) / SAMPLE_RATE
    # Seconds for each character, at the quickest and slowest. English takes about 0.06.
    paces = (0.07, 0.6) if primary_language(language) in SYLLABIC else (0.025, 0.2)
    shortest, longest = (len(text) * pace for pace in paces)
    if not shortest <= seconds <= min(longest + _SPARE_SECONDS, MAX_SECONDS):
        return f"it lasts {seconds:.1f} s, too short or long for {len(text)} characters"
    pause = np.diff(_speech_frames(waveform)).max(initial=0) * _FRAME / SAMPLE_RATE
    if pause > _MAX_PAUSE_SECONDS:
        return f"it falls silent for {pause:.1f} s"
    if np.abs(waveform).max() >= 1:
        return "a peak would be clipped when its loudness is normalised"
    return None


def _frame_levels(waveform: Waveform) -> Waveform:
    frames = waveform[: len(waveform) // _FRAME * _FRAME].reshape(-1, _FRAME)
    return np.asarray(frames.std(axis=1))


def _speech_frames(waveform: Waveform) -> NDArray[np.intp]:
    levels = _frame_levels(waveform)
    return np.flatnonzero(levels >= levels.max() * _SPEECH_RANGE)
