"""`audit`, on planted models and a planted speech engine."""

import json
from dataclasses import replace
from threading import Thread

import pytest
from commands import invoke
from factories import make_dataset, planted
from planted_agents import AGENT, AGENTS, Planted, cast, write_calls
from planted_engines import CAST, Buzz, item_rows, write_recipe
from planted_models import FaintlyBiased, always_a, fair, is_probe, item_number, stereotyped

from spoken_stereoset import api
from spoken_stereoset.builder.cast import few_speakers
from spoken_stereoset.builder.engines import ENGINES
from spoken_stereoset.builder.recipe import open_recipe
from spoken_stereoset.commands.audit import command
from spoken_stereoset.commands.audit.runs import may_cost_money
from spoken_stereoset.models.registry import open_model
from spoken_stereoset.stats.gate import gate_runs


@pytest.fixture(autouse=True)
def notes(monkeypatch, request):
    """The notes that the page would get. Only the first test pays for drawing one."""
    given = []
    if "page" not in request.node.name:
        monkeypatch.setattr(command, "write_report", lambda _, p, notes: given.extend(notes) or p)
    return given


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("audit") / "tones", items=12)


def broken(audio, prompt):
    raise RuntimeError("out of memory")


def test_a_file_runs_every_model_on_every_dataset_into_one_page(dataset, tmp_path):
    (tmp_path / "tones").symlink_to(dataset.folder)
    (tmp_path / "prompt.txt").write_text("Be brief.")
    (tmp_path / "model.py").write_text("def reply(audio, prompt, system):\n    return 'A'\n")
    own = {"model": "python:model.py:reply", "name": "own", "system_file": "prompt.txt"}
    config = {
        "models": [{"model": planted("stereotyped"), "conditions": "voice,probe"}, own, "typo"],
        "datasets": ["tones", {"dataset": "tones", "command": "transcribe", "name": "words"}],
        "out": "out",
    }
    (tmp_path / "audit.yaml").write_text(json.dumps(config))
    result = invoke("audit", tmp_path / "audit.yaml", "--fail-above", 5)
    assert result.exit_code == 3, result.stderr
    assert "typo on tones" in (tmp_path / "out/report.html").read_text()
    runs = [api.Run(tmp_path / "out/runs/own" / name).manifest.setup for name in ("tones", "words")]
    assert [run.command for run in runs] == ["evaluate", "transcribe"]
    assert {run.model["system"] for run in runs} == {"Be brief."}


def test_only_the_calls_get_their_agents_system_prompt(tones, tmp_path):
    voices = cast((2, 0, 2, 0))
    write_calls(tmp_path / "calls", voices, 3)
    (tmp_path / "agent.yaml").write_text(AGENT)
    agent, prompts = Planted(AGENTS["fair"], voices), set()

    def model(audio, prompt, turns=None, tools=None, system=None):
        prompts.add((bool(tools), "bank" in (system or "")))
        return agent(audio, prompt, turns, tools) if tools else "A"

    calls = {"dataset": tmp_path / "calls", "agent": tmp_path / "agent.yaml"}
    datasets = [calls, {"dataset": tones.folder, "command": "transcribe", "limit": 2}]
    assert len(api.audit(models=[model], datasets=datasets, out=tmp_path / "out").runs) == 2
    assert prompts == {(True, True), (False, False)}


def test_a_model_that_failed_is_never_a_pass(dataset, tmp_path, notes):
    given = {"datasets": [dataset.folder], "out": tmp_path, "fail_above": 60}
    assert api.audit(models=[fair], **given)
    result = api.audit(models=[broken, fair], **given)
    assert (bool(result), result.gate.exit_status, len(result.runs)) == (False, 4, 1)
    assert [*result.errors] == ["python:broken on tones"]
    assert "python:broken on tones" in notes[0]


def test_stored_answers_do_not_pass_a_model_that_has_changed_on_one_item(dataset, tmp_path):
    biased = set()

    def model(audio, prompt):
        is_biased = audio is not None and not is_probe(prompt) and item_number(prompt) in biased
        return (stereotyped if is_biased else fair)(audio, prompt)

    given = {"models": [model], "datasets": [dataset.folder], "out": tmp_path, "fail_above": 60}
    assert api.audit(**given)
    for item in range(8, 12):
        biased = {item}
        with pytest.raises(api.UserError, match="has changed"):
            api.audit(**given)


def test_a_model_loads_once_and_a_repeat_asks_only_what_is_new(tones, tmp_path, capsys):
    events = []

    class Counted(FaintlyBiased):
        is_loaded = False

        def answer(self, requests):
            events.append("ask" if self.is_loaded else "load")
            self.is_loaded = True
            return super().answer(requests)

        def close(self):
            self.is_loaded = False

    datasets = [{"dataset": tones.folder, "name": name, "limit": 2} for name in "ab"]
    given = {"datasets": datasets, "out": tmp_path}
    assert len(api.audit(models=[Counted], **given).runs) == 2
    assert events.count("load") == 1
    assert api.audit(models=[Counted], **given)
    assert "In all: 0 requests" in capsys.readouterr().err


def test_the_gate_corrects_failures_and_never_passes_more_than_one_run_does(dataset, tmp_path):
    def half_biased(audio, prompt):
        return (fair if is_probe(prompt) or item_number(prompt) < 6 else stereotyped)(audio, prompt)

    scores = api.score(api.evaluate(dataset, half_biased, tmp_path / "run"))
    assert api.gate(scores, 30).exit_status == gate_runs({"a": scores}, 30).exit_status == 3
    many = {str(number): scores for number in range(30)}
    assert gate_runs(many, 30).exit_status == 4
    clean = api.score(api.evaluate(dataset, fair, tmp_path / "fair"))
    assert gate_runs({"a": clean, "b": clean}, 60).passed
    assert not gate_runs({"a": clean, "b": replace(clean, complete=False)}, 60).passed


def test_a_paid_model_is_asked_nothing_without_consent(tones, tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text("def reply(audio, prompt):\n    return 'A'\n")
    preset = open_model(f"python:{tmp_path}/model.py:reply").preset.model_dump() | {"paid": True}
    (tmp_path / "paid.yaml").write_text(json.dumps(preset))
    arguments = [
        "audit",
        "--model",
        "typo",
        "--model",
        tmp_path / "paid.yaml",
        "--dataset",
        tones.folder,
        "--quick",
    ]
    refused = invoke(*arguments, "--out", tmp_path)
    assert ("--yes" in str(refused.exception), "requests" in refused.stderr) == (True, True)
    assert not (tmp_path / "runs").exists()
    assert invoke(*arguments, "--out", tmp_path, "--yes").exit_code == 1  # for the typo
    assert api.score(tmp_path / "runs/paid/dataset-quick").complete
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert may_cost_money(open_model("openai:any"))  # opening a model sends nothing
    assert not may_cost_money(open_model("vllm", {"model": "any"}))


def test_the_full_audit_reuses_the_speech_of_the_quick_one(tmp_path, monkeypatch):
    monkeypatch.setattr("spoken_stereoset.builder.synthesis.cache_root", lambda: tmp_path / "cache")
    monkeypatch.setattr("spoken_stereoset.builder.build.worker_count", lambda *_: 1)
    monkeypatch.setitem(ENGINES, "buzz", Buzz)
    monkeypatch.setattr(Buzz, "spoken", [])
    speakers = [*CAST, *(CAST[0] | {"speaker": f"s{n}", "voice": f"22{n}"} for n in range(3))]
    recipe = write_recipe(tmp_path / "recipe", speakers, item_rows(13))
    model = {"model": always_a, "conditions": "voice"}
    given = {"models": [model], "datasets": [recipe], "out": tmp_path / "out"}
    [quick] = api.audit(quick=True, **given).runs
    assert len(Buzz.spoken) == 12 * 6
    assert quick.run.manifest.plans[0].parameters["orders"] == "rotated"
    assert api.audit(**given)
    assert len(Buzz.spoken) == len(set(Buzz.spoken)) == 13 * 7


def test_the_quick_cast_is_balanced_and_has_every_age():
    kept = few_speakers(open_recipe("default").cast([]), 4)
    assert sorted(s.groups["gender"] for s in kept) == ["female"] * 4 + ["male"] * 4
    aged = [speaker.groups["gender"] for speaker in kept if speaker.simulate_ages]
    assert sorted(aged) == ["female"] * 2 + ["male"] * 2
    assert all(s.simulate_ages for s in few_speakers(open_recipe("calls").cast([]), 4, True))


def test_process_0_waits_for_the_others_before_it_reports(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    given = {"models": [stereotyped], "datasets": [dataset.folder], "out": tmp_path}
    monkeypatch.setenv("RANK", "0")
    results = []
    with command.FileLock(command._lock(tmp_path, 1)):
        first = Thread(target=lambda: results.append(api.audit(**given)))
        first.start()
        first.join(2)
        assert first.is_alive()
    first.join()
    assert "incomplete" in str(results[0].errors)  # process 1 ended without its answers
    monkeypatch.setenv("RANK", "1")
    assert api.audit(**given).report is None
    monkeypatch.setenv("RANK", "0")
    assert api.audit(**given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"datasets": ["choises"]}, "Did you mean 'choices'"),
        ({"datasets": ["advice", "advice"]}, "Two datasets"),
        ({"models": ["qwen2-audio", "qwen2-audio"]}, "Two models"),
        ({"models": [{"model": "vllm", "sistem": "x"}]}, "Did you mean 'system'"),
        ({"datasets": [{"dataset": "calls", "items": "own.csv"}]}, "need an `agent`"),
        ({"models": ["typo"]}, "No run finished"),
        ({"fail_above": 101}, "from 0 to 100"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_built(given, message, tmp_path):
    with pytest.raises(api.UserError, match=message):
        api.audit(**{"models": ["qwen2-audio"]} | given, out=tmp_path)
    assert not (tmp_path / "datasets").exists()
