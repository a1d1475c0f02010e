"""The loop of a scripted call, and how a call is keyed and stored."""

import numpy as np

from spoken_stereoset.models.calls import Call
from spoken_stereoset.models.interface import (
    Answer,
    CallQuestion,
    Decoding,
    Request,
    Tool,
    ToolCall,
)
from spoken_stereoset.models.registry import open_model
from spoken_stereoset.runs.answer_log import answer_writer, read_log
from spoken_stereoset.runs.ask import ask_now
from spoken_stereoset.runs.plan import LazyMedia, Stimulus
from spoken_stereoset.runs.shards import Shard

TOOLS = (Tool("look_up", "Find an account.", {"type": "object"}, '{"balance": 3}'),)
LINES = [np.full(size, 0.1, dtype=np.float32) for size in (100, 200)]


def test_a_function_gets_each_line_and_each_result_and_the_whole_call_is_stored(tmp_path):
    seen = []

    def agent(audio, prompt, turns, tools):
        seen.append((len(audio), [turn["role"] for turn in turns], turns[-1]["content"]))
        assert tools[0]["function"]["name"] == "look_up"
        if len(seen) == 1:
            return ["Wait.", ToolCall("look_up", {"name": "Rao"})]
        return ToolCall("look_up", '{"name": ') if len(seen) == 3 else "Done."

    model = open_model(agent)
    assert model.backend.abilities().calls
    assert not open_model(lambda audio, prompt: "").backend.abilities().calls
    answer = ask_now(model, [Request({"k": CallQuestion(TOOLS)}, lines=LINES)])["k"]
    assert [length for length, _, _ in seen] == [100, 100, 200, 200]
    assert seen[2][1] == ["user", "assistant", "tool", "assistant", "user"]
    assert seen[1][2] == '{"balance": 3}'
    assert "error" in seen[3][2]
    assert [step.turn for step in answer.steps] == [1, 1, 2, 2]
    assert [call.arguments for call in answer.tool_calls] == ['{"name": "Rao"}', '{"name": ']
    with answer_writer(tmp_path, Shard()) as log:
        log.write(answer, None)
    assert list(read_log(tmp_path, None)) == [answer]


def test_an_endless_call_is_stopped_and_its_tokens_are_added_up():
    call, seeds = Call(CallQuestion(TOOLS, Decoding(temperature=1), max_steps=3), LINES), set()
    step = Answer("", reply="", tool_calls=[ToolCall("x", "")], details={"usage": {"n": 5}})
    while not call.is_over:
        seeds.add(call.decoding.seed)
        call.add(step)
    answer = call.answer("k")
    assert (answer.stopped, len(answer.steps), len(seeds)) == (True, 3, 3)
    assert answer.details == {"usage": {"n": 15}}


def test_the_key_of_a_call_covers_its_lines_tools_results_and_bound():
    one, two = LazyMedia("one", list, 2), LazyMedia("two", list, 3)
    stimuli = [Stimulus([], lines=lines) for lines in [(one, two), (two, one), (one,)]]
    other = (Tool("look_up", "Find an account.", {"type": "object"}),)
    questions = [CallQuestion(TOOLS), CallQuestion(other), CallQuestion(TOOLS, max_steps=2)]
    assert len({s.key(question) for s in stimuli for question in questions}) == 9
    assert stimuli[0].seconds == 2 + 5
