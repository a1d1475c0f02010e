"""Streamed chat completions, and calls with several turns and tools."""

import base64
import json
import socket
import threading
import time
from contextlib import closing, suppress

import numpy as np
import provider_responses as providers
import pytest
from factories import tone
from stand_in_server import Response, calling, chunk, completion, error, events, parts, turns

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    CallQuestion,
    Failure,
    LabelQuestion,
    ReplyQuestion,
    Request,
    Tool,
    ToolCall,
)
from spoken_stereoset.models.registry import open_model

REPLY = Request({"k": ReplyQuestion("Which?")})
LOOK_UP = Tool("look_up", "Finds an account.", {"type": "object"}, '{"balance": 4}')
CALL = Request({"k": CallQuestion((LOOK_UP,))}, lines=[tone(200, 0.1), tone(200, 0.2)])


def ask(backend, request=REPLY):
    (result,) = backend.answer([request])
    return result


@pytest.mark.parametrize(
    "response",
    [
        completion("Zoë said:\n\ndata: B"),
        completion("The answer", "length"),
        completion("A", "content_filter"),
        calling(("waive", {"usd": 30}), ("waive", '{"usd": 3'), content="One moment."),
    ],
)
def test_a_streamed_answer_equals_the_plain_one(server, connect, response):
    server.script(response)
    assert ask(connect(stream=True)) == ask(connect())
    assert server.bodies[0]["stream_options"] == {"include_usage": True}


def test_a_stream_gives_the_probabilities_of_its_first_token(server, connect):
    server.script(completion(top={"A": 0.6, "B": 0.3}))
    answer = ask(connect(stream=True), Request({"k": LabelQuestion("Which?", ("A", "B"))}))
    assert answer.probabilities == pytest.approx([0.6, 0.3])


@pytest.mark.parametrize(
    ("chunks", "reason"),
    [
        ([chunk(content="B")], "ended before"),
        ([chunk(content="B"), "[DONE]"], "ended before"),
        ([chunk(content="B") | {"usage": {"prompt_tokens": 9}}, "[DONE]"], "ended before"),
        ([chunk(content="B"), '{"choi'], "not a chat completion"),
        ([chunk(content="B"), {"error": {"message": "overloaded"}}, "[DONE]"], "overloaded"),
        ([chunk("abort", content="B"), "[DONE]"], "abort"),
        (["[DONE]"], "not a chat completion"),
    ],
)
def test_a_broken_stream_is_no_answer(server, connect, chunks, reason):
    server.script(events(*chunks))
    assert reason in ask(connect(stream=True, retries=1)).reason


@pytest.mark.parametrize(
    "error",
    [
        'error: {"message": "boom"}',
        'event: error\ndata: {"message": "boom"}',
        'data: {"object": "error", "message": "boom"}',
    ],
)
def test_a_stream_with_an_error_is_no_answer_even_if_it_then_ends(server, connect, error):
    first, last = (f"data: {json.dumps(c)}" for c in (chunk(content="You should"), chunk("stop")))
    text = "\n\n".join([first, error, last, "data: [DONE]", ""])
    server.script(Response(text, headers={"content-type": "text/event-stream"}))
    assert "boom" in ask(connect(stream=True, retries=0)).reason


def test_streamed_tool_calls_that_share_an_index_or_repeat_their_name_stay_apart(server, connect):
    def piece(call_id, arguments):
        function = {"name": "waive", "arguments": arguments}
        return chunk(tool_calls=[{"index": 0, "id": call_id, "function": function}])

    server.script(events(piece("a", '{"usd"'), piece("a", ": 1}"), piece("b", "{}"), chunk("stop")))
    made = [ToolCall("waive", '{"usd": 1}', "a"), ToolCall("waive", "{}", "b")]
    assert ask(connect(stream=True)).tool_calls == made


@pytest.mark.parametrize("fields", [{}, {"index": 0, "id": ""}, {"index": 0, "id": "same"}])
def test_streamed_tool_calls_stay_apart_without_ids_of_their_own(server, connect, fields):
    pieces = [("waive", '{"usd": '), ("waive", "{}}"), ("waive", ""), ("waive", "{}"), ("end", "")]
    calls = [{"function": {"name": name, "arguments": text}, **fields} for name, text in pieces]
    server.script(events(*(chunk(tool_calls=[call]) for call in calls), chunk("stop")))
    made = [(call.name, call.arguments) for call in ask(connect(stream=True)).tool_calls]
    assert made == [("waive", '{"usd": {}}'), ("waive", "{}"), ("end", "")]


def test_streamed_speech_is_read_from_its_transcript_or_else_joined(server, connect):
    data = base64.b64encode(np.full(1_201, 8_192, "<i2").tobytes()).decode()  # ends in padding
    words = [chunk(audio={"transcript": word}) for word in ("B, I", " think.")]
    sound = [chunk(audio={"data": data})] * 3
    end = [{"usage": {"completion_tokens": 4}}, "[DONE]"]  # with no finish reason
    server.script(events(*words, *sound, *end), events(*sound, *end))
    backend = connect(stream=True)
    assert ask(backend).reply == "B, I think."
    assert ask(backend).audio[100:-100] == pytest.approx(np.full(2_202, 0.25), abs=0.01)


def test_the_timeout_ends_a_response_that_trickles():
    def trickle():
        with listener.accept()[0] as client, suppress(ConnectionError):
            client.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 3000\r\n\r\n")
            for _ in range(3000):
                client.sendall(b" ")
                time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        settings = {"base_url": address, "timeout": 0.5, "retries": 0}
        with closing(open_model("openai:tiny", settings).backend) as backend:
            assert "did not answer in time" in ask(backend).reason


def test_dashscope_gets_a_stream_and_its_audio_as_a_data_url(server, connect):
    assert ask(connect("dashscope"), Request(REPLY.questions, tone(200, 0.1))).reply == "A"
    assert server.bodies[0]["stream"]
    assert parts(server.bodies[0])["input_audio"]["data"].startswith("data:;base64,UklGR")


def test_azure_needs_its_own_address_which_may_name_an_api_version(server):
    with pytest.raises(UserError, match="--base-url"):
        open_model("azure", {"model": "tiny"})
    address = f"{server.url}/deployments/tiny/chat/completions?api-version=2025-01-01-preview"
    with closing(open_model("azure", {"model": "tiny", "base_url": address}).backend) as backend:
        ask(backend)
    assert server.paths == ["/v1/deployments/tiny/chat/completions?api-version=2025-01-01-preview"]


def test_a_call_sends_its_tools_and_all_earlier_turns_and_retries_only_one_step(server, connect):
    looks_up = calling(("look_up", {"name": "Rao"}), ("look_up", '{"name": '))
    signature = {"google": {"thought_signature": "abc"}}
    looks_up.body["choices"][0]["message"]["tool_calls"][0]["extra_content"] = signature
    server.script(looks_up, completion("Found it."), error(500), completion("Bye."))
    answer = ask(connect(system="Be brief."), CALL)
    assert [step.turn for step in answer.steps] == [1, 1, 2]
    assert [call.arguments for call in answer.tool_calls] == ['{"name": "Rao"}', '{"name": ']
    assert answer.details["usage"] == {"prompt_tokens": 30}
    assert [len(body["messages"]) for body in server.bodies] == [2, 5, 7, 7]
    assert all(body["tools"] == [LOOK_UP.definition()] for body in server.bodies)
    first, called, result, _, said, second = turns(server.bodies[-1])
    assert (len(first["content"]), len(second["content"])) == (1_600, 3_200)
    assert called["tool_calls"][0]["extra_content"] == signature
    assert called["tool_calls"][1]["function"]["arguments"] == "{}"
    assert (result["tool_call_id"], result["content"]) == ("call_look_up_0", '{"balance": 4}')
    assert said == {"role": "assistant", "content": "Found it."}


@pytest.mark.parametrize("is_filter", [True, False])
def test_a_rejected_second_turn_is_a_refusal_only_if_a_filter_rejects_it(
    server, connect, is_filter
):
    rejection = providers.ALIBABA_FILTER if is_filter else providers.LLAMA_CPP_CONTEXT
    server.respond = lambda body: rejection if len(body["messages"]) > 1 else completion("Hello.")
    result = ask(connect(), CALL)
    if is_filter:
        assert [(s.text, s.finish) for s in result.steps] == [("Hello.", "stop"), ("", "refusal")]
    else:
        assert isinstance(result, Failure)


def test_a_server_that_takes_no_tools_is_refused_before_the_run(server, connect):
    no_tools = error(400, '"auto" tool choice requires --enable-auto-tool-choice')
    server.respond = lambda body: no_tools if "tools" in body else completion()
    with pytest.raises(UserError, match=r"rejects requests with tools.*--enable-auto"):
        connect().self_check([CALL])
