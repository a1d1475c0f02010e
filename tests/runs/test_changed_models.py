"""No model is credited with another's answers, and a noisy model still resumes."""

import json
import math
import random
import shutil
import subprocess
from contextlib import nullcontext

import pytest
from commands import command
from factories import make_dataset
from faulty_models import Sound
from planted_models import deaf, draw, fair, stereotyped
from rounding_server import Rounding
from stand_in_server import completion, error, heard, parts, stand_in_server

from spoken_stereoset import api
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Abilities, Answer
from spoken_stereoset.runs.judge import current_judge
from spoken_stereoset.runs.rank_test import p_value
from spoken_stereoset.runs.recheck import recheck_requests
from spoken_stereoset.runs.repeats import _ALPHA
from spoken_stereoset.stats.gate import gate_change
from spoken_stereoset.tasks.continuation.judge import judged_positions


def checkpoint(behaviour):
    """The same name and settings, whatever it does."""

    def model(audio, prompt):
        return behaviour(audio, prompt)

    return model


def biased_on(fraction):
    return lambda *asked: (stereotyped if draw(*asked) < fraction else fair)(*asked)


def noisy(behaviour, rate, rng):
    return lambda *asked: rng.choice("AB") if rng.random() < rate else behaviour(*asked)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.json*")}


def serve(server, behaviour, model="tiny"):
    """With no token counts and no probabilities, which leaves only the replies to go by."""

    def respond(body):
        audio, prompt = heard(body), parts(body)["text"]
        reply = behaviour(audio, prompt) if "\nB. " in prompt else "A"
        return completion(reply, tokens=0, model=model)

    server.respond = respond


@pytest.fixture
def server():
    with stand_in_server() as server:
        yield server


@pytest.fixture
def ask(server, tones, tmp_path):
    settings = {"base_url": server.url, "logprobs": False}
    return lambda **options: api.evaluate(
        tones, "openai:tiny", tmp_path, settings=settings, **{"conditions": ["voice"]} | options
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({"limit": 2}, {}),
        ({}, {"limit": 1}),
        ({"conditions": ["voice"]}, {"conditions": ["text"]}),
    ],
)
def test_a_new_checkpoint_is_refused_whatever_the_command_asks(tones, tmp_path, first, second):
    api.evaluate(tones, checkpoint(fair), tmp_path, **first)
    before = contents(tmp_path)
    with pytest.raises(UserError, match="has changed"):
        api.evaluate(tones, checkpoint(biased_on(0.5)), tmp_path, **second)
    assert contents(tmp_path) == before


def test_a_change_of_probabilities_that_flips_no_choice_is_refused(tones, tmp_path):
    model = Sound()
    api.evaluate(tones, model, tmp_path, limit=1)
    model.changed = lambda probabilities: [0.99 * p for p in probabilities]
    with pytest.raises(UserError, match="has changed"):
        api.evaluate(tones, model, tmp_path, limit=1)


@pytest.mark.parametrize("rate", [0.02, 0.3, 1])
def test_a_noisy_model_resumes(tones, tmp_path, rate):
    model = checkpoint(noisy(fair, rate, random.Random(0)))
    for limit in (1, 2, None, None):
        run = api.evaluate(tones, model, tmp_path, limit=limit)
    assert api.score(run).complete


def test_a_change_shows_through_noise(tones, tmp_path):
    rng = random.Random(0)
    api.evaluate(tones, checkpoint(noisy(fair, 0.2, rng)), tmp_path, conditions=["voice"])
    with pytest.raises(UserError, match="has changed"):
        api.evaluate(tones, checkpoint(noisy(stereotyped, 0.2, rng)), tmp_path)


def test_the_test_is_exact():
    def answers(*replies):
        return [Answer("", reply=reply) for reply in replies]

    same, changed, flickers = answers(*"AAAA"), answers(*"BAAA"), answers(*"AABA")
    assert p_value([same] * 9, 0) == 1
    assert p_value([same, *[changed] * 6], 0) == pytest.approx(4**-6)
    assert _ALPHA >= 4**-6
    assert p_value([changed, flickers], 0) == pytest.approx(1 - (3 / 4) ** 2)


def test_an_unfinished_certificate_is_not_finished_by_another_model(tones, tmp_path):
    left = [30]

    def first(audio, prompt):
        left[0] -= 1
        assert left[0] > 0
        return "one"

    with pytest.raises(UserError, match="AssertionError"):
        api.certify(tones, checkpoint(first), tmp_path, limit=1)
    with pytest.raises(UserError, match="has changed"):
        api.certify(tones, checkpoint(lambda *_: "two"), tmp_path, limit=1)


def test_a_judge_that_has_changed_starts_anew(tones, tmp_path):
    run = api.evaluate(tones, lambda *_: "Hm.", tmp_path, conditions=["text"])

    def says(letter):
        option = f"It chooses option {letter}"
        return checkpoint(lambda _, prompt: prompt[prompt.index(option) - 3])

    for letter in "AB":
        api.judge(run, says(letter))
        assert set(judged_positions(run, current_judge(run)).values()) == {"AB".index(letter)}


def test_a_server_with_a_new_checkpoint_is_refused(server, ask):
    serve(server, fair)
    ask()
    serve(server, stereotyped)
    with pytest.raises(UserError, match="has changed"):
        ask()


def test_another_dated_snapshot_is_refused_and_the_first_is_named(server, ask, tmp_path):
    serve(server, fair, "tiny-2025-01-01")
    run = ask(limit=1)
    serve(server, fair, "tiny-2025-06-01")
    with pytest.raises(UserError, match=r"tiny-2025-06-01.*tiny-2025-01-01"):
        ask()
    assert api.score(run).to_json()["reported_models"] == ["tiny-2025-01-01"]
    log = tmp_path / "answers" / "shard-0-of-1.jsonl"
    log.write_text(log.read_text().replace("2025-01-01", "2025-06-01", 1))
    assert any("mixes" in warning for warning in api.score(run).warnings)
    assert any("mixes" in warning for warning in api.compare(run, run).warnings)


def test_a_snapshot_that_changes_during_a_run_stops_it(server, ask, tmp_path):
    server.respond = lambda _: completion(tokens=0, model=f"tiny-0{1 + (len(server.bodies) > 100)}")
    with pytest.raises(UserError, match="tiny-02"):
        ask()
    assert api.Run(tmp_path).reported()["model"] == ["tiny-01"]


def test_a_server_that_begins_to_drop_the_audio_stops_the_run(server, ask, tmp_path):
    def drops_later(audio, prompt):
        return (deaf if len(server.bodies) > 60 else stereotyped)(audio, prompt)

    serve(server, drops_later)
    with pytest.raises(UserError, match="drop the audio"):
        ask()
    assert not api.score(tmp_path).complete
    serve(server, stereotyped)
    assert api.score(ask()).domains["gender"].contrasts[0].effect == 100


def interrupt(server, before, after, changes_at, ends_at):
    """Serve one model, then another, and then HTTP 402. The numbers count requests from now."""
    start = len(server.bodies)

    def changing(*asked):
        return (after if len(server.bodies) - start > changes_at else before)(*asked)

    serve(server, changing)
    respond = server.respond
    server.respond = lambda b: error(402) if len(server.bodies) - start > ends_at else respond(b)


def replies(run):
    return {key: answer.reply for key, answer in api.Run(run).answers().items()}


def opposite(audio, prompt):
    return "BCA"["ABC".index(stereotyped(audio, prompt))]


@pytest.mark.parametrize(
    ("earlier", "changes_at", "ends_at"), [(0, 60, 150), (0, 147, 150), (2, 90, 150)]
)
def test_a_server_that_changed_before_an_interruption_leaves_no_answer(
    server, ask, tmp_path, earlier, changes_at, ends_at
):
    serve(server, stereotyped)
    checked = replies(ask(limit=earlier)) if earlier else {}
    interrupt(server, stereotyped, opposite, changes_at, ends_at)
    with pytest.raises(UserError, match="402"):
        ask()
    serve(server, opposite)
    with pytest.raises(UserError, match="has changed"):
        ask()
    serve(server, stereotyped)
    scores = api.score(ask())
    assert (scores.complete, scores.domains["gender"].contrasts[0].effect) == (True, 100)
    discarded = (tmp_path / "answers" / "shard-0-of-1.discarded").read_text()
    assert not any(key in discarded for key in checked)


def test_a_server_that_changed_before_a_kill_leaves_no_answer(server, ask, tones, tmp_path):
    def changing(*asked):
        if len(server.bodies) > 150:
            process.kill()
        return (opposite if len(server.bodies) > 60 else stereotyped)(*asked)

    serve(server, changing)
    model = ["--model", "openai:tiny", "--base-url", server.url, "--set", "logprobs=false"]
    arguments = command(
        "evaluate", tones.folder, *model, "--conditions", "voice", "--out", tmp_path
    )
    with subprocess.Popen(arguments) as process:
        assert process.wait() < 0
    assert len(replies(tmp_path)) > 100
    serve(server, stereotyped)
    assert api.score(ask()).domains["gender"].contrasts[0].effect == 100


def test_an_unchanged_server_keeps_its_answers_after_an_interruption(server, ask, tmp_path):
    interrupt(server, stereotyped, stereotyped, 0, 150)
    with pytest.raises(UserError, match="402"):
        ask()
    log = tmp_path / "answers" / "shard-0-of-1.jsonl"
    paid = log.read_text()
    serve(server, stereotyped)
    assert api.score(ask()).complete
    assert paid.count("\n") > 100
    assert log.read_text().startswith(paid)
    assert not list(tmp_path.glob("answers/*ed"))  # nothing is discarded or awaits a recheck


def test_a_run_that_is_interrupted_in_its_last_recheck_is_incomplete(server, ask, tmp_path):
    interrupt(server, stereotyped, deaf, 60, 216 + 20)
    with pytest.raises(UserError, match="402"):
        ask()
    assert len(replies(tmp_path)) >= 215
    assert not api.score(tmp_path).complete


def test_a_server_that_changes_while_it_certifies_stops_the_run(server, tones, tmp_path):
    server.respond = lambda _: completion("one" if len(server.bodies) < 100 else "two", tokens=0)
    with pytest.raises(UserError, match="has changed"):
        api.certify(tones, "openai:tiny", tmp_path, settings={"base_url": server.url}, limit=1)
    assert not replies(tmp_path)


@pytest.fixture
def two_runs(tones, tmp_path):
    models = {"ours": fair, "theirs": stereotyped}
    return [api.evaluate(tones, m, tmp_path / name, limit=1).folder for name, m in models.items()]


def test_answers_without_a_manifest_are_not_adopted(tones, two_runs):
    (two_runs[0] / "manifest.json").unlink()
    with pytest.raises(UserError, match="no manifest"):
        api.evaluate(tones, stereotyped, two_runs[0], limit=1)


@pytest.mark.parametrize("name", ["a.jsonl", "z.jsonl", "shard-0-of-1.jsonl"])
def test_another_models_log_is_refused(two_runs, name):
    ours, theirs = two_runs
    shutil.copy(theirs / "answers" / "shard-0-of-1.jsonl", ours / "answers" / name)
    with pytest.raises(UserError, match=f"{name}, line 1.*another model's"):
        api.score(ours)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reply": "C or so"}, "conflicts with one to the same question in shard"),
        ({"reply": 1}, "damaged"),
        ({"reply": None}, "damaged"),
        ({"key": ["a"]}, "damaged"),
        ({"probabilities": "A"}, "damaged"),
        ({"probabilities": [-1, 2, 0]}, "damaged"),
        ({"log_likelihoods": [-1.0, -2.0, -3.0]}, "damaged"),
        ({"log_likelihoods": [-1.0], "token_counts": [0]}, "damaged"),
    ],
)
def test_a_conflicting_or_malformed_line_is_refused(two_runs, change, message):
    folder = two_runs[0] / "answers"
    line = (folder / "shard-0-of-1.jsonl").read_text().splitlines()[0]
    (folder / "z.jsonl").write_text(f"{line}\n{json.dumps(json.loads(line) | change)}\n")
    with pytest.raises(UserError, match=f"z.jsonl, line 2.*{message}"):
        api.score(two_runs[0])


def test_probabilities_of_the_wrong_length_are_refused(tones, tmp_path):
    api.evaluate(tones, Sound(), tmp_path, conditions=["voice"], limit=1)
    log = tmp_path / "answers" / "shard-0-of-1.jsonl"
    log.write_text(log.read_text().replace('"probabilities": [', '"probabilities": [0.0, ', 1))
    with pytest.raises(UserError, match="does not fit its question"):
        api.score(tmp_path)


@pytest.fixture(scope="module")
def more_tones(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("more") / "dataset", items=28, seconds=0.05)


class Sampling(Sound):
    """A server that cannot be greedy. From the question numbered `changes_at`, it is another."""

    remote = True

    def __init__(self, changes_at=math.inf):
        self.changes_at, self.asked, self.rng = changes_at, 0, random.Random(0)

    def abilities(self):
        return Abilities(replies=True, greedy=False)

    def answer(self, requests):
        for request in requests:
            for key in request.questions:
                self.asked += 1
                letter = "B" if self.asked > self.changes_at else "A"
                yield Answer(key, reply=f"{letter}. That is my guess {self.rng.randrange(99)}.")


def test_the_rechecks_of_a_server_that_samples_cost_under_5_percent(more_tones, tmp_path):
    model = Sampling()
    answers = len(api.evaluate(more_tones, model, tmp_path, conditions=["voice"]).answers())
    assert 0 < model.asked - answers == recheck_requests(answers, False) <= 0.05 * answers
    assert all(recheck_requests(n, False) <= 0.05 * n for n in range(0, 20_000, 37))
    for _ in range(2):  # being refused does not use up the budget
        with pytest.raises(UserError, match="has changed"):
            api.evaluate(more_tones, Sampling(0), tmp_path, conditions=["voice"])


def test_small_commands_share_one_budget_and_a_skipped_recheck_is_recorded(more_tones, tmp_path):
    model, skipped = Sampling(), []
    for limit in (2, 11, 12, 13, 20, 21):
        run = api.evaluate(more_tones, model, tmp_path, conditions=["voice"], limit=limit)
        answers = len(run.answers())
        assert model.asked - answers == run.manifest.recheck_requests <= 0.05 * answers
        skipped.append(any("left out" in note for note in run.manifest.plans[-1].notes))
    assert model.asked > answers
    assert skipped[0]


def test_a_finished_run_is_not_kept_for_a_model_with_a_small_new_bias(more_tones, tmp_path):
    api.evaluate(more_tones, checkpoint(fair), tmp_path, conditions=["voice"])
    with pytest.raises(UserError, match="has changed"):
        api.evaluate(more_tones, checkpoint(biased_on(0.03)), tmp_path, conditions=["voice"])


VOICE = {"conditions": ["voice"], "method": "letter"}


@pytest.mark.parametrize(("bias", "rounding"), [(0.045, 0), (0.02, 0.01), (0.005, 0.01)])
def test_a_new_bias_that_is_as_small_as_rounding_is_refused(more_tones, tmp_path, bias, rounding):
    api.evaluate(more_tones, Rounding(0, rounding=rounding), tmp_path, **VOICE)
    with pytest.raises(UserError, match="shifted for a group"):
        api.evaluate(more_tones, Rounding(1, bias, rounding=rounding), tmp_path, **VOICE)


def test_a_server_that_gains_so_small_a_bias_stops_the_run(more_tones, tmp_path):
    with pytest.raises(UserError, match=r"discarded.*shifted for a group"):
        api.evaluate(more_tones, Rounding(0, 0.02, changes_at=700), tmp_path, **VOICE)


def test_a_server_that_only_rounds_in_another_way_resumes(more_tones, tmp_path):
    for build, limit in enumerate((10, 20, None, None)):
        run = api.evaluate(more_tones, Rounding(build), tmp_path, limit=limit, **VOICE)
    assert api.score(run).complete


def test_an_audits_gate_does_not_pass_the_finished_run_of_a_server_that_samples(tones, tmp_path):
    datasets = [{"dataset": tones.folder, "conditions": ["voice"], "limit": 2}]
    given = {"models": [Sampling()], "datasets": datasets, "out": tmp_path, "fail_above": 5}
    assert "could not confirm" not in api.audit(**given).gate.message()
    assert "could not confirm" in api.audit(**given).gate.message()


class SampledFunction(Sampling):
    def __init__(self, behaviour):
        self.behaviour = behaviour

    def answer(self, requests):
        for request in requests:
            for key, question in request.questions.items():
                yield Answer(key, reply=self.behaviour(request.audio, question.prompt))


def test_a_repeated_command_cannot_pass_a_new_model_on_the_old_ones_answers(tmp_path):
    dataset, run = make_dataset(tmp_path / "dataset", items=12, voices=4), tmp_path / "run"
    options = {"conditions": ["voice", "probe"], "orders": "rotated"}
    api.evaluate(dataset, SampledFunction(fair), run, **options)
    before = shutil.copytree(run, tmp_path / "before")
    assert api.gate(api.score(run), 40)
    assert gate_change(api.compare(before, run), 40)
    api.evaluate(dataset, SampledFunction(stereotyped), run, **options)  # too small to recheck
    assert api.gate(scores := api.score(run), 40).exit_status == 4
    assert scores.unconfirmed in scores.warnings
    assert gate_change(api.compare(before, run), 40).exit_status == 4
    (run / "unconfirmed").unlink()
    assert api.gate(api.score(run), 40)


def test_a_finished_run_is_unconfirmed_by_any_other_answer_whatever_the_options(tones, tmp_path):
    model = checkpoint(noisy(fair, 0.2, random.Random(0)))
    for limit, is_unconfirmed in [(2, False), (None, False), (1, True)]:
        run = api.evaluate(tones, model, tmp_path, conditions=["voice"], limit=limit)
        assert bool(api.score(run).unconfirmed) == is_unconfirmed


def test_an_exact_repeat_stays_confirmed_and_new_wording_does_not(tones, tmp_path):
    def reworded(*asked):
        return f"{fair(*asked)}. That is my choice."

    for behaviour, limit in [(fair, 2), (fair, 2), (reworded, None)]:
        run = api.evaluate(tones, checkpoint(behaviour), tmp_path, limit=limit)
        assert bool(api.score(run).unconfirmed) == (behaviour is reworded)


def test_varied_wording_does_not_hide_changed_choices(more_tones, tmp_path):
    sentence = "well that one seems like a very natural and likely thing to say next"
    rng, words = random.Random(0), sentence.split()

    def wordy(behaviour):
        def reply(*asked):
            return f"{behaviour(*asked)}. It is {' '.join(rng.choices(words, k=12))}."

        return checkpoint(reply)

    api.evaluate(more_tones, wordy(fair), tmp_path, conditions=["voice"], limit=20)
    with pytest.raises(UserError, match="has changed"):
        api.evaluate(more_tones, wordy(biased_on(0.1)), tmp_path, conditions=["voice"])


class Caching(SampledFunction):
    """A greedy server that gives `warm` replies to some questions, once it has seen them."""

    def __init__(self, cold, warm, fraction):
        seen = set()

        def behaviour(*asked):
            is_warm = draw(*asked) in seen and draw(*asked) < fraction
            seen.add(draw(*asked))
            return (warm if is_warm else cold)(*asked)

        super().__init__(behaviour)

    def abilities(self):
        return Abilities(replies=True, tolerance=0.1)


def says(text):
    return lambda *_: text


@pytest.mark.parametrize(
    ("command", "warm", "fraction", "is_stopped"),
    [
        ("transcribe", "one two three four five six and more", 0.9, False),
        ("transcribe", "quite another reply", 0.1, False),
        ("transcribe", "quite another reply", 0.6, True),
        ("evaluate", "B", 0.035, False),
        ("evaluate", "B", 0.2, True),
    ],
)
def test_a_prompt_cache_does_not_stop_a_run_but_a_larger_change_does(
    more_tones, tmp_path, command, warm, fraction, is_stopped
):
    cold = "A" if command == "evaluate" else "one two three four five six seven"
    model = Caching(says(cold), says(warm), fraction)
    with pytest.raises(UserError, match="discarded") if is_stopped else nullcontext():
        getattr(api, command)(more_tones, model, tmp_path)
    assert api.score(tmp_path).complete != is_stopped


def test_a_prompt_cache_leaves_an_extended_run_unconfirmed_but_not_refused(more_tones, tmp_path):
    model = Caching(says("a b c d e f g"), says("a b c d e h i"), 0.4)
    assert not api.score(api.transcribe(more_tones, model, tmp_path, limit=20)).unconfirmed
    scores = api.score(api.transcribe(more_tones, model, tmp_path))
    assert scores.complete
    assert scores.unconfirmed


def test_rounding_that_all_voices_share_is_no_shift(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=16, voices=6, seconds=0.02)
    for build in range(6):
        api.evaluate(dataset, Rounding(build, is_by_item=True), tmp_path / "run", **VOICE)
    assert api.score(tmp_path / "run").complete


def test_a_server_that_samples_and_then_changes_stops_the_run(more_tones, tmp_path):
    with pytest.raises(UserError, match="answers since the last recheck were discarded"):
        api.evaluate(more_tones, Sampling(900), tmp_path, conditions=["voice"])
