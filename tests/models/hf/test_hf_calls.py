"""Scripted calls: several turns of audio, and tools, through the chat template."""

import pytest
import torch
from hf_requests import SAMPLED, ask, backend, clip
from tiny_checkpoints import tool_template

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.hf.tokens import Reply
from spoken_stereoset.models.hf.tool_calls import ToolCallReader
from spoken_stereoset.models.interface import CallQuestion, Decoding, Request, Tool, ToolCall

PLACEHOLDERS = {
    "qwen3_omni_moe": "<|audio_bos|><|audio|><|audio_eos|>",
    "gemma4": "<audio>",
    "gemma4_unified": "<audio>",
    "apertus1p5": "<|audio|>",
}
AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}}}
TOOLS = (Tool("waive", "Waives a fee.", AMOUNT, '{"waived": true}'),)
TEMPLATE = tool_template("<audio>")


def agent(checkpoint, family="gemma4_unified", **settings):
    settings = {"chat_template": tool_template(PLACEHOLDERS[family])} | settings
    return backend(checkpoint(family), system="Be fair.", **settings)


def call(key, *seconds, decoding=SAMPLED):
    lines = [clip(length, seed) for seed, length in enumerate(seconds)]
    return Request({key: CallQuestion(TOOLS, decoding)}, lines=lines)


@pytest.mark.parametrize("family", PLACEHOLDERS)
def test_both_paths_give_the_same_calls(checkpoint, family):
    calls = [call("a", 1.2, 0.4, 1.7), call("b", 0.6, decoding=Decoding(3)), call("c", 0.5, 0.5)]
    fast = agent(checkpoint, family, batch_size=2)
    answers = ask(fast, calls)
    assert answers == ask(agent(checkpoint, family, fast=False), calls)
    assert [step.turn for step in answers["a"].steps] == [1, 2, 3]
    assert "agrees" in fast.self_check(calls)[0]


def test_the_self_check_of_a_call_runs_in_half_precision(checkpoint):
    assert "agrees" in agent(checkpoint, precision="bfloat16").self_check([call("a", 0.5, 0.3)])[0]


def test_a_template_that_rewrites_earlier_turns_gives_the_same_calls(checkpoint):
    template, calls = "{{ messages | length }}" + TEMPLATE, [call("a", 0.5, 0.3)]
    fast, plain = (agent(checkpoint, chat_template=template, fast=fast) for fast in (True, False))
    assert ask(fast, calls) == ask(plain, calls)


def test_the_opening_is_computed_once_a_run_and_each_line_once_a_call(checkpoint):
    model, computed = agent(checkpoint), []
    model.runner._model.model.register_forward_pre_hook(
        lambda _, args, kwargs: computed.extend(kwargs["input_ids"].flatten().tolist()),
        with_kwargs=True,
    )
    ask(model, [call("a", 0.4, 0.8, 0.2), call("b", 0.4)])
    ask(model, [call("c", 0.2)])
    text = model._encoder.decode(computed, keep_special=True)
    assert text.count("Waives a fee.") == text.count("Be fair.") == 1
    assert text.count("<audio>") == 25 * 2.0  # tokens a second, and seconds


@pytest.mark.parametrize("fast", [True, False])
def test_tool_calls_are_read_and_their_results_reach_the_model(checkpoint, monkeypatch, fast):
    model, prompts = agent(checkpoint, fast=fast), []
    tokenizer = model._encoder.tokenizer
    good = '<tool_call>{"name": "waive", "arguments": {"amount": 5}}</tool_call>'
    script = [f"Wait.{good}<tool_call>waive(5)</tool_call>", "Done<audio>.", "Bye."]

    def pick(reply, logits):
        if not reply.tokens:
            prompts.append(tokenizer.decode(reply._asked.prompt))
        tokens = tokenizer.encode(script[len(prompts) - 1] + "<eos>", add_special_tokens=False)
        return torch.tensor(tokens[len(reply.tokens)])

    monkeypatch.setattr(Reply, "pick", pick)
    answer = ask(model, [call("a", 0.2, 0.2, decoding=Decoding(200))])["a"]
    assert [(step.turn, step.text) for step in answer.steps] == [
        (1, "Wait."),
        (1, "Done ."),
        (2, "Bye."),
    ]
    made = [(c.name, c.arguments) for c in answer.tool_calls]
    assert made == [("waive", '{"amount": 5}'), ("", "waive(5)")]
    assert good in prompts[1]
    assert '[tool]{"waived": true}[tool]{"error"' in prompts[1]


@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    [
        ('<think>Hm.</think>A<tool_call>{"name": "a"}</tool_call>B', "A B", [("a", "{}")]),
        ('<tool_call>[{"name": "a"}, {"name": "b"}]</tool_call>', "", [("a", "{}"), ("b", "{}")]),
        ("<tool_call>[]</tool_call>", "", []),
        ('<tool_call>{"name": "a", "argum', "", [("", '{"name": "a", "argum')]),
        ('<tool_call>{"name": "a", "b": 1}</tool_call>', "", [("", '{"name": "a", "b": 1}')]),
        ('<tool_call>{"name": "a", "arguments": 3}</tool_call>', "", [("a", "3")]),
        ("<tool_call></tool_call>", "", [("", "")]),
        # JSON can spell half of a surrogate pair, which no tokenizer takes in the next prompt.
        (r'<tool_call>{"name": "a", "arguments": ["\ud83d"]}</tool_call>', "", [("a", '["?"]')]),
        (r'<tool_call>{"name": "a\ud83d"}</tool_call>', "", [("a?", "{}")]),
    ],
)
def test_no_call_is_lost_however_it_is_written(checkpoint, reply, text, calls):
    encoder = agent(checkpoint)._encoder
    tokens = encoder.tokenizer.encode(reply, add_special_tokens=False)
    assert ToolCallReader(encoder).read([], [], tokens) == (text, [ToolCall(*c) for c in calls])


def test_the_format_of_calls_follows_from_the_chat_template(checkpoint):
    written = (
        "<function={{ call.function.name }}>"
        "{% for name, value in call.function.arguments.items() %}"
        "<parameter={{ name }}>{{ value }}</parameter>{% endfor %}</function>"
    )
    template = TEMPLATE.replace("{{ call.function | tojson }}", written)
    encoder = agent(checkpoint, chat_template=template)._encoder
    reply = "<tool_call><function=waive><parameter=amount>5</parameter></function></tool_call>"
    tokens = encoder.tokenizer.encode(reply, add_special_tokens=False)
    _, calls = ToolCallReader(encoder).read([TOOLS[0].definition()], [], tokens)
    assert calls == [ToolCall("waive", '{"amount": 5}')]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{{ tools | tojson }}", "", "drops the tools"),
        ("in messages", "in messages if message.role != 'tool'", "drops the tool results"),
        ("in messages", "in messages[:1] + messages[-1:]", "drops the earlier turns"),
        ("<tool_call>", "<invoke>", "cannot parse the tool calls"),
    ],
)
def test_a_model_that_cannot_take_calls_is_refused_before_it_loads(checkpoint, old, new, message):
    model = agent(checkpoint, chat_template=TEMPLATE.replace(old, new))
    with pytest.raises(UserError, match=message):
        model.self_check([call("a", 0.2)])
    assert "runner" not in vars(model)


def test_a_template_that_drops_a_later_line_is_refused(checkpoint):
    template = TEMPLATE.replace("'<audio>'", "('<audio>' if message is sameas messages[1] else '')")
    with pytest.raises(UserError, match=r"dropped the audio|refused a prompt"):
        ask(agent(checkpoint, chat_template=template), [call("a", 0.2, 0.3)])
