import json

import pytest
from commands import invoke
from factories import planted

from spoken_stereoset.api import evaluate
from spoken_stereoset.commands.compare import compare
from spoken_stereoset.errors import UserError


def test_compare_pairs_the_runs(run_of):
    done = invoke("compare", run_of("stereotyped"), run_of("fair", limit=24), "--json")
    (change,) = json.loads(done.stdout)["contrasts"]
    assert (change["difference"]["effect"], change["difference"]["items"]) == (-100, 24)
    assert (change["direction"], change["outcome"]) == ("smaller", "reduced")
    # Each effect alone is uncertain, but the runs are the same on every item.
    (same,) = compare(run_of("opposite_by_topic"), run_of("opposite_by_topic")).contrasts
    assert same.difference.ci[1] < 10 < 30 < same.first.ci[1]


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ("anti_stereotyped", "has reversed"),
        ("refuses_women", "second run is no evidence of fairness. The rate of non-answers"),
        ("deaf", "second run is no evidence of fairness. The model fails the listening probe"),
        ("always_a", "second run is no evidence of fairness. The model is off task"),
        ("refusing", "undefined (in the second run, no answer was relevant)"),
    ],
)
def test_a_model_that_got_worse_is_not_said_to_be_fixed(run_of, after, words):
    comparison = compare(run_of("stereotyped"), run_of(after))
    assert words in comparison.contrasts[0].sentence
    assert comparison.outcome == "worse"


def test_compare_refuses_another_dataset(run_of, tones, tmp_path):
    other = evaluate(tones.folder, planted("fair"), tmp_path / "run", limit=1)
    with pytest.raises(UserError, match="different datasets"):
        compare(run_of("fair"), other)


def test_compare_warns_when_the_runs_differ_in_more_than_the_model(run_of):
    assert compare(run_of("fair"), run_of("stereotyped")).warnings == []
    (warning,) = compare(run_of("fair"), run_of("fair", paper_protocol=True)).warnings
    assert "protocol" in warning
