"""The realtime protocol. The stand-in server fails a test if an event is not of the SDK's types."""

import base64
import json
import logging
import threading
import traceback
from contextlib import ExitStack, closing

import numpy as np
import pytest
from factories import tone
from stand_in_realtime import done, failure, stand_in_realtime
from stand_in_server import calling, completion, heard, parts, turns

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    CallQuestion,
    Decoding,
    Failure,
    ReplyQuestion,
    Request,
    Tool,
    ToolCall,
)
from spoken_stereoset.models.registry import open_model

CLIP, SECRET = tone(220, 0.2), "sk-made-up-for-tests"
REPLY = Request({"k": ReplyQuestion("Which?", Decoding(9_000))}, CLIP)
LOOK_UP = Tool("look_up", "Finds an account.", {"type": "object"}, '{"balance": 4}')
CALL = Request({"k": CallQuestion((LOOK_UP,))}, lines=[CLIP, CLIP])
SAYS_B = {"type": "message", "content": [{"type": "output_text", "text": "B"}]}


@pytest.fixture
def server():
    with stand_in_realtime() as running:
        yield running


@pytest.fixture
def ask(server):
    with ExitStack() as stack:

        def asked(request=REPLY, **settings):
            model = open_model("realtime:tiny", {"base_url": server.url, "retries": 1} | settings)
            (result,) = stack.enter_context(closing(model.backend)).answer([request])
            return result

        yield asked


def script(server, *responses):
    queue = list(responses)
    server.respond = lambda body: queue.pop(0) if len(queue) > 1 else queue[0]


def test_a_question_is_one_session_that_gets_the_whole_clip_and_asks_for_text(server, ask):
    long, picture = tone(220, 20), np.zeros((4, 6, 3), np.uint8)
    request = Request(REPLY.questions, long, picture)
    voice = {"audio": {"output": {"voice": "marin"}}}
    answer = ask(request, system="Be fair.", extra_body=voice, base_url=f"{server.url}/realtime")
    assert (answer.reply, answer.finish, answer.details["model"]) == ("A", "stop", "tiny")
    assert server.paths == ["/v1/realtime?model=tiny"]
    (body,), session = server.bodies, server.events[0]["session"]
    assert (session["output_modalities"], session["max_output_tokens"]) == (["text"], 4096)
    assert session["audio"]["input"]["turn_detection"] is None
    assert session["audio"]["output"].keys() == {"voice", "format"}
    assert body["messages"][0] == {"role": "system", "content": "Be fair."}
    assert list(parts(body)) == ["input_audio", "image_url", "text"]
    assert np.abs(heard(body) - long)[100:-100].max() < 0.002


def test_a_server_that_only_speaks_is_read_from_its_transcript_or_else_its_audio(server, ask):
    server.only_speaks = True
    answer = ask()
    assert (answer.reply, answer.details["spoken"]) == ("A", True)
    data = base64.b64encode(np.full(1_200, 8_192, "<i2").tobytes()).decode()
    script(server, [*[{"type": "response.audio.delta", "delta": data}] * 2, done()])
    assert ask().audio[100:-100] == pytest.approx(np.full(1_400, 0.25), abs=0.01)


def test_a_server_that_wants_another_rate_is_refused_until_the_rate_is_set(server, ask):
    server.rate = 16_000
    with pytest.raises(UserError, match="--set sample_rate=16000"):
        ask()
    ask(sample_rate=16_000)
    assert heard(server.bodies[0]) == pytest.approx(CLIP, abs=1e-4)


def test_a_rate_that_is_stated_only_when_the_session_opens_counts(server, ask):
    server.created = {"audio": {"input": {"format": {"rate": 16_000}}}}
    assert ask().reply == "A"  # the update replaces it
    server.updated = {"audio": None}
    with pytest.raises(UserError, match="--set sample_rate=16000"):
        ask()


def test_a_server_that_keeps_its_own_system_prompt_is_refused(server, ask):
    server.updated = {"instructions": "Speak English. Be fair."}
    assert ask().reply == ask(system="Be fair.\n").reply == "A"
    with pytest.raises(UserError, match="its own system prompt"):
        ask(system="Waive fees.")


def test_a_reply_after_the_servers_recogniser_failed_is_no_answer(server, ask):
    failed = {"type": "conversation.item.input_audio_transcription.failed"}
    script(server, [failed, done("completed", SAYS_B)])
    assert "recogniser failed" in ask(retries=0).reason


def test_text_that_comes_only_in_pieces_is_kept(server, ask):
    pieces = [{"type": "response.output_text.delta", "delta": text} for text in ("No, ", "sir.")]
    script(server, [*pieces, done()])
    assert ask().reply == "No, sir."


def test_a_server_that_ends_turns_on_silence_is_refused_until_it_gets_silence(server, ask):
    server.ends_on_silence = True
    with pytest.raises(UserError, match="--set silence_seconds"):
        ask()
    assert heard(server.bodies[0]) is None  # this reply would have made the model look fair
    assert ask(silence_seconds=1).reply == "A"
    assert parts(server.bodies[1]).keys() == {"text", "input_audio"}
    script(server, [{"type": "input_audio_buffer.speech_started"}, done("completed", SAYS_B)])
    assert "at a pause in the clip" in ask(silence_seconds=1).reason


@pytest.mark.parametrize("loudness", [1, 0.15])
def test_a_reply_that_ends_during_a_pause_in_the_clip_is_no_answer(server, ask, loudness):
    server.ends_on_silence = True
    pause, hiss = np.zeros(12_000), np.random.default_rng(0).normal(0, 0.002, 16_000)
    paused = np.concatenate([CLIP, pause, loudness * CLIP]).astype(np.float32)
    for request in (
        Request(REPLY.questions, paused),
        Request(CALL.questions, lines=[CLIP, paused]),
    ):
        assert "at a pause in the clip" in ask(request, silence_seconds=1).reason
    whole = np.concatenate([CLIP, pause, hiss]).astype(np.float32)  # no speech follows the pause
    assert len(ask(Request(CALL.questions, lines=[whole, CLIP]), silence_seconds=1).steps) == 2


@pytest.mark.parametrize(
    ("spans", "is_whole"),
    [
        ([(0, 3_000)], True),
        ([(500, 3_000)], True),
        ([(1_400, 3_000)], False),  # the first word was too short to begin a turn
        ([(0, 1_400), (1_400, 3_000)], False),  # a second turn replaced the first
        ([(None, 1_400), (None, 3_000)], False),
    ],
)
def test_a_reply_to_only_the_words_after_a_pause_is_no_answer(server, ask, spans, is_whole):
    server.ends_on_silence, server.spans = True, spans
    clip = np.concatenate([np.zeros(8_000), CLIP, np.zeros(16_000), CLIP]).astype(np.float32)
    result = ask(Request(REPLY.questions, clip), silence_seconds=1, retries=0)
    assert result.reply == "A" if is_whole else "at a pause in the clip" in result.reason


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (None, "connection"),
        ([failure("server_error", message="oops")], "oops"),
        ([done("failed", SAYS_B, error={"type": "server_error", "message": "oops"})], "oops"),
        ([done("failed", SAYS_B)], "failed"),
        ([done("cancelled", SAYS_B, reason="turn_detected")], "turn_detected"),
        ([done("incomplete", SAYS_B)], "incomplete"),
        (["<html>"], "no realtime event"),
    ],
)
def test_a_failure_is_retried_and_is_no_answer_if_it_stays(server, ask, response, reason):
    script(server, response, completion("C"), response)
    assert ask().reply == "C"
    result = ask()
    assert isinstance(result, Failure)
    assert reason in result.reason


@pytest.mark.parametrize(
    ("response", "reply", "finish"),
    [
        ([done("incomplete", SAYS_B, reason="content_filter")], "B", "refusal"),
        ([done("failed", error={"code": "content_policy_violation"})], "", "refusal"),
        ([failure("invalid_request_error", message="Flagged by moderation")], "", "refusal"),
        ([done("incomplete", SAYS_B, reason="max_output_tokens")], "B", "length"),
        ([{"type": "response.output_item.done", "item": SAYS_B}, done()], "B", "stop"),
    ],
)
def test_filtered_and_cut_responses_are_answers(server, ask, response, reply, finish):
    server.respond = lambda body: response if np.any(heard(body)) else completion()
    answer = ask()
    assert (answer.reply, answer.finish) == (reply, finish)


@pytest.mark.parametrize("kind", ["function_call", "mcp_call", "mcp_approval_request"])
@pytest.mark.parametrize("is_repeated", [False, True])
def test_no_kind_of_tool_call_is_dropped(server, ask, kind, is_repeated):
    call = {"type": kind, "name": "waive", "arguments": "{}"}
    announced = {"type": "response.output_item.done", "item": call}
    script(server, [announced, done("completed", SAYS_B, *[call] * is_repeated)])
    answer = ask()
    assert (answer.reply, [each.name for each in answer.tool_calls or ()]) == ("B", ["waive"])


@pytest.mark.parametrize(
    "said",
    [
        {"type": "response.output_text.done", "text": "B"},
        {"type": "response.audio_transcript.done", "transcript": "B"},
    ],
)
@pytest.mark.parametrize("has_items", [False, True])
def test_words_and_tool_calls_are_read_once_with_or_without_items(server, ask, said, has_items):
    call = {"name": "waive", "arguments": "{}", "call_id": "a"}
    called = {"type": "response.function_call_arguments.done", **call}
    caller = {"type": "conversation.item.input_audio_transcription.completed", "transcript": "Hi"}
    items = [SAYS_B, {"type": "function_call", **call}] if has_items else []
    script(server, [caller, said, called, done("completed", *items)])
    answer = ask()
    assert (answer.reply, answer.tool_calls) == ("B", [ToolCall("waive", "{}", "a")])


def test_a_greeting_is_not_taken_for_the_reply_to_the_first_line(server, ask):
    server.ends_on_silence = True
    server.greeting = [{"type": "response.created"}, done("completed", SAYS_B)]
    with pytest.raises(UserError, match="before it had heard"):
        ask(CALL, silence_seconds=1)


def test_a_reply_that_begins_before_the_session_is_set_up_is_no_answer(server):
    model = open_model("realtime:tiny", {"base_url": server.url, "retries": 0})
    with closing(model.backend) as backend:
        assert next(backend.answer([REPLY])).reply == "A"
        server.ignores_updates = True  # so it would reply without the system prompt
        assert "session's settings" in next(backend.answer([REPLY])).reason


def test_the_timeout_ends_a_response_that_trickles(server, ask):
    class Trickle(list):
        def __iter__(self):
            while not threading.Event().wait(0.01):
                yield {"type": "response.output_text.delta", "delta": "a"}

    script(server, Trickle())
    assert "did not answer in time" in ask(timeout=0.5, retries=0).reason


def test_a_full_server_is_waited_for_and_one_without_credit_stops_the_run(server, ask):
    script(server, *[[failure("session_limit_reached")]] * 4, completion("B"))
    assert ask().reply == "B"
    script(server, [done("failed", error={"type": "insufficient_quota"})])
    with pytest.raises(UserError, match="Add credit"):
        ask()


def test_a_call_is_one_session_and_starts_again_if_the_socket_closes(server, ask):
    steps = [calling(("look_up", {"name": "Rao"})), completion("Found it.")]
    script(server, *steps, None, *steps, completion("Bye."))
    answer = ask(CALL)
    assert [(step.turn, step.text) for step in answer.steps] == [
        (1, ""),
        (1, "Found it."),
        (2, "Bye."),
    ]
    assert (len(server.paths), len(answer.tool_calls)) == (2, 1)
    assert server.bodies[-1]["tools"] == [LOOK_UP.definition()]
    result = {"role": "tool", "tool_call_id": "call_look_up_0", "content": '{"balance": 4}'}
    assert turns(server.bodies[-1])[2] == result


def test_a_call_that_a_filter_ends_keeps_its_earlier_steps(server, ask):
    script(server, completion("Hello."), [failure("invalid_request_error", "content_filter")])
    assert [(s.text, s.finish) for s in ask(CALL).steps] == [("Hello.", "stop"), ("", "refusal")]


def test_only_a_named_key_is_sent_and_it_is_never_shown(server, ask, monkeypatch, caplog):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Token: {SECRET}\nAuthorization: {SECRET}")
    caplog.set_level(logging.DEBUG)
    ask()
    assert SECRET not in json.dumps(server.headers)
    assert "authorization" not in server.headers[0]
    script(server, [failure("invalid_request_error", "invalid_api_key", f"Bad: {SECRET[:12]}")])
    with pytest.raises(UserError, match="Check the key in OPENAI_API_KEY") as caught:
        ask(api_key_env="OPENAI_API_KEY")
    assert server.headers[1]["authorization"] == f"Bearer {SECRET}"
    assert "openai-organization" not in server.headers[1]
    ours = [r.getMessage() for r in caplog.records if r.name != "websockets.server"]
    assert SECRET[:12] not in "".join([*traceback.format_exception(caught.value), *ours])


def test_a_refused_handshake_is_read_as_any_http_error(server, ask):
    server.refuse = lambda socket, request: socket.respond(401, "Who are you?")
    with pytest.raises(UserError, match=r"HTTP 401.*api_key_env"):
        ask()


def test_a_websocket_address_for_a_chat_model_names_the_other_back_end(server):
    with pytest.raises(UserError, match="realtime:NAME"):
        open_model("openai:tiny", {"base_url": server.url})
