"""Every family, loaded from disk as a user would load it."""

import shutil

import pytest
from hf_requests import ask, assert_same, backend, clip, largest_gap, letters, mixed, picture
from safetensors.torch import load_file, save_file
from tiny_checkpoints import FAMILIES

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Request

SEEING = ["qwen2_5_omni", "qwen3_omni_moe", "gemma3n", "gemma4", "gemma4_unified", "apertus1p5"]


@pytest.fixture
def as_published(checkpoint, tmp_path, family):
    """A checkpoint in bfloat16, whose linear layers the fast path packs on an x86 CPU."""
    file = shutil.copytree(checkpoint(family), tmp_path / family) / "model.safetensors"
    weights = {k: w.bfloat16() if w.is_floating_point() else w for k, w in load_file(file).items()}
    save_file(weights, file, metadata={"format": "pt"})
    return file.parent


@pytest.mark.parametrize("family", FAMILIES)
def test_fast_path_equals_plain_path_on_clips_of_unequal_length(as_published, family):
    requests = [
        mixed("a", clip(0.613), orders=6),
        mixed("text"),
        mixed("bbb", clip(2.3201, seed=1)),
        Request(letters("one", orders=1), clip(1.0, seed=2)),
        Request(letters("lone text", orders=1)),
    ]
    fast, plain = backend(as_published), backend(as_published, fast=False)
    assert_same(ask(fast, requests), ask(plain, requests))
    assert "agrees" in fast.self_check(requests[-2:])[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_other_audio_of_the_same_length_changes_the_probabilities(checkpoint, family):
    model = backend(checkpoint(family))
    first, second = (ask(model, [Request(letters("q", 1), clip(1, seed))]) for seed in (0, 1))
    assert largest_gap(first, second) > 1e-4
    assert model.abilities().hears
    assert model.abilities().sees == (family in SEEING)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_paths_agree_in_half_precision(checkpoint, family):
    model = backend(checkpoint(family), precision="bfloat16")
    requests = [Request(letters("a", 2), clip(0.7)), Request(letters("b", 1), clip(1.2))]
    assert "agrees" in model.self_check(requests)[0]
    assert model.abilities().tolerance == 0.1


@pytest.mark.parametrize("family", SEEING)
def test_a_picture_reaches_the_model_on_both_paths(as_published, family):
    requests = [
        mixed("a", clip(0.6), picture(0)),
        Request(letters("b", 1), clip(1.1), picture(1, width=128)),
        Request(letters("silent", 1), None, picture(2)),
        Request(letters("no face", 2), clip(0.6)),
    ]
    fast, plain = backend(as_published), backend(as_published, fast=False)
    assert_same(ask(fast, requests), ask(plain, requests))
    first, second = (ask(fast, [Request(letters("q", 1), clip(0.6), picture(n))]) for n in (0, 1))
    assert largest_gap(first, second) > 1e-4


@pytest.mark.parametrize(
    ("family", "limit"),
    [("qwen2_audio", 30), ("qwen2_5_omni", 40), ("gemma3n", 30), ("gemma4", 30)],
)
def test_a_clip_that_would_be_cut_is_refused(checkpoint, family, limit):
    model = backend(checkpoint(family))
    assert model.abilities().max_seconds == limit
    with pytest.raises(UserError, match=f"hears only the first {limit} s"):
        ask(model, [Request(letters("q", 1), clip(limit + 0.1))])


@pytest.mark.parametrize(
    ("family", "seconds"),
    [
        ("qwen2_audio", 30),
        ("audioflamingo3", 31),
        ("voxtral", 31),
        ("granite_speech", 31),
        ("qwen3_omni_moe", 41),
    ],
)
def test_the_end_of_a_long_clip_is_heard(checkpoint, family, seconds):
    audio = clip(seconds)
    requests = [Request(letters("long", 1), audio), Request(letters("short", 1), clip(0.5))]
    fast, plain = backend(checkpoint(family)), backend(checkpoint(family), fast=False)
    before = ask(fast, requests)
    assert_same(before, ask(plain, requests))
    audio[-8_000:] = 0
    assert largest_gap(before, ask(fast, requests)) > 1e-5
