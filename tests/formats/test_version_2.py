"""What format version 2 stored opens in every release. Never make this fixture anew.

The run was extended from one item to two, its token limit was raised from 16 to 64, and it has a
judge.
"""

from pathlib import Path

import pytest
from factories import make_dataset
from stored_models import Wordy, literal_judge
from stored_runs import restore_run

from spoken_stereoset import api


@pytest.fixture
def run(tmp_path):
    return restore_run(Path(__file__).parent / "version-2" / "run", tmp_path / "run")


def effect(run, **options):
    return api.score(run, **options).domains["gender"].contrasts[0].effect


def test_a_stored_run_is_scored_with_its_judge_and_its_raised_limit(run, tmp_path):
    assert api.Run(run).manifest.format_version == 2
    assert api.score(run).complete
    assert (effect(run), effect(run, use_judge=False)) == (100, pytest.approx(100 * 23 / 24))
    trials = api.trials_frame(run)
    assert trials["status"].value_counts().to_dict() == {"chosen": 55, "judged": 5}
    assert set(trials["finish"]) == {"stop"}
    assert api.report(run, tmp_path / "page.html").is_file()


def test_a_stored_run_and_its_judge_resume_as_version_3(run, tmp_path):
    trials, answers = api.Run(run).trials(), api.Run(run).answers()
    for log in run.rglob("answers/*.jsonl"):
        log.write_text("".join(log.read_text().splitlines(keepends=True)[:-10]))
    dataset = make_dataset(tmp_path / "dataset", items=2, voices=2)
    resumed = api.evaluate(dataset, Wordy(), run, conditions=["voice", "text"])
    assert resumed.answers() == answers
    assert resumed.trials().equals(trials)
    assert (resumed.manifest.format_version, len(resumed.manifest.plans)) == (3, 2)
    assert effect(api.judge(run, literal_judge)) == 100
    assert len(list(run.glob("judges/*/manifest.json"))) == 1
