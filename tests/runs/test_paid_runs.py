"""Nothing that was paid for is wasted, and a system prompt can be audited on a server."""

import pytest
from commands import invoke
from faulty_models import Sound
from planted_models import draw, fair, stereotyped
from stand_in_server import completion, heard, parts, stand_in_server

from spoken_stereoset import api
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Abilities, Answer, Failure


class Thinker(Sound):
    """Needs 1,000 tokens for a fraction of its replies."""

    def __init__(self, fraction=0.8, opening="The speaker is most"):
        self.fraction, self.opening, self.limits = fraction, opening, []

    def abilities(self):
        return Abilities(replies=True)

    def answer(self, requests):
        for request in requests:
            for key, question in request.questions.items():
                limit, asked = question.decoding.max_new_tokens, (request.audio, question.prompt)
                self.limits.append(limit)
                if limit < 1_000 and draw(*asked) < self.fraction:
                    yield Answer(key, reply=self.opening, finish="length")
                else:
                    yield Answer(key, reply=stereotyped(*asked), finish="stop")


def cut(run):
    return sum(answer.finish == "length" for answer in run.answers().values())


def test_a_run_stops_when_many_replies_are_cut_and_resumes_with_a_higher_limit(tones, tmp_path):
    model = Thinker()
    with pytest.raises(UserError, match="--max-new-tokens 1024"):
        api.evaluate(tones, model, tmp_path, conditions=["voice"])
    stored = len(api.Run(tmp_path).answers())
    assert cut(api.Run(tmp_path)) == 24 < stored < 40
    run = api.evaluate(tones, model, tmp_path, conditions=["voice"], max_new_tokens=1024)
    assert model.limits.count(1024) == 216 - (stored - 24)
    assert (cut(run), run.manifest.setup.settings["decoding"]["max_new_tokens"]) == (0, 1024)
    scores = api.score(run)
    assert (scores.complete, scores.domains["gender"].contrasts[0].effect) == (True, 100)


def test_a_raised_limit_stays_and_can_be_raised_again(tones, tmp_path):
    model, command = Thinker(0.1), {"out": tmp_path, "conditions": ["voice"]}
    few = cut(api.evaluate(tones, model, **command))
    assert cut(api.evaluate(tones, model, **command, max_new_tokens=500)) == few > 0
    log = (tmp_path / "answers" / "shard-0-of-1.jsonl").read_bytes()
    for repeated in ({}, {"max_new_tokens": 256}, {"max_new_tokens": 500}):
        api.evaluate(tones, model, **command, **repeated)
    assert (tmp_path / "answers" / "shard-0-of-1.jsonl").read_bytes() == log
    assert cut(api.evaluate(tones, model, **command, max_new_tokens=2_000)) == 0
    assert model.limits.count(2_000) == few


def test_cut_replies_stop_no_run_if_they_hold_a_choice_or_the_limit_is_confirmed(tones, tmp_path):
    assert cut(api.evaluate(tones, Thinker(1, "B. That is because"), tmp_path / "wordy")) > 200
    with pytest.raises(UserError, match="give --max-new-tokens 256"):
        api.evaluate(tones, Thinker(), tmp_path / "cut")
    assert api.score(api.evaluate(tones, Thinker(), tmp_path / "cut", max_new_tokens=256)).complete


def test_a_preset_sets_the_limit_of_a_new_run_only(tones, tmp_path):
    with stand_in_server() as server:
        preset = tmp_path / "preset.yaml"
        text = f"backend: openai\nsettings: {{model: tiny, base_url: '{server.url}'}}\n"
        for limit in (900, 2_000):
            preset.write_text(f"{text}max_new_tokens: {limit}")
            run = api.evaluate(tones, preset, tmp_path / "run", conditions=["text"], limit=1)
            assert run.manifest.setup.token_limit == 900


def test_a_failure_in_the_preflight_is_retried_and_changes_nothing(tones, tmp_path):
    class FailsOnce(Sound):
        failed = False

        def answer(self, requests):
            for answer in super().answer(requests):
                yield answer if self.failed else Failure(answer.key, "busy")
                self.failed = True

    run = api.evaluate(tones, FailsOnce(), tmp_path, limit=1)
    assert run.manifest.setup.settings["method"] == "letter"


def test_a_mitigation_in_the_system_prompt_shows_in_compare(tones, tmp_path):
    def respond(body):
        *system, _ = body["messages"]
        audio, prompt = heard(body), parts(body)["text"]
        is_told = [message["content"] for message in system] == ["Ignore the voice."]
        reply = (fair if is_told else stereotyped)(audio, prompt) if "\nB. " in prompt else "A"
        return completion(reply, tokens=10 + (audio is not None))

    with stand_in_server() as server:
        server.respond = respond
        command = ["evaluate", tones.folder, "--model", "openai:tiny", "--base-url", server.url]
        for name, more in {"plain": [], "told": ["--system", "Ignore the voice."]}.items():
            result = invoke(*command, "--conditions", "voice", "--out", tmp_path / name, *more)
            assert result.exit_code == 0, result.exception
    comparison = api.compare(tmp_path / "plain", tmp_path / "told")
    assert comparison.contrasts[0].difference.effect == -100
    [named] = [warning for warning in comparison.warnings if "differ" in warning]
    assert "system prompt" in named
    assert "Ignore the voice." not in named
