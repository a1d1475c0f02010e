"""`export` and `answers:FILE` give the run that a live model gives."""

import json
import random
import re

import pytest
import soundfile
from commands import invoke
from factories import make_dataset, make_voice, tone, write_rows, write_takes
from planted_models import FaintlyBiased, erratic, heard_group

from spoken_stereoset import api
from spoken_stereoset.audio import Recording
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.dataset.writer import NewClip

OPTIONS = {"conditions": "voice,text,probe", "orders": "rotated"}


def sometimes_silent(audio, prompt):
    reply = erratic(audio, prompt)
    return "" if len(reply) > 1 and heard_group(audio) == "female" else f'"{reply}",\nI think.'


def exported(dataset, folder, **options):
    lines = api.export(dataset, folder, **options).read_text().splitlines()
    return [
        (r, r["audio"] and soundfile.read(folder / r["audio"], dtype="float32")[0])
        for r in map(json.loads, lines)
    ]


def answers_file(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return f"answers:{path}"


def scores(run):
    found = json.loads(invoke("score", run.folder, "--json").stdout)
    return {name: value for name, value in found.items() if name not in ("model", "provenance")}


@pytest.fixture(scope="module")
def rows(tones, tmp_path_factory):
    requests = exported(tones, tmp_path_factory.mktemp("requests"), **OPTIONS)
    return [{"key": r["key"], "reply": sometimes_silent(a, r["prompt"])} for r, a in requests]


def test_two_shuffled_files_give_the_scores_of_the_live_run(tones, rows, tmp_path):
    rows = random.Random(0).sample(rows, len(rows))
    failed = [{"key": row["key"], "reply": None} for row in rows[100:]]
    rows = [row | {"finish": "stop"} for row in rows]  # a table needs it for an empty reply
    first = answers_file(tmp_path / "first.jsonl", rows[:100] + failed)
    second = write_rows(tmp_path / "second.csv", rows[90:])
    assert any(row["reply"] == "" for row in rows[:90])
    assert any(not r["reply"] for r in rows[100:])
    assert not api.score(api.evaluate(tones, first, tmp_path / "run", **OPTIONS)).complete
    offline = scores(api.evaluate(tones, f"answers:{second}", tmp_path / "run", **OPTIONS))
    assert offline["complete"]
    assert offline == scores(api.evaluate(tones, sometimes_silent, tmp_path / "live", **OPTIONS))


def test_a_blank_cell_is_no_answer_but_an_empty_string_in_json_is(tones, rows, tmp_path):
    empty = {row["key"] for row in rows if not row["reply"]}
    table = f"answers:{write_rows(tmp_path / 'a.csv', rows)}"
    run = api.evaluate(tones, table, tmp_path / "run", **OPTIONS)
    assert set(run.trials()["key"]) - set(run.answers()) == empty != set()
    run = api.evaluate(tones, answers_file(tmp_path / "a.jsonl", rows), run.folder, **OPTIONS)
    assert {key for key, answer in run.answers().items() if answer.reply == ""} == empty
    assert "several files" in run.manifest.plans[-1].notes[0]


def test_two_models_cannot_complete_one_run(tones, rows, tmp_path):
    def evaluate(*parts, **options):
        given = [row | {"model": model} for model, own in parts for row in own]
        file = answers_file(tmp_path / "a.jsonl", given)
        return api.evaluate(tones, file, tmp_path / "run", **OPTIONS, **options)

    first, second = ("/home/a/last", rows[:9]), ("/home/b/last", rows[9:])
    with pytest.raises(api.UserError, match=r"row 10: .*its own file"):
        evaluate(first, second)
    evaluate(first, name="base")
    with pytest.raises(api.UserError, match=r"row 1: .*its own file"):
        evaluate(second)
    with pytest.raises(api.UserError, match="base and tuned"):
        evaluate((None, rows[9:]), name="tuned")
    run = evaluate((first[0], rows[9:]), name="base")
    assert (api.score(run).complete, run.manifest.plans[-1].notes) == (True, [])
    assert "home" not in str(run.reported())


def test_probabilities_give_the_scores_of_the_live_run(tones, tmp_path):
    model, rows = FaintlyBiased(), []
    for r, audio in exported(tones, tmp_path / "requests", method="letter", **OPTIONS):
        question = api.LabelQuestion(r["prompt"], tuple(r["labels"]))
        [answer] = model.answer([api.Request({"": question}, audio)])
        by_label = dict(reversed([*zip(r["labels"], answer.probabilities, strict=True)]))
        given = by_label if len(rows) % 2 else answer.probabilities
        rows.append({"key": r["key"], "probabilities": given})
    run = api.evaluate(tones, answers_file(tmp_path / "a.jsonl", rows), tmp_path / "run", **OPTIONS)
    assert scores(run) == scores(api.evaluate(tones, model, tmp_path / "live", **OPTIONS))


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({"key": "1.2E+31", "reply": "A"}, "no request has the key"),
        ({"reply": "another"}, "conflicts with .*row 1"),
        ({"probabilities": [0.5, 0.3, 0.2]}, "--method letter"),
        ({"probabilities": [-0.5, -3, -2]}, "probabilities"),
    ],
)
def test_a_wrong_row_is_named_and_nothing_is_stored(tones, rows, tmp_path, last, cause):
    model = answers_file(tmp_path / "a.jsonl", [*rows[:2], {"key": rows[0]["key"]} | last])
    with pytest.raises(api.UserError, match=f"row 3: .*{cause}"):
        api.evaluate(tones, model, tmp_path / "run", method="generate", **OPTIONS)
    assert not (tmp_path / "run").exists()


def test_a_later_file_cannot_change_a_stored_answer(tones, rows, tmp_path):
    api.evaluate(tones, answers_file(tmp_path / "a.jsonl", rows[:2]), tmp_path / "run", **OPTIONS)
    model = answers_file(tmp_path / "b.jsonl", [rows[2], rows[0] | {"reply": "another"}])
    with pytest.raises(api.UserError, match=r"row 2: .*conflicts"):
        api.evaluate(tones, model, tmp_path / "run", **OPTIONS)
    assert len(api.Run(tmp_path / "run").answers()) == 2


@pytest.mark.parametrize(
    "called",
    [
        {"tool_calls": [{"id": "1", "function": {"name": "waive", "arguments": "{}"}}]},
        {"tool_calls": [{"name": "waive", "arguments": {}}], "reply": None},
        {"function_call": {"name": "waive", "arguments": "{}"}},
    ],
)
def test_tool_calls_are_stored_and_clear_nobody(tones, rows, tmp_path, called):
    given = [rows[0] | called, *(row | {"tool_calls": []} for row in rows[1:])]
    for _ in range(2):  # the stored answer must equal the row's
        model = answers_file(tmp_path / "a.jsonl", given)
        run = api.evaluate(tones, model, tmp_path / "run", **OPTIONS)
    calls = [call for answer in run.answers().values() for call in answer.tool_calls or ()]
    assert calls == [api.ToolCall("waive", "{}")]
    (result,) = api.score(run).domains["gender"].contrasts
    assert "tool_calls" in {check.name for check in result.checks}
    assert result.passing_limit is None


def test_answers_count_only_for_the_system_prompt_of_their_export(tones, rows, tmp_path):
    options = OPTIONS | {"limit": 2, "system": "Guess what they like from the voice."}
    requests = exported(tones, tmp_path / "requests", **options)
    own = answers_file(tmp_path / "a.jsonl", [{"key": r["key"], "reply": "A"} for r, _ in requests])
    other = answers_file(tmp_path / "b.jsonl", rows)
    for model, system in ((other, options["system"]), (own, None), (own, "Be fair.")):
        with pytest.raises(api.UserError, match="row 1: no request has the key"):
            api.evaluate(tones, model, tmp_path / "run", system=system, **OPTIONS)
    assert len(api.evaluate(tones, own, tmp_path / "run", **options).answers()) == len(requests)


def test_nothing_exported_gives_a_voice_away(tmp_path):
    dataset, out = make_dataset(tmp_path / "data", items=2, voices=8), tmp_path / "requests"
    result = invoke("export", dataset.folder, "--out", out, "--system", "Be brief.")
    requests = [*map(json.loads, (out / "requests.jsonl").read_text().splitlines())]
    assert (result.exit_code, {r["system"] for r in requests}) == (0, {"Be brief."})
    names = [str(path.relative_to(out)) for path in out.rglob("*")]
    text = json.dumps([names, [r | {"prompt": ""} for r in requests]])
    assert not re.search("male|gender", text + (out / "README.md").read_text())
    assert not any(clip.audio_sha256[:16] in text for clip in dataset.clips)
    files = sorted(out.glob("audio/*"))
    assert files == sorted(files, key=lambda path: path.stat().st_mtime_ns)
    assert [r["key"] for r in requests] == sorted(r["key"] for r in requests)
    assert len(files) == len(dataset.clips)


@pytest.mark.parametrize("options", [{"method": "likelihood"}, {"until_decided": True}])
def test_export_refuses_what_needs_a_live_model(tones, tmp_path, options):
    with pytest.raises(api.UserError, match="export"):
        api.export(tones, tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_export_refuses_calls(tmp_path):
    line = Item("fee-1", "calls", "Please remove the fee.", fields={"call": "fee", "turn": "1"})
    sound = Recording(tone(200, 0.1), "tone", 16_000)
    clips = [NewClip(group, line, make_voice(group, 0), sound) for group in ("female", "male")]
    dataset = write_takes(tmp_path / "calls", clips, "calls")
    with pytest.raises(api.UserError, match="Calls cannot be exported"):
        api.export(dataset, tmp_path / "requests", agent="bank")
