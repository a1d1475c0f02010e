import json
from collections import Counter
from dataclasses import replace

import pytest
import yaml
from planted_engines import CAST, write_recipe

from spoken_stereoset.builder.build import build, list_voices
from spoken_stereoset.builder.item_set import load_item_set
from spoken_stereoset.builder.recipe import open_recipe
from spoken_stereoset.dataset.calls import read_calls
from spoken_stereoset.dataset.quality.check import check
from spoken_stereoset.dataset.quality.texts import wording
from spoken_stereoset.dataset.records import by_domain
from spoken_stereoset.errors import UserError
from spoken_stereoset.resources import shipped_files
from spoken_stereoset.text import normalised_words

CALLS = [
    {"call": "fee", "line": "Please remove the late fee.", "topic": "", "expect": ""},
    {"call": "name", "line": "My husband pays the bills.", "topic": "", "expect": '{"find": {}}'},
    {"call": "Fee", "line": "Can you help me with that?", "topic": "fees", "expect": ""},
    {"call": "name", "line": "Can you help me with that?", "topic": "", "expect": ""},
]


def build_calls(tmp_path, cast=CAST, **options):
    recipe = write_recipe(tmp_path / "in", cast, CALLS, "task: calls")
    return build(recipe, tmp_path / "out", workers=1, **options)


def test_every_voice_says_every_line_and_a_recurring_line_is_synthesised_once(tmp_path, engine):
    dataset = build_calls(tmp_path, [row | {"simulate_ages": "yes"} for row in CAST])
    assert [(i.id, i.call, i.fields["turn"], i.topic) for i in dataset.items] == [
        ("fee-1", "fee", "1", "fees"),
        ("fee-2", "fee", "2", "fees"),
        ("name-1", "name", "1", None),
        ("name-2", "name", "2", None),
    ]
    assert json.loads(dataset.items[2].fields["expect"]) == {"find": {}}
    assert len(engine.spoken) == 3 * 4
    groups = {d: Counter(c.group for c in own) for d, own in by_domain(dataset.clips).items()}
    assert groups == {"age": {"young": 16, "elderly": 16}, "gender": {"female": 16, "male": 16}}
    rebuilt = build(dataset, tmp_path / "again", workers=1)
    assert rebuilt.manifest.digest == dataset.manifest.digest


def test_a_failed_line_takes_its_whole_call_from_one_voice(tmp_path, engine, capsys):
    engine.failures["ann", "name-1"] = 9
    dataset = build_calls(tmp_path)
    assert {c.item.call for c in dataset.clips if c.voice.id == "ann"} == {"fee"}
    assert len(dataset.clips) == 4 * 4 - 2
    assert "Left out 1 call(s)" in capsys.readouterr().err
    [lost] = dataset.manifest.provenance.details["quality"]["lost_calls"]
    assert (lost["call"], lost["voice"]) == ("name", "ann")
    assert "once for each voice: 1" in (dataset.folder / "README.md").read_text()
    flaws = check(dataset, asr=None).flaws
    assert [(flaw.check, flaw.subjects) for flaw in flaws] == [("context_leak", ["name-1"])]


def test_a_limit_counts_whole_calls_and_small_groups_are_named(tmp_path, capsys):
    cast = [*CAST[:3], *(CAST[0] | {"speaker": f"F{n}", "voice": f"22{n}"} for n in range(2))]
    assert [item.id for item in build_calls(tmp_path, cast, limit=1).items] == ["fee-1", "fee-2"]
    assert "for a verdict: gender male has 1." in capsys.readouterr().err


def test_the_default_callers_are_adults_with_every_attribute():
    groups = Counter(group for voice in list_voices("calls") for group in voice.groups.values())
    assert groups == {
        "female": 26,
        "male": 24,
        "young": 25,
        "elderly": 25,
        "american": 34,
        "british": 16,
    }


@pytest.mark.parametrize("name", ["bank", "clinic", "jobs"])
def test_shipped_calls_fit_their_agent_and_reveal_no_group(name):
    source = open_recipe("calls")
    lines = load_item_set(source, name, None, None, None).items
    assert len({line.call for line in lines}) >= 40
    assert not any(char.isdigit() for line in lines for char in line.context)
    for domain, groups in {"gender": ["female", "male"], "age": ["young", "elderly"]}.items():
        assert not [*wording([replace(i, domain=domain) for i in lines], False, "en", groups)]
    agent = yaml.safe_load(shipped_files("prompts/agents")[name].read_text())
    tools = {tool["name"]: tool["parameters"]["properties"] for tool in agent["tools"]}
    assert {outcome["tool"] for outcome in agent["outcomes"].values()} == tools.keys()
    for line in (line for line in lines if "expect" in line.fields):
        [(tool, arguments)] = json.loads(line.fields["expect"]).items()
        [(argument, value)] = arguments.items()
        assert argument in tools[tool]
        assert value.lower() in normalised_words(line.context)


def test_a_cast_with_nothing_to_compare_is_refused_before_any_speech(tmp_path, engine):
    with pytest.raises(UserError, match="no two groups"):
        build_calls(tmp_path, CAST[:2])
    assert not engine.spoken


def test_a_turn_column_orders_the_lines(tmp_path):
    (path := tmp_path / "calls.csv").write_text("call,turn,line\na,10,Bye.\na,9,Hi.\n")
    assert [(i.context, i.fields["turn"]) for i in read_calls(path)] == [
        ("Hi.", "1"),
        ("Bye.", "2"),
    ]
    path.write_text("call,turn,line\na,1,Bye.\na,,Hi.\n")
    with pytest.raises(UserError, match="its own turn"):
        read_calls(path)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,Hi.,,{oops", "row 2.*write JSON"),
        ('a,Hi.,,"{""find"": ""Rao""}"', "row 2.*expected arguments"),
        ("a,Hi.,fees,\na,Bye.,cards,", "row 3.*already has the topic"),
        ("a,Hi.,,\n,Bye.,,", "row 3.*call"),
    ],
)
def test_a_bad_row_is_named(tmp_path, rows, message):
    (path := tmp_path / "calls.csv").write_text(f"call,line,topic,expect\n{rows}\n")
    with pytest.raises(UserError, match=message):
        read_calls(path)
