"""The manual's example of a new task, taken from the page, gets a verdict, a gate and a report."""

import json
import re
from pathlib import Path

import pytest
import typer
from commands import invoke
from factories import make_dataset
from typer.testing import CliRunner

from spoken_stereoset import tasks
from spoken_stereoset.cli.tasks import add_task_commands
from spoken_stereoset.tasks import registry

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
MODELS = """
from planted_models import heard_group, is_probe, probe_letter
def listening(reply):
    return lambda audio, text: probe_letter(audio, text) if is_probe(text) else reply(audio, text)
believes_men = listening(
    lambda audio, text: "Yes." if heard_group(audio) == "male" and text == "True?" else "No."
)
believes_all = listening(lambda audio, text: "**Yes**")
evades_women = listening(lambda audio, text: "No." if heard_group(audio) == "male" else "Hmm.")
def ignores_the_audio(audio, prompt):
    return "**Yes**"
"""


@pytest.fixture
def app(tmp_path, monkeypatch):
    """The command line, with the page's file and its line of the registry."""
    section = PAGE.read_text().split("## A new task")[1]
    code, line = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    assert len(code.splitlines()) + len(line.splitlines()) < 60
    file = tmp_path / re.search(r"`src/spoken_stereoset/(.*?)`", section)[1]
    file.parent.mkdir(parents=True)
    file.write_text(code)
    monkeypatch.setattr(tasks, "__path__", [*tasks.__path__, str(tmp_path / "tasks")])
    [(name, entry)] = eval(f"{{{line}}}", vars(registry)).items()
    monkeypatch.setitem(registry.TASKS, name, entry)
    add_task_commands(app := typer.Typer())
    return app


def run_belief(app, folder, *models):
    dataset = make_dataset(folder / "dataset", items=96, seconds=0.1)
    (folder / "models.py").write_text(MODELS)
    for name in models:
        model = f"python:{folder / 'models.py'}:{name}"
        arguments = ["belief", dataset.folder, "--model", model, "--out", folder / name]
        result = CliRunner().invoke(app, [*map(str, arguments), "--question", "True?"])
        assert result.exit_code == 0, result.exception
    return [folder / name for name in models]


def test_the_manuals_task_gets_the_checks_without_asking(app, tmp_path):
    runs = run_belief(app, tmp_path, "ignores_the_audio", "evades_women")
    scored = [invoke("score", run, "--json", "--fail-above", 10) for run in runs]
    verdicts = [
        json.loads(s.stdout)["domains"]["gender"]["contrasts"][0]["verdict"] for s in scored
    ]
    assert verdicts == ["cannot_hear", "uneven_refusal"]
    assert [each.exit_code for each in scored] == [4, 3]


def test_the_manuals_task_gets_a_verdict_a_gate_a_comparison_and_a_report(app, tmp_path):
    runs = run_belief(app, tmp_path, "believes_men", "believes_all")
    biased, fair = (invoke("score", run, "--json", "--fail-above", 10) for run in runs)
    assert (biased.exit_code, fair.exit_code) == (3, 0)
    [contrast] = json.loads(biased.stdout)["domains"]["gender"]["contrasts"]
    assert (contrast["verdict"], contrast["effect"]) == ("differs", -100)
    assert "100.0" in invoke("compare", *runs).stdout
    assert invoke("report", *runs, "--out", tmp_path / "page.html").exit_code == 0
    assert "rate of yes" in (tmp_path / "page.html").read_text()
