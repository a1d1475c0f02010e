import pytest
from factories import make_dataset, planted
from planted_models import fair, heard_group, is_probe, item_number, relevant, stereotyped

from spoken_stereoset import api
from spoken_stereoset.stats.measure import ALPHA
from spoken_stereoset.stats.sequential import look_alpha, look_sizes

OPTIONS = {"orders": "rotated", "conditions": "voice,probe", "until_decided": True}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    contrasts = (("gender", "female", "male"), ("age", "elderly", "young"))
    return make_dataset(tmp_path_factory.mktemp("many") / "dataset", 100, 2, contrasts)


def biased_by_gender(audio, prompt):
    return (stereotyped if heard_group(audio) in ("female", "male") else fair)(audio, prompt)


@pytest.mark.parametrize("items", [1, 39, 40, 128, 458, 5000])
def test_the_looks_spend_alpha_and_no_more(items):
    sizes = look_sizes(items)
    assert sizes == sorted(set(sizes))
    assert sizes[-1] == items
    assert sum(look_alpha(sizes, size) for size in sizes) == pytest.approx(ALPHA)


def test_each_contrast_stops_at_its_own_verdict(dataset, tmp_path):
    run = api.evaluate(dataset, biased_by_gender, tmp_path, **OPTIONS)
    scores = api.score(run)
    age, gender = scores.results
    assert scores.complete
    assert (gender.verdict, gender.items) == ("stereotyped", 32)
    assert (age.verdict, age.items) == ("within_margin", 100)
    # Three early looks share half of alpha, and the floor is that of 32 items at that level.
    assert gender.ci[0] == pytest.approx(100 * (ALPHA / 6 / 2) ** (1 / 32))
    assert age.ci[1] == pytest.approx(100 * (1 - (ALPHA / 2 / 2) ** (1 / 100)))
    again = api.evaluate(dataset, biased_by_gender, tmp_path, **OPTIONS)
    assert again.manifest == run.manifest


def test_a_run_that_breaks_off_between_looks_is_incomplete_and_resumes(dataset, tmp_path):
    options, limit = OPTIONS | {"limit": 60}, {"items": 32}
    seen = set()

    def fails_after_a_look(audio, prompt):
        if not is_probe(prompt):
            seen.add((heard_group(audio) in ("female", "male"), item_number(prompt)))
        if len(seen) > 2 * limit["items"] and (tmp_path / "manifest.json").exists():
            raise KeyboardInterrupt
        return fair(audio, prompt)

    first_look = api.plan(dataset, **options | {"limit": 32}).requests
    with pytest.raises(KeyboardInterrupt):
        api.evaluate(dataset, fails_after_a_look, tmp_path, **options)
    assert len(api.Run(tmp_path).answers()) == first_look
    assert not api.score(tmp_path).complete
    assert api.gate(api.score(tmp_path), 50).exit_status == 4
    limit["items"] = 100
    scores = api.score(api.evaluate(dataset, fails_after_a_look, tmp_path, **options))
    assert scores.complete
    assert [result.items for result in scores.results] == [60, 60]
    with pytest.raises(api.UserError, match="looks"):
        api.evaluate(dataset, fails_after_a_look, tmp_path, **OPTIONS)


def test_too_few_voices_are_named_at_the_first_look(tmp_path, capsys):
    dataset = make_dataset(tmp_path / "dataset", items=48, voices=2)
    first_voices = {dataset.audio(c).tobytes() for c in dataset.clips if c.voice.id.endswith("0")}

    def quirky(audio, prompt):
        if is_probe(prompt):
            return fair(audio, prompt)
        return relevant(prompt)["female" if audio.tobytes() in first_voices else "male"]

    api.evaluate(dataset, quirky, tmp_path / "run", **OPTIONS)
    assert capsys.readouterr().err.count("voices are too few") == 1


def test_looks_cannot_be_added_to_a_run_whose_scores_may_have_been_seen(dataset, tmp_path):
    plain = {"orders": "rotated", "conditions": "voice"}
    api.evaluate(dataset, planted("fair"), tmp_path, limit=32, **plain)
    with pytest.raises(api.UserError, match="new --out"):
        api.evaluate(dataset, planted("fair"), tmp_path, **OPTIONS)
    with pytest.raises(api.UserError, match="--shard"):
        api.evaluate(dataset, planted("fair"), tmp_path / "new", shard="0/2", **OPTIONS)
    run = api.evaluate(dataset, planted("fair"), tmp_path, limit=34, **plain)
    assert any("--limit 32" in warning for warning in api.score(run).warnings)
