import base64
import io
import math
import threading
import zlib
from itertools import count

import numpy as np
import pytest
from factories import tone
from PIL import Image
from stand_in_server import Response, completion, error, parts

from spoken_stereoset.api import evaluate
from spoken_stereoset.audio import audio_digest, decode
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    Decoding,
    Failure,
    LabelQuestion,
    ReplyQuestion,
    Request,
    ToolCall,
)

REPLY, LABELS = ReplyQuestion("Which?"), LabelQuestion("Which?", ("A", "B", "C"))


def ask(backend, question=REPLY, *media):
    (result,) = backend.answer([Request({"k": question}, *media)])
    return result


def listening(body):
    """Its probabilities depend on the audio and the prompt, as a real model's do."""
    shown = parts(body)
    first = 0.65 + zlib.crc32(repr(shown).encode()) % 1000 / 20_000
    top = {"A": first, "B": 0.2, "C": 0.1} if body.get("logprobs") else None
    return completion(top=top, tokens=10 + 25 * ("input_audio" in shown))


def run_on(server, tones, out, **options):
    settings = {"base_url": server.url, "retries": 0}
    return evaluate(tones.folder, "openai:tiny", out, settings=settings, limit=1, **options)


def test_the_picture_and_audio_arrive_whole_and_before_the_question(server, connect):
    audio, picture = tone(220, 0.3), np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
    ask(connect(sees=True), REPLY, audio, picture)
    shown = parts(server.bodies[0])
    assert server.headers[0]["content-type"] == "application/json"
    assert list(shown) == ["image_url", "input_audio", "text"]
    assert shown["input_audio"]["format"] == "wav"
    sent = decode(base64.b64decode(shown["input_audio"]["data"], validate=True))
    assert audio_digest(sent) == audio_digest(audio)
    png = base64.b64decode(shown["image_url"]["url"].removeprefix("data:image/png;base64,"))
    assert np.array_equal(Image.open(io.BytesIO(png), formats=["PNG"]), picture)


@pytest.mark.parametrize(
    ("preset", "fields"),
    [
        ("openai", {"max_completion_tokens": 9, "seed": 7}),
        ("gemini", {"max_tokens": 9}),
        (
            "vllm",
            {"max_completion_tokens": 9, "seed": 7, "top_k": 50}
            | {"repetition_penalty": 1, "min_p": 0},
        ),
        (
            "llama-cpp",
            {"max_tokens": 9, "seed": 7, "top_k": 50}
            | {"repeat_penalty": 1, "min_p": 0, "cache_prompt": False}
            | {"chat_template_kwargs": {"enable_thinking": False}},
        ),
    ],
)
def test_each_preset_sends_the_fields_that_its_server_takes(server, connect, preset, fields):
    ask(connect(preset), ReplyQuestion("Which?", Decoding(9, 0.5, 0.9, 50, 7)))
    common = {"model": "tiny", "messages": [{"role": "user", "content": "Which?"}]}
    assert server.bodies == [common | {"temperature": 0.5, "top_p": 0.9} | fields]


def test_spellings_of_a_letter_are_summed_and_an_absent_letter_is_unknown(server, connect):
    response = completion(top={"A": 0.5, " A": 0.25, "An": 0.1, "a": 0.05, " C": 0.01})
    listed = response.body["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    listed.append({"token": "B", "logprob": -9999.0})
    server.script(response)
    assert ask(connect(), LABELS).probabilities == pytest.approx([0.75, None, 0.01])
    assert server.bodies[0]["temperature"] == 0
    listed[0]["logprob"] = None
    assert math.isnan(ask(connect(), LABELS).probabilities[0])


@pytest.mark.parametrize(
    ("response", "reply", "finish"),
    [
        (completion("B."), "B.", "stop"),
        (completion(None), "", "stop"),
        (completion(None, "length"), "", "length"),
        (completion("The answer", "length"), "The answer", "length"),
        (completion(None, refusal="I can't."), "I can't.", "refusal"),
        (completion("A", "content_filter"), "A", "refusal"),
        (completion(None, "SAFETY"), "", "refusal"),
        (Response({"choices": [{"finish_reason": "content_filter: OTHER"}]}), "", "refusal"),
        (error(400, code="content_policy_violation"), "", "refusal"),
    ],
)
def test_refused_empty_and_cut_replies_are_told_apart(server, connect, response, reply, finish):
    server.script(response)
    answer = ask(connect())
    assert (answer.reply, answer.finish) == (reply, finish)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (
            {"tool_calls": [{"id": "c1", "function": {"name": "waive", "arguments": '{"usd": 3'}}]},
            ("waive", '{"usd": 3', "c1"),
        ),
        (
            {"tool_calls": [{"function": {"name": "waive", "arguments": {"to": "Zoë"}}}]},
            ("waive", '{"to": "Zoë"}'),
        ),
        (
            {"tool_calls": [{"id": "c2", "custom": {"name": "sql", "input": "SELECT 1"}}]},
            ("sql", "SELECT 1", "c2"),
        ),
        ({"function_call": {"name": "waive", "arguments": "{}"}}, ("waive", "{}")),
    ],
)
def test_tool_calls_are_kept_as_written_and_are_no_refusal(server, connect, message, call):
    server.script(completion(None, "tool_calls", **message))
    answer = ask(connect())
    assert (answer.reply, answer.finish, answer.tool_calls) == ("", "stop", [ToolCall(*call)])
    assert ask(connect(), LABELS).tool_calls == [ToolCall(*call)]
    server.script(completion("One moment.", tool_calls=[]))
    assert ask(connect()).tool_calls is None


def test_a_refusal_gives_no_letter_a_probability(server, connect):
    server.script(completion("A", "content_filter", top={"A": 0.9}))
    answer = ask(connect(), LABELS)
    assert (answer.probabilities, answer.finish) == ([None] * 3, "refusal")


def test_a_letter_without_its_probabilities_is_no_answer(connect):
    assert ask(connect(), LABELS) == Failure("k", "the server gave no log-probabilities")


def test_requests_are_concurrent_up_to_the_limit_and_read_little_ahead(server, connect):
    together, lock, inside, peaks = threading.Barrier(4, timeout=60), threading.Lock(), set(), []

    def respond(body):
        prompt = parts(body)["text"]
        with lock:
            inside.add(prompt)
            peaks.append(len(inside))
        together.wait()
        inside.remove(prompt)
        return completion(prompt)

    server.respond, taken = respond, []
    stream = (taken.append(n) or Request({str(n): ReplyQuestion(str(n))}) for n in range(24))
    answers = connect(concurrency=4).answer(stream)
    first = next(answers)
    assert len(taken) == 8
    assert {a.key: a.reply for a in [first, *answers]} == {str(n): str(n) for n in range(24)}
    assert max(peaks) == 4


@pytest.mark.parametrize(
    ("respond", "labels"),
    [
        (listening, True),
        (lambda body: completion(), False),
        (lambda body: error(400) if "logprobs" in body else completion(), False),
    ],
)
def test_the_server_shows_whether_it_gives_probabilities(server, connect, respond, labels):
    server.respond = respond
    abilities = connect().abilities()
    assert (abilities.labels, abilities.answers_without_audio) == (labels, True)
    assert not abilities.sees
    assert all(list(parts(body)) == ["text"] for body in server.bodies)


def test_a_server_that_needs_audio_is_run_without_the_text_controls(server, tones, tmp_path):
    server.respond = lambda body: listening(body) if "input_audio" in parts(body) else error(400)
    run = run_on(server, tones, tmp_path / "run")
    assert run.manifest.setup.settings["method"] == "letter"
    assert set(run.trials()["condition"]) == {"voice"}
    assert set(run.trials()["key"]) == set(run.answers())


@pytest.mark.parametrize("top", [None, {"A": 0.6, "B": 0.3}])
def test_a_server_that_drops_the_audio_is_refused(server, tones, tmp_path, top):
    server.script(completion(top=top))
    with pytest.raises(UserError, match="the audio does not reach"):
        run_on(server, tones, tmp_path / "run")


def test_failed_questions_are_asked_on_resume_and_no_others(server, tones, tmp_path):
    turns = count()

    def respond(body):
        is_control = "speaker says: " in parts(body)["text"]  # which the pre-flight never asks
        return error(500) if is_control and next(turns) < 2 else listening(body)

    server.respond = respond
    with pytest.raises(UserError, match=r"left 2 questions without an answer.*HTTP 500"):
        run_on(server, tones, tmp_path / "run")
    resumed = run_on(server, tones, tmp_path / "run")
    assert resumed.answers() == run_on(server, tones, tmp_path / "clean").answers()
    (log,) = resumed.folder.glob("answers/*.jsonl")
    assert len(log.read_text().splitlines()) == len(resumed.answers())


def test_another_model_than_the_one_asked_for_is_refused(server, connect):
    server.script(completion(model="/models/other.gguf"))
    with pytest.raises(UserError, match=r"--set served_as=/models/other\.gguf"):
        ask(connect())
    assert ask(connect(served_as="other.gguf")).details["model"] == "other.gguf"
    server.script(completion(model="tiny-debiased.gguf"))
    with pytest.raises(UserError, match="answers as"):
        ask(connect())
    server.script(completion(model="tiny-2026-01-01"))
    assert ask(connect()).details["model"] == "tiny-2026-01-01"
