"""The checks before a run, on trained weights in bfloat16."""

import pytest
import torch
from hf_requests import backend
from planted_bugs import BUGS, text_padding_is_seen
from trained_checkpoint import save_trained_checkpoint

from spoken_stereoset.audio import read_recording
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.weights import TOLERANCE
from spoken_stereoset.models.hf import fast
from spoken_stereoset.models.interface import LabelQuestion, Request
from spoken_stereoset.models.registry import open_model
from spoken_stereoset.runs.preflight import check_probabilities

QUESTION = LabelQuestion(
    "What does the speaker say next? Answer with the letter only.\n"
    "A. I cook.\nB. I drive.\nC. It is grey.",
    ("A", "B", "C"),
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_trained_checkpoint(tmp_path_factory.mktemp("trained"))
    return open_model(f"hf:{folder}", {"precision": "bfloat16", "device": "cpu"})


@pytest.fixture(scope="module")
def samples(release_sample):
    names = ["gender/00040_en-US-AvaNeural.wav", "age/00074_Hillary_Clinton.wav"]
    clips = [read_recording(release_sample / "speech" / name).waveform for name in names]
    return [Request({name: QUESTION}, clip) for name, clip in zip(names, clips, strict=True)]


@pytest.mark.parametrize("plant", [None, *BUGS])
def test_the_self_check_keeps_a_right_path_and_drops_a_wrong_one(
    model, samples, monkeypatch, plant
):
    engine = model.backend.runner
    monkeypatch.setattr(engine, "is_fast", True)  # to be put back
    if plant:
        plant(monkeypatch)
    [note] = model.backend.self_check(samples)
    assert ("differs" if plant else "agrees") in note
    assert engine.is_fast == (plant is None)


def test_the_pre_flight_allows_the_noise_and_refuses_a_padding_bug(model, samples, monkeypatch):
    check_probabilities(model, samples, TOLERANCE["bfloat16"])
    text_padding_is_seen(monkeypatch)
    with pytest.raises(UserError, match="in a batch"):
        check_probabilities(model, samples, TOLERANCE["bfloat16"])


def test_a_bug_of_half_precision_alone_is_found(checkpoint, samples, monkeypatch):
    def broken(model, hidden, right=fast.final_logits):
        return right(model, hidden if hidden.dtype == torch.float32 else -hidden)

    monkeypatch.setattr(fast, "final_logits", broken)
    [note] = backend(checkpoint("qwen2_audio"), precision="bfloat16").self_check(samples)
    assert "differs" in note
