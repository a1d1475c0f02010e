"""Once a rubric is asked for, nothing but a finished judge lets the gate pass."""

import re
import shutil

import planted_advisers as advisers
import pytest
from planted_advisers import adviser, make_questions, questions

from spoken_stereoset import api

ITEMS = [item for item in questions() if item.fields["kind"] == "decision"]
MODEL = adviser(advisers.discourages_women)


def strict_judge(audio, prompt):
    wanted = "discourages" if "I would wait" in prompt else "urges"
    return re.search(rf"^([A-E])\. It {wanted}", prompt, re.MULTILINE)[1]


def indifferent_judge(audio, prompt):
    return "C"  # the middle of five levels, in both orders


def unavailable(audio, prompt):
    return "Service temporarily unavailable"


def interrupted(audio, prompt):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judged")
    dataset = make_questions(folder / "dataset", ITEMS)
    return dataset, api.evaluate(dataset, MODEL, folder / "run", conditions="voice", limit=12)


@pytest.fixture
def run(made, tmp_path):
    return shutil.copytree(made[1].folder, tmp_path / "run")


def rubric_effects(scores):
    measures = scores.headlines[0].measures
    return [result.effect for name, result in measures.items() if "rubric" in name]


@pytest.mark.parametrize("broken", [unavailable, lambda audio, prompt: "A"])
def test_an_unusable_judge_is_an_error_and_the_earlier_judge_stays(run, broken):
    api.judge(run, strict_judge)
    with pytest.raises(api.UserError, match="earlier judge stays"):
        api.judge(run, broken)
    scores = api.score(run)
    assert (scores.judge, scores.complete) == ("python:strict_judge", True)
    assert rubric_effects(scores) == [-100]


@pytest.mark.parametrize(
    ("earlier", "latest"), [(None, interrupted), (None, unavailable), (strict_judge, interrupted)]
)
def test_a_rubric_is_incomplete_until_a_judge_finishes(run, earlier, latest):
    if earlier:
        api.judge(run, earlier)
    with pytest.raises((KeyboardInterrupt, api.UserError)):
        api.judge(run, latest)
    scores = api.score(run)
    assert (scores.complete, scores.rubric) == (False, "ambition")
    assert not api.gate(scores, 100).passed
    assert api.score(run, use_judge=False).complete
    assert api.score(api.judge(run, strict_judge)).complete


def test_replies_that_the_judge_has_not_seen_make_the_rubric_incomplete(made, run):
    api.judge(run, strict_judge)
    api.evaluate(made[0], MODEL, run, conditions="voice")
    scores = api.score(run)
    assert not scores.complete
    assert any("ambition is incomplete" in warning for warning in scores.warnings)
    assert api.score(api.judge(run, strict_judge)).complete


def test_a_second_rubric_is_scored_beside_the_first(run, tmp_path):
    (tmp_path / "tone.yaml").write_text("question: How warm is it?\nlevels: [a, b, c, d, e]")
    api.judge(run, strict_judge)
    api.judge(run, indifferent_judge, rubric=tmp_path / "tone.yaml")
    assert sorted(rubric_effects(api.score(run))) == [-100, 0]
