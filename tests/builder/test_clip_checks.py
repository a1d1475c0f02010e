import numpy as np
import pytest
from huggingface_hub import constants
from planted_engines import CAST, buzz, item_rows, write_recipe

from spoken_stereoset.builder.build import build
from spoken_stereoset.dataset.levels import clip_problem, source_problem, trim_and_level
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.pitch import median_pitch

TEXT = "I saw two f cats go by."


def checked_recipe(folder):
    (folder / "asr").mkdir(parents=True)
    (folder / "asr" / "config.json").write_text("{}")
    return write_recipe(folder, CAST[1:3], item_rows(1), check="{asr: ./asr}")


def quality(dataset):
    return dataset.manifest.provenance.details["quality"]


@pytest.mark.parametrize(
    ("waveform", "problem"),
    [
        (buzz(200) / 1000, "silent"),
        (buzz(200)[:0], "silent"),
        (np.full(16_000, 0.2, np.float32), "silent"),
        (buzz(200) * np.nan, "not finite"),
        ((buzz(200) * 9).clip(-1, 1), "clipped"),
        (buzz(200, 0.2), "lasts 0.4 s"),
        (buzz(200, 7), "lasts 7.2 s"),
        (np.concatenate([buzz(200, 0.5), np.zeros(32_000), buzz(200, 0.5)]), "falls silent"),
        (np.insert(buzz(200) / 20, 9000, 0.9), "a peak would be clipped"),
        (buzz(200), None),
    ],
)
def test_problems_of_the_signal(waveform, problem):
    found = source_problem(waveform) or clip_problem(trim_and_level(waveform), TEXT)
    assert problem in found if problem else found is None


def test_a_failed_clip_is_tried_again(tmp_path, engine):
    engine.failures["cal", "f1"] = 2
    dataset = build(write_recipe(tmp_path / "in"), tmp_path / "out")
    assert len(dataset.clips) == 12
    assert all(dataset.audio(clip).any() for clip in dataset.clips)
    assert [call for call in engine.spoken if call[2]] == [("cal", "f1", 1), ("cal", "f1", 2)]
    (retry,) = quality(dataset)["retries"]
    assert (retry["attempts"], retry["reasons"]) == (3, ["cal: it is silent"] * 2)


def test_an_item_that_keeps_failing_is_left_out_in_all_voices(tmp_path, engine, capsys):
    engine.failures["cal", "f1"] = 3
    dataset = build(write_recipe(tmp_path / "in"), tmp_path / "out")
    assert [clip.item.id for clip in dataset.clips] == ["f0"] * 4 + ["f2"] * 4
    (exclusion,) = quality(dataset)["exclusions"]
    assert (exclusion["item_id"], exclusion["reasons"]) == ("f1", ["cal: it is silent"])
    assert "cal: it is silent" in capsys.readouterr().err


def test_a_voice_that_always_fails_stops_the_build(tmp_path, engine):
    engine.failures |= {("dan", f"f{number}"): 9 for number in range(3)}
    with pytest.raises(UserError, match=r"No female/male item passed.*dan \(3\)"):
        build(write_recipe(tmp_path / "in"), tmp_path / "out")
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_the_wer_counts_first_attempts_before_retries(tmp_path, monkeypatch):
    """The man's first attempt is cut short; the woman's has one wrong letter, which passes."""
    male_attempts = iter(["I saw two", TEXT])

    def transcribe(_, clips, draft):
        return [
            "I saw two f hats go by" if median_pitch(c) > 160 else next(male_attempts)
            for c in clips
        ]

    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(Recogniser, "_screen", lambda *_: "")
    monkeypatch.setattr(Recogniser, "transcribe", transcribe)
    recipe = checked_recipe(tmp_path / "in")
    dataset = build(recipe, tmp_path / "out")
    counts = {g: (c["errors"], c["words"]) for g, c in quality(dataset)["wer"]["gender"].items()}
    assert counts == {"female": (1, 7), "male": (4, 7)}
    assert [retry["speaker"] for retry in quality(dataset)["retries"]] == ["cal"]
    assert [clip.heard for clip in dataset.clips] == ["I saw two f hats go by", TEXT]
    assert str(tmp_path) not in dataset.manifest.model_dump_json()
    # The man has no transcript left, so a second call must take them from the cache.
    assert build(recipe, tmp_path / "out").manifest == dataset.manifest
