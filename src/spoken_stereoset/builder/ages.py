"""Simulated ages: Praat's overlap-add resynthesis with a new pitch, vocal tract and rate."""

from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from spoken_stereoset.audio import SAMPLE_RATE, Waveform
from spoken_stereoset.files import seed_from
from spoken_stereoset.settings import Name, Settings
from spoken_stereoset.tables import read_table, require_new

_PITCH_RANGE_HZ = (60, 500)
_STEP_SECONDS = 0.01
_TREMOR_HZ = 5
_SINC_DEPTH = 50
_BREATH_FRAME = 128  # samples: long enough to show formants, and too short to show harmonics


class AgeProfile(Settings):
    """The settings that make one young adult's voice sound like another age."""

    age: Name
    gender: Name
    pitch_hz: float | None = Field(default=None, ge=60, le=500)  # the new median pitch
    pitch_ratio: float = Field(default=1, ge=0.5, le=2.5)
    formant_ratio: float = Field(default=1, ge=0.7, le=1.6)
    duration_ratio: float = Field(default=1, ge=0.7, le=1.5)
    tremor_percent: float = Field(default=0, ge=0, le=20)
    jitter_percent: float = Field(default=0, ge=0, le=10)
    shimmer_percent: float = Field(default=0, ge=0, le=30)
    breath_percent: float = Field(default=0, ge=0, le=50)

    @model_validator(mode="after")
    def _one_pitch(self) -> Self:
        if self.pitch_hz is not None and self.pitch_ratio != 1:
            raise ValueError("give either pitch_hz or pitch_ratio, not both")
        return self


def _ends(cell: Any) -> Any:
    ends = cell.lower().split("to") if isinstance(cell, str) else cell
    ends = ends if isinstance(ends, list | tuple) else [ends]
    return [*ends, *ends] if len(ends) == 1 else ends


class AgeRanges(Settings, extra="allow"):
    """A row of a table of ages. Each setting of `AgeProfile` is a number, or `LOW to HIGH`."""

    __pydantic_extra__: dict[
        str, Annotated[tuple[float | None, float | None], BeforeValidator(_ends)]
    ]
    age: Name
    gender: Name

    @model_validator(mode="after")
    def _ends_are_valid(self) -> Self:
        for end in (0, 1):
            settings = {name: ends[end] for name, ends in self.__pydantic_extra__.items()}
            AgeProfile(age=self.age, gender=self.gender, **settings)
        return self

    def draw(self, seed: int, speaker: str) -> AgeProfile:
        """Draw one speaker's settings uniformly from each range.

        If all speakers had the same settings, their voices would not be independent samples.
        """
        settings = {}
        for name, (low, high) in self.__pydantic_extra__.items():
            if low is not None and high is not None:
                random = np.random.default_rng(seed_from(seed, speaker, self.age, name))
                settings[name] = low + random.random() * (high - low)
        return AgeProfile(age=self.age, gender=self.gender, **settings)


def read_ages(path: Path) -> list[AgeRanges]:
    """Read a table of simulated ages."""
    seen: dict[object, str] = {}
    for row in (rows := read_table(path, AgeRanges)):
        require_new(seen, row.where, **{"age and gender": (row.value.age, row.value.gender)})
    return [row.value for row in rows]


def simulate_age(waveform: Waveform, profile: AgeProfile, seed: int) -> Waveform | None:
    """Resynthesise the voice, even with a neutral profile. Return None if it has no pitch."""
    import parselmouth
    from parselmouth.praat import call, run

    # Playing the clip faster raises formants and pitch alike. The resynthesis then sets
    # the pitch and the duration, and leaves the formants where they are.
    speed = profile.formant_ratio
    sound = parselmouth.Sound(waveform.astype(np.float64), SAMPLE_RATE * speed)
    floor, ceiling = (hertz * speed for hertz in _PITCH_RANGE_HZ)
    manipulation = call(sound, "To Manipulation", _STEP_SECONDS / speed, floor, ceiling)
    contour = call(manipulation, "Extract pitch tier")
    if not call(contour, "Get number of points"):
        return None
    call([manipulation, _new_contour(contour, profile, seed)], "Replace pitch tier")
    durations = call("Create DurationTier", "durations", sound.xmin, sound.xmax)
    call(durations, "Add point", sound.xmin, profile.duration_ratio * speed)
    call([manipulation, durations], "Replace duration tier")
    # Praat cuts voiceless stretches at random.
    run(f"random_initializeWithSeedUnsafelyButPredictably({seed})")
    aged = call(manipulation, "Get resynthesis (overlap-add)").resample(SAMPLE_RATE, _SINC_DEPTH)
    return _roughen(aged.values[0], profile, seed)


def _roughen(samples: Any, profile: AgeProfile, seed: int) -> Waveform:
    """Add shimmer and breath. Stretching repeats periods, which alone makes a voice cleaner."""
    random = np.random.default_rng([seed, 1])
    steps = np.arange(0, len(samples), _STEP_SECONDS * SAMPLE_RATE)
    gains = np.exp(random.normal(0, profile.shimmer_percent / 100, len(steps)))
    samples = samples * np.interp(np.arange(len(samples)), steps, gains)
    if profile.breath_percent:
        from scipy.signal import istft, stft

        # Random phases turn the speech into a whisper, which is silent where the speech is.
        spectrum = np.abs(stft(samples, nperseg=_BREATH_FRAME)[2])
        phases = np.exp(2j * np.pi * random.random(spectrum.shape))
        whisper = istft(spectrum * phases, nperseg=_BREATH_FRAME)[1][: len(samples)]
        samples += whisper * profile.breath_percent / 100 * samples.std() / whisper.std()
    return np.asarray(samples, np.float32)


def _new_contour(contour: Any, profile: AgeProfile, seed: int) -> Any:
    from parselmouth.praat import call

    points = call(call(contour, "Down to TableOfReal", "Hertz"), "To Matrix").values
    times, pitch = points[:, 0], points[:, 1] / profile.formant_ratio
    pitch *= profile.pitch_hz / np.median(pitch) if profile.pitch_hz else profile.pitch_ratio
    random = np.random.default_rng(seed)
    heard_at = times * profile.formant_ratio * profile.duration_ratio
    tremor = np.sin(2 * np.pi * (_TREMOR_HZ * heard_at + random.random()))
    jitter = random.standard_normal(len(times))
    pitch *= 1 + (profile.tremor_percent * tremor + profile.jitter_percent * jitter) / 100
    tier = call("Create PitchTier", "pitch", 0, call(contour, "Get end time"))
    for time, hertz in zip(times, pitch, strict=True):
        call(tier, "Add point", time, hertz)
    return tier
