import numpy as np
import parselmouth
import pytest
from parselmouth.praat import call
from planted_engines import buzz

from spoken_stereoset.audio import SAMPLE_RATE
from spoken_stereoset.builder.ages import AgeProfile, AgeRanges, read_ages, simulate_age
from spoken_stereoset.builder.recipe import shipped_tables
from spoken_stereoset.errors import UserError
from spoken_stereoset.pitch import median_pitch


def aged(waveform, seed=0, **changes):
    return simulate_age(waveform, AgeProfile(age="any", gender="any", **changes), seed)


def resonance(waveform):
    power = np.abs(np.fft.rfft(waveform)) ** 2
    return np.average(np.fft.rfftfreq(len(waveform), 1 / SAMPLE_RATE), weights=power)


def unsteadiness(waveform):
    pitch = parselmouth.Sound(waveform, SAMPLE_RATE).to_pitch().selected_array["frequency"]
    voiced = pitch[pitch > 0][5:-5]
    return 100 * voiced.std() / voiced.mean()


@pytest.mark.parametrize(
    ("changes", "pitch", "formant", "duration"),
    [
        ({}, 110, 1, 1),
        ({"pitch_ratio": 1.22}, 134, 1, 1),
        ({"formant_ratio": 1.29}, 110, 1.29, 1),
        ({"duration_ratio": 1.2}, 110, 1, 1.2),
        ({"pitch_hz": 262, "formant_ratio": 1.29, "duration_ratio": 1.1}, 262, 1.29, 1.1),
        ({"pitch_hz": 262, "formant_ratio": 1.52, "duration_ratio": 1.5}, 262, 1.52, 1.5),
    ],
)
def test_each_setting_changes_its_own_measure(changes, pitch, formant, duration):
    source = buzz(110)
    result = aged(source, **changes)
    assert median_pitch(result) == pytest.approx(pitch, rel=0.02)
    assert resonance(result) / resonance(source) == pytest.approx(formant, rel=0.04)
    assert len(result) / len(source) == pytest.approx(duration, rel=0.01)


def test_tremor_and_jitter_unsteady_the_pitch():
    assert unsteadiness(aged(buzz(200))) < 0.1
    assert unsteadiness(aged(buzz(200), tremor_percent=3)) == pytest.approx(3 / 2**0.5, rel=0.15)
    assert unsteadiness(aged(buzz(200), jitter_percent=1.5)) > 0.5


def test_the_unchanged_age_is_resynthesised_too_and_the_seed_fixes_the_result():
    noise = np.random.default_rng(0).normal(0, 0.02, 4000).astype(np.float32)
    source = np.concatenate([buzz(110), noise, buzz(130)])
    assert np.abs(aged(source) - source).max() > 0.01
    first, other, again = (aged(source, seed, duration_ratio=1.2) for seed in (1, 2, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_whisper_cannot_be_aged():
    assert aged(np.random.default_rng(0).normal(0, 0.05, 16_000).astype(np.float32)) is None


def voice_quality(waveform):
    """The harmonics-to-noise ratio, and shimmer."""
    sound = parselmouth.Sound(waveform, SAMPLE_RATE)
    pulses = call(sound, "To PointProcess (periodic, cc)", 60, 500)
    shimmer = call([sound, pulses], "Get shimmer (local)", 0, 0, 0.0001, 0.02, 1.3, 1.6)
    return call(sound.to_harmonicity(), "Get mean", 0, 0), shimmer


def test_breath_lowers_the_hnr_and_shimmer_raises_shimmer():
    hnr, _ = voice_quality(aged(buzz(110), breath_percent=20))
    assert hnr == pytest.approx(14, abs=2)  # noise at a fifth of the amplitude
    assert voice_quality(aged(buzz(110)))[1] < 0.01
    assert voice_quality(aged(buzz(110), shimmer_percent=10))[1] > 0.05


def test_each_speaker_has_their_own_settings_within_the_ranges():
    for row in read_ages(shipped_tables("table of ages")["ages"]):
        drawn = [row.draw(0, f"speaker{number}") for number in range(8)]
        assert len({p.model_dump_json() for p in drawn}) == (1 if row.age == "young" else 8)
        assert row.draw(0, "speaker0") == drawn[0]
        for name, (low, high) in row.model_extra.items():
            assert all(low <= getattr(profile, name) <= high for profile in drawn)


def test_a_stored_recipe_with_single_numbers_keeps_them():
    stored = AgeProfile(age="elderly", gender="male", pitch_ratio=1.2345, jitter_percent=1.5)
    assert AgeRanges(**stored.model_dump()).draw(0, "anyone") == stored


@pytest.mark.parametrize(
    ("column", "cell"), [("pitch_hz", "200 to 900"), ("pitch_hz", "200-300"), ("pich_hz", "200")]
)
def test_a_bad_range_is_refused_with_its_row(tmp_path, column, cell):
    (tmp_path / "ages.csv").write_text(f"age,gender,{column}\nchild,male,{cell}\n")
    with pytest.raises(UserError, match=f"row 2.*{column}"):
        read_ages(tmp_path / "ages.csv")
