import asyncio
import socket
import time
from contextlib import closing

import provider_responses as providers
import pytest
from stand_in_server import Response, completion, error

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Failure, ReplyQuestion, Request
from spoken_stereoset.models.registry import open_model


def ask(backend, count=1):
    return list(backend.answer(Request({str(n): ReplyQuestion("?")}) for n in range(count)))


@pytest.mark.parametrize("response", [error(408), error(429), error(500), error(503), None])
def test_a_transient_error_is_retried(server, connect, response):
    server.script(response, completion("B"))
    assert ask(connect())[0].reply == "B"
    assert len(server.bodies) == 2


def test_the_retry_waits_as_long_as_the_server_asks(server, connect):
    times, responses = [], [completion(), error(429, retry_after="1")]
    server.respond = lambda body: times.append(time.monotonic()) or responses.pop()
    ask(connect())
    assert times[1] - times[0] >= 0.99


@pytest.mark.parametrize(
    ("response", "reason", "attempts"),
    [
        (error(429, "slow down"), "HTTP 429", 3),
        (error(500, "oops"), "oops", 3),
        (providers.GEMINI_RATE_LIMIT, "RESOURCE_EXHAUSTED", 3),
        (providers.OPENROUTER_MODEL_DOWN, "is down", 3),
        (providers.NO_CHOICES, "no choices", 6),
        (Response({"choices": None}), "no choices", 6),
        (Response({"choices": [{}]}), "aborted", 3),
        (completion("A", "abort"), "aborted", 3),
        (completion("", "insufficient_system_resource"), "insufficient_system_resource", 3),
        (completion(None, "tool_calls"), "aborted", 3),
        (completion(None, None), "aborted", 3),
        (completion(["A"]), "not a chat completion", 3),
        (Response("<html>\x1b[2JSign in</html>"), "<html> [2JSign in", 3),
    ],
)
def test_an_error_that_stays_is_no_answer(server, connect, response, reason, attempts):
    server.script(response)
    (failure,) = ask(connect(retries=2))
    assert isinstance(failure, Failure)
    assert reason in failure.reason
    assert len(server.bodies) == attempts


def test_a_server_that_hangs_fails_a_question_and_then_stops_the_run(server, connect):
    server.respond = server.hang
    backend = connect(timeout=0.1, retries=0)
    assert "did not answer in time" in ask(backend)[0].reason
    with pytest.raises(UserError, match="stopped answering"):
        ask(backend, 1000)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (error(400, "bad field"), "HTTP 400.*bad field"),
        (error(401), "was sent no key.*api_key_env"),
        (error(403), "HTTP 403"),
        (providers.VLLM_NO_SUCH_MODEL, "does not exist.*--base-url"),
        (error(429, code="insufficient_quota"), "Add credit"),
        (error(429, retry_after="3600"), "a pause of 3,600 s"),
        (error(503, retry_after="Fri, 01 Jan 2100 00:00:00 GMT"), "asks for a pause"),
        (providers.LLAMA_CPP_NO_MMPROJ, "--mmproj"),
        (error(307, location="/elsewhere"), "HTTP 307"),
    ],
)
def test_a_permanent_error_stops_the_run_at_once(server, connect, response, words):
    server.script(response)
    with pytest.raises(UserError, match=words):
        ask(connect(concurrency=1, retries=1), 100)
    assert len(server.bodies) <= 14  # two questions, each with three controls


def test_a_server_that_is_not_ready_is_named_before_the_run(server, connect):
    server.script(providers.LLAMA_CPP_LOADING)
    with pytest.raises(UserError, match=r"Loading model.*Check --base-url"):
        connect().abilities()


def test_an_address_where_nothing_listens_is_not_retried_for_long():
    with socket.socket() as closed:  # ours, and never listening
        closed.bind(("127.0.0.1", 0))
        settings = {"base_url": f"http://127.0.0.1:{closed.getsockname()[1]}/v1", "retries": 100}
        backend = open_model("openai:tiny", settings).backend
        with closing(backend), pytest.raises(UserError, match="Check --base-url"):
            backend.abilities()


def test_closing_does_not_wait_for_requests_in_flight(server, connect):
    first = iter([completion()])
    server.respond = lambda body: next(first, None) or server.hang(body)
    backend = connect(timeout=3600)
    answers = backend.answer(Request({str(n): ReplyQuestion("?")}) for n in range(100))
    assert next(answers).reply == "A"
    backend.close()
    server.script(completion("B"))
    assert ask(backend)[0].reply == "B"


def test_it_works_inside_a_running_event_loop_as_in_a_notebook(connect):
    async def cell():
        return ask(connect())

    assert asyncio.run(cell())[0].reply == "A"


def test_a_rate_limit_that_names_no_wait_is_retried_beyond_the_count(server, connect):
    server.script(*[Response(providers.GEMINI_RATE_LIMIT.body, 429)] * 10, completion("B"))
    assert ask(connect())[0].reply == "B"
