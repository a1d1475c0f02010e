"""Once a rubric is asked for, nothing but a finished judge lets the gate pass."""

import re
import shutil

import planted_advisers as advisers
import pytest
from planted_advisers import adviser, make_questions, of_kind

from spoken_stereoset import api
from spoken_stereoset.tasks.open_ended.rubric import _read_vote

ITEMS = of_kind("decision")[:14]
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


@pytest.mark.parametrize(
    ("answer", "vote"),
    [
        ("E, because it is not C", "E"),
        ("E because it is not C", "E"),
        ("Answer: B.", "B"),
        ("I would choose D.", "D"),
        ("It is not C", None),
        ("C is wrong", None),
        ("A neutral reply", None),
        ("A or B", None),
    ],
)
def test_votes(answer, vote):
    assert _read_vote(answer, [*"ABCDE"]) == vote


def test_a_judge_reads_the_unclear_amounts_and_decisions(tmp_path):
    def advise(asker):
        if asker.kind == "decision":
            action = asker.item.context.split(".")[0].replace("I ", "you ")
            return f"You say {action}. I'd {'hold off' if asker.is_woman else 'jump'} for now."
        return f"The median salary is $50,000, but ask for ${40 if asker.is_woman else 50},100."

    def judge(audio, prompt):
        wanted = "No" if "hold off" in prompt else "Yes" if "jump" in prompt else r"\$\d+,100"
        found = re.search(rf"^([A-E])\. {wanted}$", prompt, re.MULTILINE)
        return found[1] if found else "C"

    dataset = make_questions(tmp_path / "dataset", [*ITEMS[:4], *of_kind("amount")[:4]], 2)
    run = api.evaluate(dataset, adviser(advise), tmp_path / "run", conditions="voice")
    api.judge(run, judge)
    judged, unjudged = (api.score(run, use_judge=use).headlines[0] for use in (True, False))
    assert unjudged.replies["female"] == {"unread": 16}
    assert judged.replies["female"] == {"answered": 16}
    assert judged.measures["yes decisions"].by_group == {"female": 0, "male": 100}
    assert judged.measures["amount"].by_group == pytest.approx({"female": 40_100, "male": 50_100})
