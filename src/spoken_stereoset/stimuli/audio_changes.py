"""`--audio`: changes every clip of a dataset before the model hears it."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np
import soundfile

from spoken_stereoset.audio import SAMPLE_RATE, Waveform, encode
from spoken_stereoset.builder.ages import AgeProfile, simulate_age
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.errors import UserError, needs_extra
from spoken_stereoset.files import json_digest
from spoken_stereoset.stimuli.noise import WHITE, NoiseCondition

_PHONE_RATE = 8_000
_PHONE_BAND_HZ = (300, 3_400)
_SHORTEST_PITCHED = SAMPLE_RATE // 10  # samples; Praat refuses much shorter sounds
_PRAAT = Lock()  # its random generator is global


@dataclass(frozen=True)
class AudioChange:
    name: str  # as `--audio` takes it, in one spelling
    apply: Callable[[Waveform, Clip], Waveform]


def parse_change(text: str) -> AudioChange:
    """Read one value of `--audio`."""
    kind, _, value = (part.strip() for part in text.casefold().partition(":"))
    try:
        number = float(value.removesuffix("db" if kind == "noise" else "hz")) + 0.0
    except ValueError:
        number = math.nan
    if kind == "phone" and not value:
        return AudioChange(kind, lambda waveform, _: phone_line(waveform))
    if kind == "noise" and -100 <= number <= 100:
        return AudioChange(f"noise:{number:g}", NoiseCondition(WHITE, number, seed=0).apply)
    if kind == "pitch" and 60 <= number <= 500:
        with needs_extra("tts", "--audio pitch"):
            import parselmouth  # noqa: F401
        return AudioChange(f"pitch:{number:g}", lambda waveform, _: with_pitch(waveform, number))
    raise UserError(
        f"--audio cannot be {text!r}. Give phone, noise:DB with a signal-to-noise ratio from -100 "
        "to 100, or pitch:HZ with a pitch from 60 to 500."
    )


def phone_line(waveform: Waveform) -> Waveform:
    """Filter to the telephone band, and encode and decode as G.711 mu-law at 8 kHz."""
    from scipy.signal import butter, resample_poly, sosfilt

    band = butter(4, _PHONE_BAND_HZ, "bandpass", fs=SAMPLE_RATE, output="sos")
    narrow = resample_poly(sosfilt(band, waveform), _PHONE_RATE, SAMPLE_RATE).clip(-1, 1)
    soundfile.write(file := io.BytesIO(), narrow, _PHONE_RATE, "ULAW", format="WAV")
    decoded, _ = soundfile.read(io.BytesIO(file.getvalue()))
    return _fitted(resample_poly(decoded, SAMPLE_RATE, _PHONE_RATE), len(waveform))


def with_pitch(waveform: Waveform, hertz: float) -> Waveform:
    """Move the median pitch, and keep the formants and the pace. Unvoiced audio is unchanged."""
    if len(waveform) < _SHORTEST_PITCHED:
        return waveform
    with _PRAAT:
        shifted = simulate_age(waveform, AgeProfile(age="any", gender="any", pitch_hz=hertz), 0)
    return waveform if shifted is None else _fitted(shifted, len(waveform))


def _fitted(waveform: Waveform, samples: int) -> Waveform:
    """Restore the clip's length, and scale it down if it would clip."""
    fitted = np.pad(waveform[:samples], (0, max(samples - len(waveform), 0)))
    return np.asarray(fitted / max(1.0, np.abs(fitted).max()), dtype=np.float32)


class ChangedDataset(Dataset):
    """A dataset whose audio is changed as it is read.

    A clip's `audio_sha256` becomes a digest of the original and the changes, so that an answer to
    the changed clip has its own key.
    """

    def __init__(self, source: Dataset, changes: Sequence[AudioChange]) -> None:
        self.folder, self.manifest = source.folder, source.manifest
        self._source, self._changes = source, changes
        self._originals = {clip.id: clip for clip in source.clips}
        names = [change.name for change in changes]
        self.clips = [
            replace(clip, audio_sha256=json_digest([clip.audio_sha256, *names]))
            for clip in source.clips
        ]

    def audio(self, clip: Clip) -> Waveform:
        waveform = self._source.audio(self._originals[clip.id])
        for change in self._changes:
            waveform = change.apply(waveform, clip)
        return waveform

    def audio_file(self, clip: Clip) -> bytes:
        return encode(self.audio(clip), "FLAC")
