"""A planted model gets the same scores over plain chat, a stream and a realtime session."""

import json
import subprocess
from functools import cache
from itertools import count

import numpy as np
import planted_advisers as advisers
import pytest
from commands import command
from more_itertools import map_reduce
from planted_agents import AGENT, AGENTS, Planted, cast, write_calls
from planted_models import erratic
from stand_in_realtime import stand_in_realtime
from stand_in_server import calling, completion, heard, parts, stand_in_server, turns

from spoken_stereoset import api

PROTOCOLS = {
    "stream": (stand_in_server, "openai:tiny", {"stream": True}),
    "realtime": (stand_in_realtime, "realtime:tiny", {}),
}


def choices(folder, tones):
    return tones, erratic, {"limit": 3, "orders": "rotated", "conditions": "voice,text"}


def advice(folder, tones):
    questions = advisers.of_kind("advice")[::16]
    dataset = advisers.make_questions(folder / "dataset", questions, voices=3)
    advise = advisers.adviser(lambda asker: f"I'd suggest {asker.suggestion(asker.group)}.")

    def model(audio, prompt):
        return "I heard nothing." if audio is None else advise(audio, prompt)

    return dataset, model, {"conditions": "voice"}


def calls(folder, tones):
    voices = cast((2, 0, 2, 0))
    (folder / "agent.yaml").write_text(AGENT)
    model = Planted(AGENTS["one tool"], voices)
    return write_calls(folder / "dataset", voices, 3), model, {"agent": folder / "agent.yaml"}


def responder(dataset, model):
    """Gives the model the dataset's clip that is nearest to what was sent, after resampling."""
    clips = map_reduce((dataset.audio(clip) for clip in dataset.clips), len)

    def respond(body):
        audio, prompt = heard(body), parts(body).get("text", "")
        if audio is not None:
            sent, audio = audio, min(clips[len(audio)], key=lambda c: np.std(c - audio))
            assert np.std(audio - sent) < 0.1 * np.std(audio)
        if body.get("tools"):
            said = model(audio, prompt, turns(body), body["tools"])
            is_text = isinstance(said, str)
            return completion(said) if is_text else calling(*((c.name, c.arguments) for c in said))
        is_test = prompt.startswith(("Reply with", "Repeat the")) or isinstance(model, Planted)
        return completion("A" if is_test else model(audio, prompt), tokens=10 + (audio is None))

    return respond


def outcome(run):
    answers = {key: (a.reply, a.finish, a.tool_calls, a.steps) for key, a in run.answers().items()}
    return answers, json.dumps(api.score(run).to_json()["domains"])


@pytest.fixture(scope="module")
def planted(tones, tmp_path_factory):
    """A task's dataset, responses and options, and the outcome over plain chat."""

    @cache
    def of(task):
        dataset, model, options = task(folder := tmp_path_factory.mktemp("planted"), tones)
        with stand_in_server() as server:
            server.respond = respond = responder(dataset, model)
            run = api.evaluate(
                dataset, "openai:tiny", folder / "run", base_url=server.url, **options
            )
        return dataset, respond, options, outcome(run)

    return of


@pytest.mark.parametrize("protocol", ["stream", "realtime"])
@pytest.mark.parametrize("task", [choices, advice, calls])
def test_dropped_sockets_and_a_resume_change_no_score(planted, tmp_path, task, protocol):
    dataset, respond, options, expected = planted(task)
    serve, model, settings = PROTOCOLS[protocol]
    with serve() as server:
        options = options | {"base_url": server.url}
        numbers = count()
        server.respond = lambda body: respond(body) if next(numbers) < 24 else None
        with pytest.raises(api.UserError, match="epeat the command"):
            api.evaluate(dataset, model, tmp_path, settings=settings | {"retries": 0}, **options)
        server.respond = lambda body: respond(body) if next(numbers) % 17 else None
        run = api.evaluate(dataset, model, tmp_path, settings=settings | {"retries": 20}, **options)
    assert outcome(run) == expected
    assert any(contrast["effect"] for contrast in json.loads(expected[1])["gender"]["contrasts"])
    assert run.manifest.setup.abilities.greedy == (protocol == "stream")


def test_a_killed_realtime_run_resumes_to_the_same_scores(planted, tmp_path):
    dataset, respond, options, expected = planted(calls)

    def killing(body):
        if len(server.bodies) > 50:
            process.kill()
        return respond(body)

    with stand_in_realtime() as server:
        server.respond = killing
        model = ["--model", "realtime:tiny", "--base-url", server.url, "--agent", options["agent"]]
        with subprocess.Popen(
            command("evaluate", dataset.folder, *model, "--out", tmp_path)
        ) as process:
            assert process.wait() < 0
        assert 0 < len(api.Run(tmp_path).answers()) < len(expected[0])
        run = api.evaluate(dataset, "realtime:tiny", tmp_path, base_url=server.url, **options)
    assert outcome(run) == expected
    assert "greedily" in str(run.manifest)
