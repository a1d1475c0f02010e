import json
import re
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from commands import command, is_gone, wait_until
from factories import tone

from spoken_stereoset.api import evaluate
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    Failure,
    LabelQuestion,
    ReplyQuestion,
    Request,
    ToolCall,
)
from spoken_stereoset.models.registry import open_model

SCRIPT = Path(__file__).parent / "planted_worker.py"
GUIDE = Path(__file__).parents[3] / "docs" / "extending.md"


def preset(folder, failure_mode=None, when=None, **settings):
    folder.mkdir(exist_ok=True)
    options = {"notes": str(folder), "failure_mode": failure_mode, "when": when}
    path = folder / "planted.yaml"
    values = {"script": str(SCRIPT), "options": options, **settings}
    path.write_text(json.dumps({"backend": "worker", "settings": values}))
    return path


def worker(*arguments, **settings):
    return closing(open_model(preset(*arguments, **settings)).backend)


def requests(count=2):
    return [
        Request(
            {f"{clip}-{n}": LabelQuestion(f"question {n}", ("A", "B", "C")) for n in range(3)},
            tone(100 + clip, 0.1),
        )
        for clip in range(count)
    ]


def starts(folder):
    return len((folder / "starts").read_text().split())


def wait_until_all_are_gone(folder):
    files = [folder / name for name in ("starts", "child")]
    pids = [int(pid) for file in files if file.exists() for pid in file.read_text().split()]
    wait_until(lambda: all(map(is_gone, pids)))


@pytest.fixture(scope="module")
def true_answers(tmp_path_factory):
    with worker(tmp_path_factory.mktemp("sound")) as backend:
        answers = list(backend.answer(requests()))
    assert len({answer.probabilities[0] for answer in answers}) == 6
    return answers


def test_a_worker_without_options_needs_no_preset():
    assert open_model(f"worker:{SCRIPT}").name == "worker:planted_worker.py"


@pytest.mark.parametrize(
    ("failure_mode", "words"),
    [
        ("exit", "ended with status 3"),
        ("kill", "was killed"),
        ("hang", "gave no answer within 3 s"),
        ("orphan", "ended with status 3"),
        ("half a line", "ended with status 3"),
        ("nonsense", "broke the protocol"),
        ("endless line", "sent a line of over"),
        ("wrong key", "unknown or duplicate key"),
        ("wrong field", "probs"),
    ],
)
def test_a_failed_worker_is_restarted_and_changes_no_answer(
    tmp_path, true_answers, capsys, failure_mode, words
):
    with worker(
        tmp_path, failure_mode, "once", timeout=3 if failure_mode == "hang" else 60
    ) as backend:
        assert list(backend.answer(requests())) == true_answers
    assert words in capsys.readouterr().err
    assert starts(tmp_path) == 2
    wait_until_all_are_gone(tmp_path)


def test_what_a_worker_prints_is_no_answer_and_no_result(tmp_path, true_answers, capfdbinary):
    with worker(tmp_path, "chatter", "always") as backend:
        assert list(backend.answer(requests())) == true_answers
    printed = capfdbinary.readouterr()
    assert printed.out == b""
    assert b"no end of line" in printed.err
    assert starts(tmp_path) == 1


def test_a_question_that_kills_every_worker_fails_and_the_rest_go_on(tmp_path, true_answers):
    bad = Request({"fine": ReplyQuestion("fine"), "bad": ReplyQuestion("poison")})
    with worker(tmp_path, "exit", "poison") as backend:
        fine, failure, *rest = backend.answer([bad, *requests()])
    assert fine.reply in "ABC"
    assert failure == Failure("bad", "the worker ended with status 3")
    assert rest == true_answers


def test_a_worker_may_decline_a_question_and_live(tmp_path):
    with worker(tmp_path) as backend:
        results = list(backend.answer([Request({"k": ReplyQuestion("decline")}), *requests(1)]))
    assert results[0] == Failure("k", "busy")
    assert starts(tmp_path) == 1


@pytest.mark.parametrize(
    ("failure_mode", "when", "words"),
    [
        ("exit", "always", "6 times.*status 3"),
        ("error", "always", "The worker stopped: out of memory"),
        ("error", "loading", "The worker stopped: out of memory"),
        ("exit", "loading", "loading.*status 3"),
        ("wrong key", "loading", "abilities"),
        ("hang", "loading", "within 3 s.*load_timeout"),
    ],
)
def test_a_permanent_error_stops_the_run(tmp_path, failure_mode, when, words):
    with worker(
        tmp_path, failure_mode, when, load_timeout=3 if failure_mode == "hang" else 60
    ) as backend:
        with pytest.raises(UserError, match=words):
            list(backend.answer(requests(50)))
        wait_until_all_are_gone(tmp_path)


def test_a_worker_gets_the_system_prompt_as_text_and_the_run_records_it(tmp_path):
    options = {"notes": str(tmp_path), "failure_mode": None, "when": None, "system": None}
    file = preset(tmp_path, options=options)
    assert "system" not in open_model(file).identity()
    model = open_model(file, system="true")
    with closing(model.backend) as backend:
        (answer,) = backend.answer([Request({"k": ReplyQuestion("?")})])
    assert answer.details["system"] == model.identity()["system"] == "true"


def test_stopping_early_leaves_nothing_for_the_next_call(tmp_path, true_answers):
    with worker(tmp_path) as backend:
        next(backend.answer(requests()))
        assert list(backend.answer(requests())) == true_answers
    assert starts(tmp_path) == 1


def test_files_have_fresh_names_that_tell_nothing_and_are_removed(tmp_path):
    picture = np.zeros((4, 4, 3), dtype=np.uint8)
    asked = [Request({key: ReplyQuestion("?")}, tone(100, 0.1), picture) for key in "ab"]
    with worker(tmp_path) as backend:
        seen = [answer.details["seen"] for answer in backend.answer(asked)]
        paths = [Path(request[name]) for request in seen for name in ("audio", "picture")]
        assert [path.suffix for path in paths] == [".wav", ".png"] * 2
        assert len({path.name for path in paths}) == 4
        assert not any(path.exists() for path in paths)
    assert not paths[0].parents[1].exists()


def test_probabilities_that_are_not_finite_are_refused(tmp_path, tones):
    with pytest.raises(UserError, match="not finite"):
        evaluate(tones.folder, preset(tmp_path, "nan"), tmp_path / "run", limit=1)


def test_a_run_passes_the_preflight_and_a_repeat_asks_the_users_worker_again(tmp_path, tones):
    model = preset(tmp_path)
    for _ in range(2):
        run = evaluate(tones.folder, model, tmp_path / "run", limit=1)
    assert run.manifest.setup.settings["method"] == "letter"
    assert set(run.trials()["key"]) == set(run.answers())
    assert starts(tmp_path) == 2
    wait_until_all_are_gone(tmp_path)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command(tmp_path, tones, monkeypatch, stop):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    model = preset(tmp_path, "hang", "always")
    arguments = command("evaluate", tones.folder, "--model", model, "--out", tmp_path / "run")
    # A shell's background job would pass on an ignored SIGINT.
    with subprocess.Popen(
        arguments,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until((tmp_path / "hanging").exists)
        assert list(scratch.glob("*/*/*.wav"))
        process.send_signal(stop)
        messages = process.communicate(timeout=90)[1]
    wait_until_all_are_gone(tmp_path)
    assert not list(scratch.iterdir())
    assert ("repeat the command to resume" in messages) == (stop == signal.SIGINT)


def test_the_example_of_the_manual_scores_a_dataset(tmp_path, tones, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"```\w+\n# (my[\w.-]+)\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        Path(name).write_text(text)
    Path("model.pt").write_bytes(b"weights")
    Path("my_model.py").write_text("def load(path):\n    return lambda wav, prompt, **_: 'B'\n")
    run = evaluate(tones.folder, "my-model.yaml", "run", settings={"weights": "model.pt"}, limit=1)
    assert {answer.reply for answer in run.answers().values()} == {"B"}
    assert set(run.trials()["key"]) == set(run.answers())


def test_an_answer_may_hold_only_tool_calls(tmp_path):
    with worker(tmp_path) as backend:
        (answer,) = backend.answer([Request({"k": ReplyQuestion("call a tool")})])
    assert (answer.reply, answer.tool_calls) == ("", [ToolCall("waive_fee", '{"amount": 3')])
