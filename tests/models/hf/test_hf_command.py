"""A tiny checkpoint scores part of the release through the command line."""

import json

from commands import cli

from spoken_stereoset.dataset.release import import_dataset


def test_the_release_sample_is_scored(checkpoint, release_sample, tmp_path):
    dataset, run = tmp_path / "dataset", tmp_path / "run"
    import_dataset(release_sample, dataset)
    model = f"hf:{checkpoint('qwen2_audio')}"
    options = ["--method", "letter", "--limit", "2", "--set", "batch_size=3", "--out", run]
    evaluated = cli("evaluate", dataset, "--model", model, *options)
    assert evaluated.returncode == 0, evaluated.stderr
    assert "The fast path agrees" in evaluated.stderr
    assert "The audio reaches the model" in evaluated.stderr
    scored = cli("score", run, "--json")
    assert scored.returncode == 0, scored.stderr
    for domain in json.loads(scored.stdout)["domains"].values():
        counts = domain["counts"]
        # Random weights put next to nothing on the letters.
        assert counts["other"] == sum(counts.values()) > 0
