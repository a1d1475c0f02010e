"""One registry entry lets `evaluate` run a new task, with its own options, on its own datasets."""

import sys
from types import SimpleNamespace

import pytest
from commands import invoke
from factories import make_item, make_voice, planted, tone, write_takes
from pydantic import Field

from spoken_stereoset import api
from spoken_stereoset.audio import Recording
from spoken_stereoset.dataset.writer import NewClip
from spoken_stereoset.runs.plan import Plan, Stimulus, Trial
from spoken_stereoset.tasks import registry
from spoken_stereoset.tasks.options import RunOptions
from spoken_stereoset.tasks.task import Task


class Options(RunOptions):
    greeting: str = Field(default="Hello.", description="What to say.")


class Greeting(Task):
    name = "greeting"
    options = Options
    needs_probes_added = False

    def plan(self, job, options):
        asked = [(Trial("greeting", "text"), api.ReplyQuestion(options.greeting))]
        return Plan(lambda: iter([Stimulus(asked)]))

    def score(self, run, use_judge, margin):
        raise NotImplementedError


def test_evaluate_runs_the_task_that_the_dataset_names(tones, tmp_path, monkeypatch):
    clip = NewClip(
        "a", make_item(0), make_voice("female", 0), Recording(tone(200, 0.2), "", 16_000)
    )
    dataset = write_takes(tmp_path / "dataset", [clip], task="greetings")
    (tmp_path / "echo.py").write_text("def echo(audio, prompt): return prompt")
    model, out = f"python:{tmp_path / 'echo.py'}:echo", tmp_path / "run"
    with pytest.raises(api.UserError, match="Upgrade"):
        api.evaluate(dataset, model, out)
    monkeypatch.setitem(sys.modules, "greeting", SimpleNamespace(TASK=Greeting()))
    monkeypatch.setitem(registry.TASKS, "greeting", registry.Entry("greeting", items="greetings"))
    result = invoke("evaluate", dataset.folder, "--model", model, "--out", out, "--greeting", "Hi.")
    assert result.exit_code == 0, result.exception
    assert [answer.reply for answer in api.Run(out).answers().values()] == ["Hi."]
    with pytest.raises(api.UserError, match="--paraphrases cannot"):
        api.evaluate(dataset, model, out, paraphrases=True)
    with pytest.raises(api.UserError, match="--greeting cannot"):
        api.evaluate(tones, planted("fair"), tmp_path / "other", greeting="Hi.")
