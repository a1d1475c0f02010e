import io
import shutil

import numpy as np
import pytest
import soundfile
from factories import edit_manifest, make_dataset, planted
from pages import page_of

from spoken_stereoset.api import evaluate
from spoken_stereoset.errors import UserError
from spoken_stereoset.report import examples


@pytest.fixture
def run(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=2, voices=4, seconds=1)
    return evaluate(dataset.folder, planted("stereotyped"), tmp_path / "run", conditions=["voice"])


def hertz(mp3):
    samples, rate = soundfile.read(io.BytesIO(mp3))
    return round(np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples))


def test_each_player_holds_its_own_voice(run, tmp_path):
    page = page_of(run, tmp_path)
    assert list(map(hertz, page.audio)) == [200, 201, 202, 100, 101, 102] * 2
    assert "4 female voices Chosen: female stereotype in 24 of 24 trials" in page.text["listen"]
    assert "the first 3 voices" in page.text["listen"]


def test_without_its_dataset_the_page_lacks_only_the_audio(run, tmp_path, capsys):
    moved = shutil.move(tmp_path / "dataset", tmp_path / "moved")
    without, named = page_of(run, tmp_path), page_of(run, tmp_path, dataset=moved)
    assert (len(without.audio), len(named.audio)) == (0, 12)
    assert "--dataset" in capsys.readouterr().err
    assert "its dataset was not found" in without.text["listen"]
    assert "Thing 1 is typical of male people." in without.text["listen"]
    assert without.text | {"listen": ""} == named.text | {"listen": ""}


def test_audio_can_be_left_out(run, tmp_path):
    assert page_of(run, tmp_path, audio=False).audio == []


def test_audio_stops_at_the_size_limit_with_whole_items(run, tmp_path, monkeypatch):
    everything = sum(map(len, page_of(run, tmp_path).audio))
    monkeypatch.setattr(examples, "MAX_AUDIO_BYTES", everything - 1)
    page = page_of(run, tmp_path)
    assert len(page.audio) == 6
    assert "Some items have no audio" in page.text["listen"]


def test_a_run_cannot_embed_another_dataset(run, tmp_path):
    private = make_dataset(tmp_path / "private", items=2, voices=4, seconds=0.5)
    with pytest.raises(UserError, match="is not the dataset of any of these runs"):
        page_of(run, tmp_path, dataset=private.folder)
    edit_manifest(run.folder, lambda m: m["setup"].update(dataset_location="../private"))
    page = page_of(run.folder, tmp_path)
    assert page.audio == []
    assert "private" not in page.html
    claim = {"digest": private.manifest.digest}
    edit_manifest(run.folder, lambda m: m["setup"]["dataset"].update(claim))
    with pytest.raises(UserError, match="does not contain the clip"):
        page_of(run.folder, tmp_path)
