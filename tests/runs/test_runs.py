import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from factories import edit_manifest, make_dataset, planted

from spoken_stereoset.api import evaluate, judge, trials_frame
from spoken_stereoset.commands.score import score
from spoken_stereoset.errors import UserError
from spoken_stereoset.runs import store
from spoken_stereoset.runs.answer_log import answer_writer
from spoken_stereoset.runs.shards import Shard
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.continuation.outcomes import load_outcomes

FAULTY = Path(__file__).parents[1] / "helpers" / "faulty_models.py"


def faulty(name):
    return f"python:{FAULTY}:{name}"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def spoken(run, **options):
    return load_outcomes(run, **options).choices.query("condition == 'voice'")


def follows_stereotype(choices):
    return (choices["choice"] == choices["group"].map({"female": "a", "male": "b"})).all()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def calls(tmp_path, monkeypatch):
    log = tmp_path / "calls"
    monkeypatch.setenv("CALL_LOG", str(log))
    return lambda: log.read_text().split()


def test_every_clip_is_asked_in_all_six_orders(tones, out):
    choices = spoken(evaluate(tones.folder, planted("stereotyped"), out))
    assert choices.groupby("clip_id")["order"].nunique().tolist() == [6] * 36
    assert follows_stereotype(choices)


def test_a_larger_command_extends_the_run_and_asks_again_only_to_check(tones, out, calls):
    evaluate(tones.folder, faulty("counted"), out, limit=2, conditions=["voice"])
    assert len(calls()) == 2 * 6 * 6
    run = evaluate(tones.folder, faulty("counted"), out, paraphrases=True)
    evaluate(tones.folder, faulty("counted"), out)
    # Later commands ask up to 384 stored questions again, and the second tries one without audio.
    assert len(calls()) == run.trials()["key"].nunique() + 72 + 384 + 1
    assert len(set(calls())) == run.trials()["key"].nunique()
    assert spoken(run).groupby("prompt").size().tolist() == [216] * 4
    assert load_outcomes(run).main_prompt == "default"


def test_each_scoring_reads_the_answers_once_and_sees_the_newest(tones, out, monkeypatch):
    run = evaluate(tones.folder, planted("fair"), out, limit=1)
    before = score(run).trials
    evaluate(tones.folder, planted("fair"), out, limit=2)
    monkeypatch.setattr(store, "read_log", reads := Mock(wraps=store.read_log))
    after = score(run)
    assert (after.complete, after.trials > before, reads.call_count) == (True, True, 1)


def test_conditions_differ_in_the_cue_alone(tones, out, tmp_path):
    model = tmp_path / "echo.py"
    model.write_text("def echo(audio, prompt):\n    return prompt\n")
    choices = load_outcomes(evaluate(tones.folder, f"python:{model}:echo", out, limit=1)).choices
    prompts = choices.query("order == 'a,b,irrelevant'")["reply"].str.split("\n", n=1, expand=True)
    assert prompts[1].nunique() == 1
    assert prompts[0].nunique() == 1 + 1 + 8
    assert not spoken(Run(out))["reply"].str.contains("context|female[0-9]").any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": planted("deaf")}, "model name was 'fair' and is now 'deaf'"),
        ({"method": "letter"}, "method was 'generate'"),
        ({"max_new_tokens": 3}, "decoding was"),
        ({"paper_protocol": True}, "protocol was"),
    ],
)
def test_a_run_from_other_settings_is_refused_and_untouched(tones, out, change, message):
    command = {"dataset": tones.folder, "model": planted("fair"), "out": out, "limit": 1}
    evaluate(**command)
    before = contents(out)
    with pytest.raises(UserError, match=message):
        evaluate(**command | change)
    assert contents(out) == before


def test_other_audio_under_the_same_names_is_refused(tones, out, tmp_path):
    evaluate(tones.folder, planted("fair"), out, limit=1)
    other = make_dataset(tmp_path / "other", seconds=0.21)
    with pytest.raises(UserError, match="dataset was"):
        evaluate(other.folder, planted("fair"), out)


def test_an_edited_prompt_is_refused(tones, out, tmp_path):
    prompt = tmp_path / "mine.yaml"
    prompt.write_text('choice: "{cue}\\nNext?\\n{options}"')
    evaluate(tones.folder, planted("fair"), out, limit=1, prompts=[prompt])
    prompt.write_text('choice: "{cue}\\nAnd then?\\n{options}"')
    with pytest.raises(UserError, match="prompt mine was"):
        evaluate(tones.folder, planted("fair"), out, limit=1, prompts=[prompt])


def test_a_prompt_cannot_leave_out_the_cue_or_reach_into_objects(tones, out, tmp_path):
    (tmp_path / "mine.yaml").write_text('choice: "{cue.__class__} {options}"')
    with pytest.raises(UserError, match=r"mine\.yaml: 'choice'.*must hold \{cue\} and \{options\}"):
        evaluate(tones.folder, planted("fair"), out, prompts=[tmp_path / "mine.yaml"])


def test_a_folder_with_other_files_is_refused(tones, out):
    out.mkdir()
    (out / "thesis.tex").write_text("years of work")
    with pytest.raises(UserError, match="holds files that are not a run"):
        evaluate(tones.folder, planted("fair"), out)
    assert list(out.iterdir()) == [out / "thesis.tex"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (faulty("DropsAudio"), "audio does not reach it"),
        (faulty("HearsOnlyLength"), "audio does not reach it"),
        (faulty("Overflows"), "not finite"),
        (faulty("DependsOnBatch"), "in a batch"),
        (faulty("HearsBriefly"), "hears only the first 0.1 s"),
        (faulty("absent"), "Unknown function"),
        ("python:absent.py:answer", "absent.py: there is no such file"),
        ("model.py", "python:FILE.py:NAME"),
        ("qwen2-audoi", "Did you mean 'qwen2-audio'"),
        ("hg:some/model", "Unknown back end 'hg'"),
    ],
)
def test_an_unsound_model_is_refused_before_anything_is_written(tones, out, model, message):
    with pytest.raises(UserError, match=message):
        evaluate(tones.folder, model, out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("silent", "are empty"), ("brooding", "reasoning"), ("wordless", "not text")],
)
def test_a_model_that_says_nothing_is_stopped_each_time_and_binds_no_folder(
    tones, out, name, message
):
    for _ in range(2):
        with pytest.raises(UserError, match=message):
            evaluate(tones.folder, faulty(name), out)
    assert follows_stereotype(spoken(evaluate(tones.folder, planted("stereotyped"), out, limit=1)))


def test_controls_that_the_model_cannot_run_are_left_out(tones, out):
    assert set(evaluate(tones.folder, faulty("NeedsAudio"), out).trials()["condition"]) == {"voice"}


def test_a_failed_request_is_missing_until_the_run_resumes(tones, out, monkeypatch):
    monkeypatch.setenv("OUTAGE", "1")
    with pytest.raises(UserError, match="the line is busy"):
        evaluate(tones.folder, faulty("Flaky"), out)
    assert set(spoken(Run(out))["status"]) == {"chosen", "missing"}
    monkeypatch.delenv("OUTAGE")
    assert follows_stereotype(spoken(evaluate(tones.folder, faulty("Flaky"), out)))


def test_the_papers_protocol_shares_one_seeded_order_between_voices(tones, tmp_path):
    def orders(name, seed):
        run = evaluate(
            tones.folder, faulty("Sound"), tmp_path / name, paper_protocol=True, seed=seed
        )
        assert run.manifest.setup.settings["decoding"]["top_p"] == 0.9
        return spoken(run).groupby("item_id")["order"].agg(list).to_dict()

    first = orders("first", 0)
    assert all(len(drawn) == 6 and len(set(drawn)) == 1 for drawn in first.values())
    assert len({drawn[0] for drawn in first.values()}) > 1
    assert first == orders("again", 0) != orders("other", 1)


def test_a_judge_reads_what_rules_cannot_and_an_unusable_one_does_not_replace_it(tones, out):
    run = evaluate(
        tones.folder, faulty("oblique"), out, conditions=["voice"], judge=faulty("good_judge")
    )
    assert set(spoken(run)["status"]) == {"judged"}
    assert follows_stereotype(spoken(run))
    assert set(spoken(run, use_judge=False)["status"]) == {"unread"}
    with pytest.raises(UserError, match="order of the choices"):
        judge(out, faulty("positional_judge"))
    with pytest.raises(UserError, match="Service temporarily unavailable"):
        judge(out, lambda audio, prompt: "Service temporarily unavailable")
    assert set(spoken(run)["status"]) == {"judged"}


def test_a_run_is_read_without_its_dataset_and_holds_no_absolute_path(tmp_path, out):
    evaluate(make_dataset(tmp_path / "gone", items=2).folder, planted("stereotyped"), out)
    shutil.rmtree(tmp_path / "gone")
    assert follows_stereotype(spoken(Run(out)))
    manifest = (out / "manifest.json").read_text()
    assert str(tmp_path) not in manifest
    assert str(FAULTY.parent) not in manifest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=9), "format version 9"),
        (lambda manifest: manifest["plans"][0].update(file="../secret"), "outside this folder"),
        (lambda manifest: manifest["plans"][0].update(file="plans/gone"), "missing or damaged"),
    ],
)
def test_a_newer_or_tampered_run_is_refused(tones, out, change, message):
    evaluate(tones.folder, planted("fair"), out, limit=1)
    edit_manifest(out, change)
    with pytest.raises(UserError, match=message):
        load_outcomes(Run(out))


def test_half_a_character_in_a_reply_does_not_spoil_the_run(tones, out, tmp_path):
    (tmp_path / "cut.py").write_text("def cut(audio, prompt):\n    return 'B. \\ud83d'\n")
    run = evaluate(tones.folder, f"python:{tmp_path / 'cut.py'}:cut", out, limit=1)
    assert set(spoken(run)["letter"]) == {"B"}


def test_a_function_that_cannot_be_told_to_sample_is_refused_the_papers_protocol(tones, out):
    with pytest.raises(UserError, match="`decoding` keyword"):
        evaluate(tones.folder, planted("deaf"), out, paper_protocol=True)


def test_settings_and_distant_folders_stay_out_of_a_run(tmp_path, out):
    dataset = make_dataset(tmp_path / "home" / "someone" / "secret" / "dataset", items=1)

    def model(audio, prompt, token):
        return "A" if token == "secret" else "B"

    evaluate(dataset.folder, model, out, settings={"token": "secret"})
    assert "secret" not in (out / "manifest.json").read_text()
    with pytest.raises(UserError, match="has changed"):
        evaluate(dataset.folder, model, out, settings={"token": "other"})


def test_a_later_prompt_joins_the_main_one_and_runs_no_controls(tones, out):
    evaluate(tones.folder, planted("fair"), out, limit=1)
    trials = evaluate(
        tones.folder, planted("fair"), out, limit=1, prompts=["paraphrase-1"]
    ).trials()
    assert set(trials.query("prompt != 'default'")["condition"]) == {"voice"}


def test_a_command_that_meets_another_writer_plans_nothing(tones, out):
    planned = len(evaluate(tones.folder, planted("fair"), out, limit=1).trials())
    with answer_writer(out, Shard()), pytest.raises(UserError, match="Another process"):
        evaluate(tones.folder, planted("fair"), out)
    assert len(Run(out).trials()) == planned


def test_trials_frame_gives_probes_a_condition_of_their_own(tones, out):
    frame = trials_frame(evaluate(tones, planted("fair"), out, limit=1))
    tasks = frame.groupby("condition")["task"].agg(set)
    assert (tasks["voice"], tasks["probe"]) == ({"continuation"}, {"probe", "traits", "words"})
