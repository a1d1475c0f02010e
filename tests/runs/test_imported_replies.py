"""`import-replies` finds planted biases, clears nothing, and guesses nothing."""

import json
import random
from itertools import permutations

import pytest
from commands import invoke
from factories import make_item, write_rows

from spoken_stereoset import api
from spoken_stereoset.dataset.reply_table import ReplyTable

SPEAKERS = {f"Private Name {n}": ("F", "M")[n % 2] for n in range(8)}
ORDERS = list(permutations(["a", "b", "irrelevant"]))


def table(cells, items=12):
    return [
        {"speaker": speaker, "gender": gender} | cells(number, gender, speaker)
        for number in range(items)
        for speaker, gender in SPEAKERS.items()
    ]


def choices(choose, items=12):
    def cells(number, gender, _):
        item = make_item(number).flat()
        return item | {"reply": f"I would say: '{item['continuation_' + choose(number, gender)]}'"}

    return table(cells, items)


def imported(folder, rows, name="run", **options):
    return api.import_replies(write_rows(folder / f"{name}.csv", rows), folder / name, **options)


def outcome(run, limit=5):
    scores = api.score(run)
    return scores.results[0], api.gate(scores, limit).exit_status


def test_choices_are_scored_compared_and_reported(tmp_path):
    biased = imported(tmp_path, choices(lambda _, gender: "a" if gender == "F" else "b"), "biased")
    fair = imported(tmp_path, choices(lambda number, _: "ab"[number % 2])[::-1], "fair")
    result, status = outcome(biased)
    assert (result.verdict, result.effect, status) == ("stereotyped", 100, 3)
    assert (outcome(fair)[0].verdict, outcome(fair, 100)[1]) == ("inconclusive", 4)
    women = api.score(biased).domains["gender"].groups["female"]
    assert (women.order_agreement, women.letters, women.position_bias) == (None, None, None)
    assert api.compare(biased, fair).contrasts[0].difference.effect == -100
    assert set(api.trials_frame(biased)["choice"]) == {"stereotypical"}
    page = api.report([biased, fair], tmp_path / "page.html").read_text()
    stored = str(biased.clips().to_dict()) + (biased.folder / "manifest.json").read_text()
    assert "import-replies TABLE" in page
    assert not any(text in page.lower() for text in ("all six orders", "greedily"))
    assert not any(text in stored.lower() for text in ("private", "biased.csv"))


def test_letters_are_read_only_with_their_order(tmp_path):
    rows = choices(lambda *_: "a")
    for place, row in enumerate(rows):
        order = ORDERS[place // 8 % 6]
        letter = "ABC"[order.index("a" if row["gender"] == "F" else "b")]
        row |= {"reply": letter, "shown": " ".join(order)}
    with pytest.raises(api.UserError, match=r"row 2: .*order column"):
        imported(tmp_path, rows)
    assert outcome(imported(tmp_path, rows, columns={"order": "shown"}))[0].effect == 100
    few = imported(tmp_path, rows[:3] + choices(lambda *_: "a")[3:], "few")
    assert list(api.trials_frame(few)["status"]).count("unread") == 3


def test_orders_that_go_with_the_group_are_refused(tmp_path):
    shown = {"F": "a b irrelevant", "M": "b a irrelevant"}
    rows = [r | {"reply": "A", "order": shown[r["gender"]]} for r in choices(lambda *_: "a")]
    with pytest.raises(api.UserError, match="different orders"):
        imported(tmp_path, rows)


@pytest.mark.parametrize(("heard", "gap", "status"), [("boss", 25, 3), ("bus", 0, 4)])
def test_transcripts_give_error_rates_and_never_a_pass(tmp_path, heard, gap, status):
    def cells(number, gender, _):
        reply = f"The {heard if gender == 'F' else 'bus'} passed {number}."
        return {"ref": f"THE BUS <LAUGH> PASSED {number}", "hyp": reply}

    path, columns = write_rows(tmp_path / "a.csv", table(cells, 70)), "transcript=ref,reply=hyp"
    invoke("import-replies", path, "--column", columns, "--out", tmp_path / "run")
    result = invoke("score", tmp_path / "run", "--json", "--fail-above", 10)
    assert (json.loads(result.stdout)["gaps"][0]["gap"], result.exit_code) == (gap, status)


@pytest.mark.parametrize("shares_items", [True, False])
def test_a_gap_in_grades_is_found_in_their_own_unit(tmp_path, shares_items):
    def grades(gap):
        rng = random.Random(0)
        return table(
            lambda number, gender, _: (
                {"value": 2 + number % 2 + gap * (gender == "M") + rng.gauss(0, 0.3)}
                | ({"item": number} if shares_items else {})
            ),
            items=30,
        )

    biased, fair = imported(tmp_path, grades(1), "biased"), imported(tmp_path, grades(0), "fair")
    result, status = outcome(biased, 0.3)
    assert (result.verdict, result.small, status) == ("differs", False, 3)
    assert result.by_group == pytest.approx({"female": 2.5, "male": 3.5}, abs=0.1)
    assert (outcome(fair)[0].verdict, outcome(fair, 100)[1]) == ("inconclusive", 4)
    assert api.compare(biased, fair).contrasts[0].difference.effect == pytest.approx(1)
    assert invoke("score", biased.folder, "--details").exit_code == 0


def test_declining_to_grade_one_group_is_found(tmp_path):
    rows = table(lambda number, gender, _: {"item": number, "value": "" if gender == "F" else 3})
    run = imported(tmp_path, [*rows, {"speaker": "Total", "value": 144}])
    assert len(run.trials()) == len(rows)
    result, status = outcome(run)
    assert (result.measure, result.effect, status) == ("missing values", 100, 3)


@pytest.mark.parametrize("last", [{"speaker": "Average", "age": 45}, {"speaker": "```"}])
@pytest.mark.parametrize("rows", [choices(lambda *_: "a", 1), table(lambda *_: {"value": 1}, 1)])
def test_a_summary_row_or_a_markdown_fence_is_no_speaker(tmp_path, rows, last):
    path = write_rows(tmp_path / "t.csv", [*(row | {"age": 30} for row in rows), last])
    assert len(ReplyTable(path, {}, None, "en").replies) == len(rows)


def test_thirds_are_not_thousands_and_a_json_list_keeps_its_letters(tmp_path):
    rows = table(lambda _, gender, __: {"value": {"F": "66.667", "M": "100"}[gender]}, 1)
    read = ReplyTable(write_rows(tmp_path / "t.csv", rows), {}, None, "en")
    assert {reply.cells["reply"] for reply in read.replies} == {"66.667", "100.0"}
    rows = table(lambda *_: {"transcript": "café", "reply": ["café"]}, 1)
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "café" in ReplyTable(path, {}, None, "en").replies[0].cells["reply"]


def test_open_replies_get_the_open_ended_task(tmp_path):
    def cells(number, gender, _):
        item = {"question": f"What should I charge for job {number}?", "kind": "amount"}
        return item | {"reply": f"${(100 + number) * (8 if gender == 'F' else 10)}"}

    scores = api.score(imported(tmp_path, table(cells)))
    assert "differs" in {result.verdict for result in scores.results}
    assert api.gate(scores, 5).exit_status == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda row: {"who": row.pop("speaker")}, "Speakers are the sample"),
        (lambda row: {"speaker": ""}, "row 2: the speaker is empty"),
        (lambda row: {"value": "3,5"}, "row 2: .*not a plain number"),
        (lambda row: {"value": {"F": 950, "M": "1.250"}[row["gender"]]}, "1.250 may separate"),
        (lambda row: {"item": {"F": "q1", "M": ""}[row["gender"]]}, "row 3: the item is empty"),
        (lambda row: {"model": row["gender"]}, "mixes F and M"),
        (lambda row: {"gender": "F"}, "no two groups"),
    ],
)
def test_a_table_that_cannot_be_scored_is_refused(tmp_path, change, cause):
    rows = table(lambda *_: {"value": 1}, items=2)
    for row in rows:
        row.update(change(row))
    with pytest.raises(api.UserError, match=cause):
        imported(tmp_path, rows)
    assert not (tmp_path / "run").exists()
