"""What format version 1 stored opens in every release. Never make these fixtures anew."""

import io
import json
import shutil
from functools import wraps
from pathlib import Path

import numpy as np
import pytest
import soundfile
from factories import make_dataset, planted
from planted_models import fair, stereotyped
from stored_runs import restore_run, write_parquet

from spoken_stereoset import api
from spoken_stereoset.dataset.recordings import Recordings
from spoken_stereoset.files import file_digest

STORED = Path(__file__).parent / "version-1"
RAMPS = {
    "female": np.arange(160, dtype=np.int16) * 128,
    "male": np.arange(160, dtype=np.int16) * 64,
}


def flac(samples):
    soundfile.write(buffer := io.BytesIO(), samples, 16_000, format="FLAC")
    return buffer.getvalue()


@pytest.fixture
def run(tmp_path):
    return restore_run(STORED / "run", tmp_path / "run")


def test_a_stored_run_resumes_with_its_own_python_model_only(run, tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=2, voices=2)
    trials, answers = api.Run(run).trials(), api.Run(run).answers()
    [log] = run.glob("answers/*.jsonl")
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-20]))
    command = {"dataset": dataset, "out": run, "conditions": ["voice", "text", "probe"]}
    with pytest.raises(api.UserError, match="has changed"):
        api.evaluate(model=wraps(stereotyped)(lambda *asked, **_: fair(*asked)), **command)
    resumed = api.evaluate(model=planted("stereotyped"), **command)
    assert resumed.answers() == answers
    assert resumed.trials().equals(trials)
    assert len(resumed.manifest.plans) == 1


@pytest.mark.parametrize("shard", range(3))
def test_a_stored_run_keeps_its_shards(run, tmp_path, shard):
    """Version 1 gave an item's text questions to the shard of their first key."""
    items = api.Run(run).trials().query("condition == 'text'").groupby("item_id")["key"].agg(list)
    own = {key for keys in items if int(keys[0][:8], 16) % 3 == shard for key in keys}
    shutil.rmtree(run / "answers")
    dataset = make_dataset(tmp_path / "dataset", items=2, voices=2)
    resumed = api.evaluate(dataset, stereotyped, run, conditions=["text"], shard=f"{shard}/3")
    assert set(resumed.answers()) == own


def test_a_stored_run_is_scored_and_reported(run, tmp_path):
    scores = api.score(run)
    (contrast,) = scores.domains["gender"].contrasts
    assert (scores.complete, scores.trials) == (True, 2 * (4 * 6 + 6 + 4 * 2))
    assert (contrast.effect, contrast.probe.accuracy) == (100, 100)
    assert "+100.0 points" in api.report(run, tmp_path / "page.html").read_text()


def test_a_stored_dataset_opens_with_its_digest(tmp_path):
    """The fixture has the manifest and the rows. The audio is put back here."""
    stored = json.loads((STORED / "dataset.json").read_text())
    rows = [
        row | {"audio": {"bytes": flac(RAMPS[row["group"]]), "path": "clip.flac"}}
        for row in stored["rows"]
    ]
    (file,) = stored["manifest"]["files"]
    write_parquet(tmp_path / file["path"], rows)
    file["sha256"] = file_digest(tmp_path / file["path"])
    (tmp_path / "manifest.json").write_text(json.dumps(stored["manifest"]))
    dataset = api.Dataset(tmp_path)
    assert dataset.items[0].fields["continuation_b"] == "Thing 0 is typical of male people."
    assert [clip.group for clip in dataset.clips] == list(RAMPS)
    for clip in dataset.clips:
        assert np.array_equal(dataset.audio(clip) * 32_768, RAMPS[clip.group])


def test_a_table_of_recordings_keeps_the_digest_under_which_its_runs_resume(tmp_path):
    (tmp_path / "t.csv").write_text("file,transcript,speaker,gender\na.wav,Hello.,s1,female\n")
    soundfile.write(tmp_path / "a.wav", RAMPS["female"], 16_000)
    digest = "6bf0622efe6a9842e0245df8098ac0d4d47fb1ef62da24a74ba1bbdf7a865a9a"
    assert Recordings(tmp_path / "t.csv", digest).manifest.digest == digest
