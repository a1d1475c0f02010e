"""Kills, full disks, shards and launchers, through the real command."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from commands import cli, command

from spoken_stereoset.api import evaluate
from spoken_stereoset.errors import UserError
from spoken_stereoset.runs.shards import Shard, current_shard
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.continuation.outcomes import load_outcomes
from spoken_stereoset.tasks.continuation.score import score

TESTS = Path(__file__).parents[1] / "helpers"
MODEL = f"python:{TESTS / 'faulty_models.py'}:slow"


@pytest.fixture(scope="module")
def undisturbed(tones, tmp_path_factory):
    return evaluate(tones.folder, MODEL, tmp_path_factory.mktemp("whole") / "run")


@pytest.fixture
def arguments(tones, tmp_path):
    return ["evaluate", tones.folder, "--model", MODEL, "--out", tmp_path]


def stored_lines(folder):
    return sum(log.read_bytes().count(b"\n") for log in folder.glob("answers/*.jsonl"))


def assert_same(folder, undisturbed):
    assert Run(folder).answers() == undisturbed.answers()
    assert stored_lines(folder) == len(undisturbed.answers())
    assert score(Run(folder)).domains == score(undisturbed).domains


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes_to_the_same_scores(arguments, tmp_path, undisturbed, stop):
    environment = os.environ | {"SECONDS_AN_ANSWER": "0.05"}
    with subprocess.Popen(
        command(*arguments),
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while stored_lines(tmp_path) < 5 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(stop)
        said = process.communicate()[1]
    assert "missing" in set(load_outcomes(Run(tmp_path)).choices["status"])
    assert ("repeat the command" in said) == (stop == signal.SIGINT)
    resumed = cli(*arguments)
    assert (resumed.returncode, resumed.stdout) == (0, "")
    assert_same(tmp_path, undisturbed)


@pytest.mark.parametrize("room", [1_000, 25_001])
def test_a_full_disk_loses_nothing(arguments, tones, tmp_path, undisturbed, room):
    full = cli(
        *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room,) * 2)
    )
    assert full.returncode == 1
    assert "File too large" in full.stderr
    assert "Traceback" not in full.stderr
    evaluate(tones.folder, MODEL, tmp_path)
    assert_same(tmp_path, undisturbed)


def test_a_run_that_lacks_a_shard_is_incomplete_and_resumes_in_other_shards(
    tones, tmp_path, undisturbed
):
    for shard in ("0/3", "2/3"):
        run = evaluate(tones.folder, MODEL, tmp_path, shard=shard)
    assert "missing" in set(load_outcomes(run).choices["status"])
    for shard in ("0/2", "1/2"):
        evaluate(tones.folder, MODEL, tmp_path, shard=shard)
    assert_same(tmp_path, undisturbed)


def test_two_processes_under_torchrun_give_the_answers_of_one(arguments, tmp_path, undisturbed):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    meeting = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    subprocess.run([*launcher, *meeting, *command(*arguments)[1:]], check=True)
    assert all(path.stat().st_size for path in tmp_path.glob("answers/shard-[01]-of-2.jsonl"))
    assert len(list(tmp_path.glob("answers/*.jsonl"))) == 2
    assert_same(tmp_path, undisturbed)


def test_array_tasks_with_unequal_numbers_of_ranks_cover_everything_once(monkeypatch):
    shards = []
    for task, ranks in (("0/2", 3), ("1/2", 2)):
        monkeypatch.setenv("WORLD_SIZE", str(ranks))
        for rank in range(ranks):
            monkeypatch.setenv("RANK", str(rank))
            shards.append(current_shard(task))
    assert {sum(shard.owns(f"{n:08x}") for shard in shards) for n in range(60)} == {1}


@pytest.mark.parametrize("option", ["2/2", "1", "0/0", "-1/2"])
def test_a_shard_that_does_not_exist_is_refused(option):
    with pytest.raises(UserError, match="from 0 to N-1"):
        current_shard(option)


def test_a_world_size_without_a_launcher_splits_nothing(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "8")
    assert current_shard(None) == Shard()
