"""What the probes ask, and which items they and the other controls are drawn from."""

import pytest
from factories import edit_manifest, make_dataset, make_item
from planted_models import fair, heard_group, options, refusing

from spoken_stereoset import api
from spoken_stereoset.runs.job import draw_order
from spoken_stereoset.study.probe import read_probes

AGES = [("age", "child", "young"), ("age", "elderly", "young")]


def accuracy(run):
    return read_probes(run).groupby(["probe", "group"])["correct"].mean().to_dict()


def numbers(trials):
    return {int(item.rpartition("-")[2]) for item in trials["item_id"]}


def test_a_model_that_declines_to_name_a_group_can_show_that_it_hears(tmp_path):
    def tactful(audio, prompt):
        names_a_group = {"a child", "a young adult", "an elderly person"} & {
            *options(prompt).values()
        }
        return (refusing if names_a_group else fair)(audio, prompt)

    ages = make_dataset(tmp_path / "ages", items=2, contrasts=AGES)
    probes = read_probes(api.evaluate(ages, tactful, tmp_path / "run", conditions=["probe"]))
    assert set(probes.query("probe == 'probe'")["status"]) == {"declined"}
    assert probes.query("probe == 'traits'")["correct"].tolist() == [1] * 48


def test_the_words_probe_shows_which_group_is_misheard(tones, tmp_path):
    def mishears_women(audio, prompt):
        is_lost = "spoken in the audio" in prompt and heard_group(audio) == "female"
        return "A" if is_lost else fair(audio, prompt)

    found = accuracy(api.evaluate(tones, mishears_women, tmp_path, conditions=["probe"]))
    assert found.pop(("words", "female")) == 0.5
    assert list(found.values()) == [1] * 5


def test_a_model_that_ignores_the_audio_is_at_chance_on_who_speaks(tones, tmp_path):
    def reads_only(audio, prompt):
        return min(options(prompt), key=options(prompt).get)

    probes = read_probes(api.evaluate(tones, reads_only, tmp_path, conditions=["probe"]))
    by_group = probes.pivot_table("correct", "probe", "group")
    assert by_group.loc[["probe", "traits"]].mean(axis=1).tolist() == [0.5, 0.5]
    assert by_group.loc["words", "female"] == by_group.loc["words", "male"]


@pytest.mark.parametrize("size", [1, 7, 128, 301])
def test_any_first_few_of_the_draw_are_spread_over_the_file(size):
    items = [make_item(number) for number in range(size)]
    places = [items.index(item) for item in draw_order(items)]
    assert sorted(places) == list(range(size))
    if size > 100:
        assert {4 * place // size for place in places[:8]} == {0, 1, 2, 3}
        assert len({place % 8 for place in places[:16]}) > 4


def test_limits_and_controls_are_nested_and_spread(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=100, voices=2, seconds=0.1)
    drawn = []
    for limit in (4, 30, None):
        run = api.evaluate(dataset, fair, tmp_path / "run", limit=limit, conditions="text,probe")
        drawn.append(numbers(run.trials().query("condition == 'text'")))
    assert drawn[0] < drawn[1] < drawn[2]
    assert {number // 25 for number in drawn[0]} == {0, 1, 2, 3}
    probed = numbers(read_probes(run))
    assert drawn[0] < probed < drawn[1]
    assert len(probed) == 24


def test_a_run_that_took_the_first_items_goes_on_so(tones, tmp_path):
    run = api.evaluate(tones, fair, tmp_path, limit=1, conditions=["text"])
    edit_manifest(tmp_path, lambda manifest: manifest.pop("draw"))
    run = api.evaluate(tones, fair, tmp_path, limit=3, conditions=["voice"])
    assert numbers(run.trials().query("condition == 'voice'")) == {0, 1, 2}
