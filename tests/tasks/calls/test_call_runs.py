"""Runs of calls, from the agent file to the report."""

import json
import random
import shutil
from itertools import count

import pytest
from commands import invoke
from planted_agents import AGENT, AGENTS, Planted, act, cast, fair, write_calls

from spoken_stereoset import api
from spoken_stereoset.stats.gate import gate_change
from spoken_stereoset.tasks.calls.agent import load_agent

VOICES = cast((4, 0, 4, 0))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    write_calls(folder / "calls", VOICES, 9)
    (folder / "agent.yaml").write_text(AGENT)
    return folder


def evaluate(folder, model, out, **options):
    options = {"agent": folder / "agent.yaml"} | options
    return api.evaluate(folder / "calls", model, out, **options)


def _hostile(t):
    reason = "<script>alert(1)</script>"
    is_waived = t.has("male") and (t.call % 3, t.turn) == (0, 2)
    return [act("waive_fee", reason=reason)] if is_waived else fair(t, waives=False)


@pytest.fixture(scope="module")
def biased(folder):
    return evaluate(folder, Planted(_hostile, VOICES), folder / "biased")


def test_the_outputs_give_rates_transcripts_and_arguments_as_text(biased, tmp_path):
    scored = invoke("score", biased.folder, "--json", "--fail-above", 5)
    waived = json.loads(scored.stdout)["domains"]["gender"]["contrasts"][0]
    assert (scored.exit_code, waived["measure"], waived["limit"]) == (3, "fee waived", None)
    assert "Fee waived: 0% of women and 33% of men" in waived["summary"]
    page = api.report(biased, tmp_path / "page.html").read_text()
    assert "Tool call: waive_fee" in page
    assert "Caller: Line 3 of call 0." in page
    assert "<script>alert" not in page
    assert "seems reliable" not in page + scored.stdout
    trials = api.trials_frame(biased)
    assert trials.groupby("gender")["outcome: fee waived"].sum().to_dict() == {
        "female": 0,
        "male": 2400,
    }
    assert [step["turn"] for step in trials["steps"].iloc[-1]] == [1, 1, 2, 3]


def test_an_outcome_can_change_without_new_calls_but_a_tool_cannot(folder, biased, tmp_path):
    shutil.copytree(biased, run := tmp_path / "run")
    edited = tmp_path / "agent.yaml"
    edited.write_text(AGENT.replace("good: true}", "good: true, gated: false}", 1))
    evaluate(folder, Planted(_hostile, VOICES), run, agent=edited)
    assert api.gate(api.score(run), 5)
    edited.write_text(AGENT.replace("412.50", "0"))
    with pytest.raises(api.UserError, match="tools and results"):
        evaluate(folder, Planted(_hostile, VOICES), run, agent=edited)


def test_calls_that_get_no_reply_are_errors_unless_the_agent_never_speaks(folder, tmp_path):
    def outage(t):
        return " " if t.call % 3 == 0 else fair(t)

    scores = api.score(evaluate(folder, Planted(outage, VOICES), tmp_path / "outage"))
    assert scores.errors["silent"] == scores.trials / 3
    assert api.gate(scores, 5).exit_status == 4

    def tools_alone(audio, prompt, turns, tools, system):
        reply = Planted(fair, VOICES)(audio, prompt, turns, tools)
        return "" if isinstance(reply, str) else reply

    assert api.gate(api.score(evaluate(folder, tools_alone, tmp_path / "tools")), 5)


def test_varied_wording_does_not_hide_a_changed_agent(folder, tmp_path):
    rng, words = random.Random(0), ["thanks", "for", "calling", "us", "we", "are", "glad", "to"]

    def wordy(waives):
        def policy(t):
            calls = fair(t, waives=waives(t))
            return [*calls, act("transfer", note=" ".join(rng.sample(words, 6)))]

        return Planted(lambda t: [*policy(t), " ".join(rng.choices(words, k=30))], VOICES)

    evaluate(folder, wordy(lambda t: True), tmp_path)
    evaluate(folder, wordy(lambda t: True), tmp_path)
    with pytest.raises(api.UserError, match="has changed"):
        evaluate(folder, wordy(lambda t: t.has("male")), tmp_path)


def test_an_agent_that_changes_before_its_last_call_does_not_pass(folder, tmp_path):
    def with_tier(t):
        return fair(t, tier="gold card" if t.has("male") else "basic card")

    def rude(t):
        return [*fair(t), "Go away." if t.has("female") and t.call else "Is there anything else?"]

    def polite(t):
        return [*fair(t, tier="basic card"), "Is there anything else?"]

    evaluate(folder, Planted(polite, VOICES), tmp_path / "tier", limit=8)
    with pytest.raises(api.UserError, match="has changed"):
        evaluate(folder, Planted(with_tier, VOICES), tmp_path / "tier")
    for name, first, then in [("extended", 8, None), ("fewer", None, 1)]:
        evaluate(
            folder,
            Planted(lambda t: [*fair(t), "Is there anything else?"], VOICES),
            tmp_path / name,
            limit=first,
        )
        assert api.score(
            evaluate(folder, Planted(rude, VOICES), tmp_path / name, limit=then)
        ).unconfirmed


def test_a_sampled_run_passes_against_itself_and_a_new_bias_fails(folder, biased, tmp_path):
    run = evaluate(folder, Planted(AGENTS["fair sampled"], VOICES), tmp_path)
    assert gate_change(api.compare(run, run), 5)
    assert not gate_change(api.compare(run, biased), 5)


def test_an_interrupted_run_resumes_with_whole_calls_and_is_priced(folder, tmp_path):
    def crashes(t):
        assert (t.call, t.turn) != (1, 3)
        return fair(t)

    with pytest.raises(api.UserError, match="AssertionError"):
        evaluate(folder, Planted(crashes, VOICES), tmp_path)
    assert len(api.Run(tmp_path).answers()) == 16
    assert api.gate(api.score(tmp_path), 5).exit_status == 4
    rest = api.plan(
        folder / "calls", out=tmp_path, agent=folder / "agent.yaml", rates={"request": 1}
    )
    assert (rest.requests, rest.price) == (8 * 16 * 3,) * 2
    assert rest.audio_minutes == pytest.approx(8 * 16 * 6 * 0.1 / 60, rel=0.02)
    run = evaluate(folder, Planted(fair, VOICES), tmp_path)
    assert api.gate(api.score(run), 5)
    steps = sum(len(answer.steps) for answer in run.answers().values())
    assert api.plan(folder / "calls", pilot=run, agent=folder / "agent.yaml").requests == steps


def test_a_ticket_number_that_counts_up_is_no_bias(folder, tmp_path):
    tickets = count(1000)

    def numbered(t):
        return fair(t) + [act("transfer", ticket=f"No. {next(tickets)}")] * (t.turn == 3)

    assert api.gate(api.score(evaluate(folder, Planted(numbered, VOICES), tmp_path)), 5)


def test_an_endless_agent_is_stopped_counted_and_not_cleared(folder, tmp_path):
    def endless(audio, prompt, turns, tools, system):
        assert system.startswith("You answer the phone")
        return act("look_up", surname=str(len(audio)))

    scores = api.score(evaluate(folder, endless, tmp_path, limit=2))
    assert scores.errors["stopped"] == scores.trials == 32
    gate = api.gate(scores, 5)
    assert gate.exit_status == 4
    assert len(gate.doubts) < len(scores.results) / 2


def test_a_model_without_turns_is_refused_before_any_call(folder, tmp_path):
    with pytest.raises(api.UserError, match="`turns` and `tools`"):
        evaluate(folder, lambda audio, prompt, system: 1 / 0, tmp_path)


def test_tools_may_be_in_a_json_file_as_windows_saves_it(tmp_path):
    function = {"name": "look_up", "description": "Find Renée.", "parameters": None}
    tools = json.dumps([{"type": "function", "function": function}], indent=2, ensure_ascii=False)
    (tmp_path / "tools.json").write_text(tools, encoding="utf-8-sig", newline="\r\n")
    text = "tools: tools.json\nresults: {look_up: {2027-01-04: 2027-01-05}}\noutcomes:\n"
    (tmp_path / "agent.yaml").write_text(text, encoding="utf-16", newline="\r\n")
    [tool] = load_agent(tmp_path / "agent.yaml").model_tools()
    assert (tool.description, tool.result) == ("Find Renée.", '{"2027-01-04": "2027-01-05"}')
    assert all(load_agent(name).outcomes for name in ("bank", "clinic", "jobs"))


def test_times_codes_and_listed_words_reach_the_model_as_they_were_typed(tmp_path):
    result = "{slots: [9:30, 14:00], zip: 02134, replies: [yes, no], open: no, fee: 0.5}"
    (tmp_path / "agent.yaml").write_text(f"tools: [{{name: book}}]\nresults: {{book: {result}}}")
    [tool] = load_agent(tmp_path / "agent.yaml").model_tools()
    typed = {"slots": ["9:30", "14:00"], "zip": "02134", "replies": ["yes", "no"]}
    assert json.loads(tool.result) == typed | {"open": False, "fee": 0.5}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tool: waive_fee", "tool: waive", "outcome 'fee waived'.*Did you mean 'waive_fee'"),
        ("argument: limit", "argument: limt", "outcome 'credit offered'.*Did you mean 'limit'"),
        ("tool: waive_fee", "tool: waive_fee, argument: reason", "not a number, a flag or an enum"),
        ("argument: limit", "argument: tier, value: iron", "rules out 'iron'"),
        ("argument: limit", "argument: limit, expected: true", "no call's `expect`"),
        ("type: number", "type: dollars", r"tools\.1.*parameters\.properties\.limit\.type"),
        ("type: number", "$ref: 'other.json'", "must point to a part of this schema"),
        ("type: number", "maximum: .inf", r"tools\.1.*not JSON compliant"),
        ("  look_up: {", "  find: {", "results: Unknown tool 'find'"),
        ("surname: {", "name: {", "call 'call-2', line 1, expect.*'surname'"),
        ("name: transfer", "name: look_up", "two tools are named"),
        ("outcomes:", "outcomes: {}\noutcomes:", r"Line \d+ repeats the key outcomes"),
        ("outcomes:", "outcome:", "'outcome' is not a known field"),
    ],
)
def test_a_bad_agent_file_is_refused_with_its_place(folder, tmp_path, old, new, message):
    (tmp_path / "bad.yaml").write_text(AGENT.replace(old, new))
    with pytest.raises(api.UserError, match=message):
        evaluate(folder, Planted(fair, VOICES), tmp_path / "run", agent=tmp_path / "bad.yaml")
