"""Adds noise at a chosen signal-to-noise ratio (SNR). The same seed gives the same noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field, JsonValue

from spoken_stereoset.audio import AUDIO_SUFFIXES, Waveform, audio_digest, read_recording
from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, json_digest, safe_join, seed_from, user_path
from spoken_stereoset.runs.plan import LazyMedia

Decibels: TypeAlias = float
SnrOption: TypeAlias = Annotated[Decibels, Field(ge=-100, le=100, allow_inf_nan=False)]

CLEAN = "clean"  # the condition without noise
MAX_NOISE_FILES = 5_000
_RECORDINGS_IN_MEMORY = 8
_DRAWS = 100
_QUIETEST_STRETCH = 0.01  # of the recording's level: 40 dB under it


def rms(waveform: Waveform) -> float:
    """Return the root mean square."""
    return math.sqrt(np.mean(np.square(waveform, dtype=np.float64)))


def sigma_for_snr(waveform: Waveform, snr_db: Decibels) -> float:
    """Return the noise's standard deviation that gives this SNR, over the clip with its pauses."""
    return rms(waveform) / math.pow(10, snr_db / 20)


def white_noise(samples: int, seed: int | Sequence[int]) -> Waveform:
    """Draw independent standard normal samples. A longer draw starts with the shorter one."""
    return np.random.default_rng(seed).standard_normal(samples, dtype=np.float32)


def add_white_noise(waveform: Waveform, sigma: float, seed: int | Sequence[int]) -> Waveform:
    """Add Gaussian noise, without clipping or rescaling."""
    return waveform + np.float32(sigma) * white_noise(len(waveform), seed)


@dataclass(frozen=True)
class Noise:
    """A kind of noise: what a run records of it, and a way to draw some."""

    name: str
    digest: str
    draw: Callable[[int, int], Waveform]  # from a number of samples and a seed

    def mix(self, waveform: Waveform, snr_db: Decibels, seed: int) -> Waveform:
        """Add noise at exactly this SNR. A mix that would clip is scaled down."""
        noise = self.draw(len(waveform), seed)
        mixed = waveform + np.float32(sigma_for_snr(waveform, snr_db) / rms(noise)) * noise
        return np.asarray(mixed / max(1.0, np.abs(mixed).max()), dtype=np.float32)


WHITE = Noise("white", "white", white_noise)


@dataclass(frozen=True)
class NoiseCondition:
    noise: Noise
    snr_db: Decibels
    seed: int

    @property
    def name(self) -> str:
        return f"{self.noise.name} noise at {self.snr_db:g} dB"

    @property
    def definition(self) -> dict[str, JsonValue]:
        return {"noise": self.noise.digest, "snr_db": self.snr_db, "seed": self.seed}

    def apply(self, waveform: Waveform, clip: Clip) -> Waveform:
        """Mix a clip. Every voice of a sentence gets the same noise, so no group is favoured."""
        return self.noise.mix(waveform, self.snr_db, seed_from(self.seed, clip.item.context))

    def audio(self, clip: Clip, clean: Callable[[], Waveform]) -> LazyMedia[Waveform]:
        """Refer to the mixed clip without loading it."""
        seed = seed_from(self.seed, clip.item.context)
        digest = json_digest([clip.audio_sha256, self.noise.digest, self.snr_db, seed])
        return LazyMedia(digest, cache(lambda: self.apply(clean(), clip)))


def noise_conditions(
    levels: Sequence[Decibels], folder: StrPath | None, seed: int
) -> list[NoiseCondition]:
    """Return one condition for each level, the quietest noise first."""
    if folder and not levels:
        raise UserError("--noise needs a signal-to-noise ratio in dB. Add one, such as --snr 10.")
    noise = recorded_noise(user_path(folder)) if folder else WHITE
    # Adding 0.0 gives 0 and -0.0 one name and one key.
    return [NoiseCondition(noise, level + 0.0, seed) for level in sorted(set(levels), reverse=True)]


def recorded_noise(folder: Path) -> Noise:
    """Draw noise from the recordings under `folder`. Renaming the files has no effect."""
    load = lru_cache(_RECORDINGS_IN_MEMORY)(_read_noise)
    by_digest = {audio_digest(load(path)): path for path in _noise_files(folder)}
    digests = sorted(by_digest)

    def draw(samples: int, seed: int) -> Waveform:
        generator = np.random.default_rng(seed)
        recording = load(by_digest[digests[generator.integers(len(digests))]])
        floor = _QUIETEST_STRETCH * rms(recording)
        for start in generator.integers(len(recording), size=_DRAWS):
            stretch = recording.take(np.arange(start, start + samples), mode="wrap")
            if rms(stretch) > floor:
                return stretch
        raise UserError(f"{folder} has a noise recording that is mostly silent. Trim the silence.")

    return Noise(folder.resolve().name, json_digest(digests), draw)


def _noise_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UserError(f"{folder}: there is no such folder of noise recordings. Check the path.")
    names = [
        path.relative_to(folder)
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith(".")
    ]
    if not 0 < len(names) <= MAX_NOISE_FILES:
        raise UserError(
            f"{folder} holds {len(names):,} WAV, FLAC, MP3 or Ogg files. "
            f"Name a folder with 1 to {MAX_NOISE_FILES:,} noise recordings."
        )
    return [safe_join(folder, name) for name in names]


def _read_noise(path: Path) -> Waveform:
    waveform = read_recording(path).waveform
    if not waveform.any():
        raise UserError(f"{path} is silent, so it cannot serve as noise. Remove it.")
    return waveform
