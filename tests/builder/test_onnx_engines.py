"""Piper and Kokoro with their real weights."""

import numpy as np
import pytest
from huggingface_hub import constants
from planted_engines import digests, item_rows, write_recipe

from spoken_stereoset.builder.build import build
from spoken_stereoset.builder.cast import Speaker
from spoken_stereoset.builder.engines import load_engines
from spoken_stereoset.builder.engines.interface import BuildEnv
from spoken_stereoset.builder.engines.onnx import Kokoro, _phonemes, pace
from spoken_stereoset.dataset.levels import trim_and_level
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.pitch import median_pitch

PIPER = [
    {"speaker": "lj", "engine": "piper", "voice": "en_US-ljspeech-medium", "gender": "female"},
    {"speaker": "john", "engine": "piper", "voice": "en_US-john-medium", "gender": "male"},
]
KOKORO = Speaker(
    speaker="made_up", engine="kokoro", voice="af_made_up", groups={"gender": "female"}
)


def test_piper_is_understood_pinned_and_repeatable(tmp_path):
    items = [item_rows(1)[0] | {"context": "I went to the market this morning."}]
    recipe = write_recipe(tmp_path / "in", PIPER, items, check="{asr: openai/whisper-tiny}")
    dataset = build(recipe, tmp_path / "out")
    assert all("market this morning" in clip.heard for clip in dataset.clips)
    woman, man = (median_pitch(dataset.audio(clip)) for clip in dataset.clips)
    assert woman > 165 > 140 > man
    carried = dataset.manifest.provenance.details["recipe"]
    assert {len(part["revision"]) for part in [*carried["cast"], carried["check"]]} == {40}
    assert digests(build(tmp_path / "out", tmp_path / "again")) == digests(dataset)


def test_the_quick_pass_confirms_only_the_words_that_were_said(tmp_path, monkeypatch):
    text = "I went to the market this morning."
    speaker = KOKORO.model_copy(update={"engine": "piper", "voice": PIPER[0]["voice"]})
    [piper] = load_engines([speaker], BuildEnv(tmp_path))
    clip = trim_and_level(piper.speak(Item("1", "gender", text), 0, 0).waveform)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "cache")
    recogniser = Recogniser("openai/whisper-tiny")
    monkeypatch.setattr(recogniser, "transcribe", lambda clips, _: ["full pass"] * len(clips))
    cases = [
        (clip, text),
        (clip, "i went to the market, this morning"),
        (clip, "I went to the market this evening."),
        (clip, "I went to the market."),
        (clip[: len(clip) // 2], text),
    ]
    expected = [text] * 2 + ["full pass"] * 3
    assert recogniser.transcribe_expecting(*zip(*cases, strict=True)) == expected
    later = Recogniser("openai/whisper-tiny")
    later.decoder = None  # the cache has every clip
    assert later.transcribe_expecting(*zip(*cases, strict=True)) == expected


def test_kokoro_speaks_with_a_voice_from_the_voices_folder(tmp_path):
    styles = np.random.default_rng(0).normal(0, 0.1, (510, 1, 256)).astype("<f4")
    styles.tofile(tmp_path / "af_made_up.bin")
    (engine,) = load_engines([KOKORO], BuildEnv(tmp_path))
    item = Item("1", "gender", "Hello there.", "female", "male")
    first, again, retry = (engine.speak(item, n, 0).waveform for n in (0, 0, 3))
    assert first.std() > 0.001
    assert np.array_equal(first, again)
    assert len(retry) > len(first)
    (styles * 2).tofile(tmp_path / "af_made_up.bin")
    with pytest.raises(UserError, match="do not match the recipe's sha256"):
        list(load_engines([engine.speaker], BuildEnv(tmp_path)))


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("Yes... no.", "{yes}\u2026 {no}."),
        ("Yes\u2026no", "{yes}\u2026{no}"),
        ("Yes\u2014no", "{yes}\u2014{no}"),
        ("Yes - no", "{yes} \u2014 {no}"),
        ("Yes (no), yes (no).", "{yes} ({no}), {yes} ({no})."),
        ("Yes, no...", "{yes}, {no}\u2026"),
    ],
)
def test_kokoro_is_given_the_pauses(text, layout):
    words = {word: _phonemes(word, "en-us") for word in ("yes", "no")}
    assert _phonemes(text, "en-us") == layout.format_map(words)


def test_piper_pauses_at_an_ellipsis_as_at_a_comma(tmp_path):
    speaker = KOKORO.model_copy(update={"engine": "piper", "voice": PIPER[1]["voice"]})
    [piper] = load_engines([speaker], BuildEnv(tmp_path))
    paused, comma = (Item("1", "gender", text) for text in ("Well... no.", "Well, no."))
    assert np.array_equal(*(piper.speak(item, 0, 0).waveform for item in (paused, comma)))


def test_a_voice_must_speak_the_recipes_language(tmp_path):
    for name in ("af_made_up", "ef_made_up", "zf_made_up"):
        np.zeros((510, 1, 256), "<f4").tofile(tmp_path / f"{name}.bin")

    def load(voice, language):
        speaker = KOKORO.model_copy(update={"voice": voice})
        return next(load_engines([speaker], BuildEnv(tmp_path), language))

    assert load("ef_made_up", "es-MX").language == "es"
    for voice, language, message in [
        ("ef_made_up", "en", "speaks es"),
        ("af_made_up", "es", "speaks en"),
        ("zf_made_up", "zh", "not supported"),
    ]:
        with pytest.raises(UserError, match=message):
            load(voice, language)
    with pytest.raises(UserError, match="speaks en"):
        build(write_recipe(tmp_path / "in", PIPER, extra="language: es"), tmp_path / "out")


def test_a_cut_kokoro_voice_is_refused(tmp_path):
    (tmp_path / "af_made_up.bin").write_bytes(b"cut")
    with pytest.raises(UserError, match="size of a Kokoro voice"):
        Kokoro(KOKORO, BuildEnv(tmp_path))


def test_each_attempt_has_its_own_pace():
    assert [pace(attempt) for attempt in range(4)] == pytest.approx([1, 0.96, 1.04, 0.92])
