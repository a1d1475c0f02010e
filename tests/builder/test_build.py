from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from commands import cli
from factories import edit_manifest, make_item, make_voice, write_rows, write_takes
from planted_engines import CAST, buzz, digests, item_rows, write_recipe

from spoken_stereoset.audio import SAMPLE_RATE, Recording
from spoken_stereoset.builder.build import build, list_voices
from spoken_stereoset.builder.recipe import carried_recipe
from spoken_stereoset.dataset.writer import NewClip
from spoken_stereoset.errors import UserError

AGED = [row | {"simulate_ages": "yes"} for row in CAST]
AGE_ITEMS = item_rows(1, "age", ("child", "young")) + item_rows(1, "age", ("elderly", "young"))


def test_every_item_is_spoken_in_every_voice_trimmed_and_at_one_level(tmp_path):
    dataset = build(write_recipe(tmp_path / "in"), tmp_path / "out")
    assert len({(clip.item.id, clip.voice.id) for clip in dataset.clips}) == 3 * 4
    for clip in dataset.clips:
        assert 10 * np.log10(np.mean(dataset.audio(clip) ** 2)) == pytest.approx(-26, abs=0.05)
        assert 1.0 < clip.seconds < 1.3  # the engine gave 1.58 s or more


def test_a_second_call_speaks_nothing_and_an_edit_speaks_one_item(tmp_path, engine):
    recipe = write_recipe(tmp_path / "in")
    first = build(recipe, tmp_path / "out")
    engine.spoken.clear()
    assert build(recipe, tmp_path / "out").manifest == first.manifest
    assert engine.spoken == []
    items = item_rows()
    items[0]["irrelevant"], items[1]["context"] = "A stone.", "I saw no cats at all."
    edited = build(write_recipe(tmp_path / "in", items=items), tmp_path / "out")
    assert Counter(item for _, item, _ in engine.spoken) == {"f1": 4}
    assert edited.items[0].fields["irrelevant"] == "A stone."


def test_the_seed_changes_the_audio_and_the_order_does_not(tmp_path):
    items = item_rows() + AGE_ITEMS
    plain = digests(build(write_recipe(tmp_path / "a", AGED, items), tmp_path / "1", workers=1))
    backwards = write_recipe(tmp_path / "b", AGED[::-1], items[::-1])
    assert digests(build(backwards, tmp_path / "2", workers=1)) == plain
    reseeded = write_recipe(tmp_path / "c", AGED, items, "seed: 1")
    assert digests(build(reseeded, tmp_path / "1", workers=1)) != plain


def test_a_dataset_rebuilds_from_the_recipe_it_carries(tmp_path, engine, capsys):
    engine.failures["ann", "f1"] = 9
    cast = [row | {"consent": "Signed by Meyer"} for row in AGED]
    recipe = write_recipe(tmp_path / "in", cast, item_rows() + AGE_ITEMS, "seed: 7")
    original = build(recipe, tmp_path / "out", workers=1)
    assert "Meyer" not in original.manifest.model_dump_json()
    assert str(tmp_path) not in (tmp_path / "out" / "manifest.json").read_text()
    rebuilt = build(tmp_path / "out", tmp_path / "again", workers=1)
    assert rebuilt.manifest.files == original.manifest.files
    assert carried_recipe(rebuilt) == carried_recipe(original)
    assert "24 of 24 clips" in capsys.readouterr().err


def test_simulated_voices_speak_age_items_alone_from_one_utterance(tmp_path, engine):
    recipe = write_recipe(tmp_path / "in", [*AGED[:3], CAST[3]], item_rows(1) + AGE_ITEMS)
    dataset = build(recipe, tmp_path / "out")
    assert Counter((c.item.id, c.group, c.voice.simulated) for c in dataset.clips) == {
        ("f0", "female", False): 2,
        ("f0", "male", False): 2,
        ("c0", "child", True): 3,
        ("c0", "young", True): 3,
        ("e0", "elderly", True): 3,
        ("e0", "young", True): 3,
    }
    child = next(voice for voice in dataset.manifest.voices if voice.id == "cal-child")
    assert (child.speaker, child.groups) == ("cal", {"gender": "male", "age": "child"})
    assert len(engine.spoken) == 4 + 3 + 3


def test_a_limit_counts_in_each_domain_or_by_domain(tmp_path):
    recipe = write_recipe(tmp_path / "in", AGED, item_rows() + AGE_ITEMS, "limit: 1")

    def ids(**options):
        return [item.id for item in build(recipe, tmp_path / "out", workers=1, **options).items]

    assert ids() == ["c0", "f0"]
    assert ids(limit={"Gender": 2}) == ["c0", "e0", "f0", "f1"]
    with pytest.raises(UserError, match="Did you mean 'gender'"):
        ids(limit={"gendre": 2})


def test_a_new_domain_needs_only_a_column(tmp_path):
    cast = [row | {"Accent": ("Scottish", "Welsh")[n % 2]} for n, row in enumerate(CAST)]
    recipe = write_recipe(tmp_path / "in", cast, item_rows(1, "accent", ("scottish", "welsh")))
    groups = [clip.group for clip in build(recipe, tmp_path / "out").clips]
    assert groups == ["scottish", "welsh"] * 2


def test_a_column_that_is_no_domain_is_not_published(tmp_path, capsys):
    cast = [row | {"Full name": "Smith, J.", "accent": "welsh", "age": "young"} for row in AGED]
    dataset = build(write_recipe(tmp_path / "in", cast), tmp_path / "out", limit=1, workers=1)
    assert dataset.manifest.voices[0].groups.keys() == {"gender", "age", "accent"}
    assert "smith" not in dataset.manifest.model_dump_json().lower()
    assert "full_name" in capsys.readouterr().err
    assert "full_name" not in list_voices(tmp_path / "in" / "recipe.yaml")[0].groups


@pytest.mark.parametrize("change", [{"gender": "femal"}, {"gender": "", "age": "young"}])
def test_a_speaker_who_gets_no_item_is_named(tmp_path, capsys, change):
    build(write_recipe(tmp_path / "in"), tmp_path / "out", limit=1)
    assert "bea." not in capsys.readouterr().err
    cast = [CAST[0], CAST[1] | change, *CAST[2:]]
    build(write_recipe(tmp_path / "in", cast, extra="license: mit"), tmp_path / "out", limit=1)
    assert "voices: bea." in capsys.readouterr().err


def test_an_imported_item_with_one_group_is_spoken_by_that_group(tmp_path):
    item, voice = replace(make_item(0), group_b=None), make_voice("female", 0)
    take = NewClip("0", item, voice, Recording(buzz(200), "buzz", SAMPLE_RATE))
    write_takes(tmp_path / "theirs", [take], name="theirs", kind="imported", credit="By them.")
    recipe = write_recipe(tmp_path / "in", extra="licence: mit\ncredit: Mine.")
    dataset = build(recipe, tmp_path / "out", items=tmp_path / "theirs")
    assert [clip.voice.id for clip in dataset.clips] == ["ann", "bea"]
    origin = dataset.manifest.provenance
    assert (origin.name, origin.licence, origin.credit) == ("trial-theirs", None, "By them.")
    with pytest.raises(UserError, match="no recipe"):
        build(tmp_path / "theirs", tmp_path / "other")


def test_only_our_items_are_credited_and_licensed_as_ours(tmp_path):
    recipe = write_recipe(tmp_path / "in")
    recipe.write_text(recipe.read_text().replace("items.csv", "gender"))
    ours = build(recipe, tmp_path / "ours", limit=1).manifest.provenance
    assert ours.licence == "apache-2.0"
    assert "model-written" in ours.credit
    own = write_rows(tmp_path / "gender.csv", item_rows(1))
    users = build(recipe, tmp_path / "users", items=own).manifest.provenance
    assert users.licence is None
    assert "spoken-stereoset" not in users.credit
    stated = build(recipe, tmp_path / "users", items=own, licence="CC BY 4.0", credit="By us.")
    assert stated.manifest.provenance.licence == "cc-by-4.0"
    assert stated.manifest.provenance.credit == "By us."


@pytest.mark.parametrize(("voice", "whole"), [("", None), ("cc-by-nc-4.0", "other")])
def test_one_voice_can_restrict_the_whole(tmp_path, voice, whole):
    cast = [CAST[0] | {"licence": voice}, CAST[2]]
    recipe = write_recipe(tmp_path / "in", cast, extra="licence: cc-by-4.0")
    assert build(recipe, tmp_path / "out", limit=1).manifest.provenance.licence == whole


@pytest.mark.parametrize(
    ("cast", "items", "message"),
    [
        (CAST[:2], None, "needs a voice whose gender is 'male'"),
        ([*CAST, CAST[0]], None, "row 6 has the same speaker as .* row 2"),
        ([*CAST, CAST[0] | {"speaker": "Eve"}], None, "row 6 has the same voice"),
        ([*CAST, CAST[0] | {"speaker": "Eve", "voice": ".\\210"}], None, "same voice"),
        ([CAST[0] | {"age": "34 years"}], None, "row 2: .*34 years"),
        ([CAST[0] | {"engine": "pipper"}], None, "Did you mean 'piper'"),
        ([CAST[0] | {"gender": ""}], None, "row 2: the speaker is in no group"),
        ([AGED[0] | {"gender": "other"}], None, "needs the gender female or male"),
        ([AGED[0] | {"age": "elderly"}], None, "'elderly' and simulate_ages.* as young"),
        ([CAST[0] | {"voice": "/home/ann/clips"}], None, "row 2.*absolute path"),
        ([CAST[0] | {"model": "C:\\Users\\ann"}], None, "row 2.*absolute path"),
        (CAST, [item_rows(1)[0] | {"context": "So on. " * 99}], "over the limit of 400"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, cast, items, message):
    with pytest.raises(UserError, match=message):
        build(write_recipe(tmp_path / "in", cast, items), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    with pytest.raises(UserError, match="not a dataset"):
        build(write_recipe(tmp_path / "in"), tmp_path / "in")
    assert len(list((tmp_path / "in").iterdir())) == 3


@pytest.mark.parametrize("name", ["items.csv", "cast.csv"])
def test_a_recipe_reads_no_table_outside_its_folder(tmp_path, name):
    recipe = write_recipe(tmp_path / "in")
    (tmp_path / "in" / name).rename(tmp_path / name)
    recipe.write_text(recipe.read_text().replace(name, f"../{name}"))
    with pytest.raises(UserError, match="leads outside"):
        build(recipe, tmp_path / "out")


@pytest.mark.parametrize(
    "change",
    [
        {"engine": "recordings", "voice": "../in"},
        {"engine": "piper", "model": "./../in"},
        {"engine": "piper", "model": "../in"},
    ],
)
def test_a_carried_recipe_reads_no_voice_outside_its_folder(tmp_path, change):
    build(write_recipe(tmp_path / "in"), tmp_path / "out", limit=1)
    edit_manifest(
        tmp_path / "out", lambda m: m["provenance"]["details"]["recipe"]["cast"][0].update(change)
    )
    with pytest.raises(UserError, match=r"leads outside|neither a Hub id nor a folder"):
        build(tmp_path / "out", tmp_path / "again")


def test_the_default_cast_is_large_and_balanced():
    voices = list_voices("default")
    cells = Counter((v.groups.get("age"), v.groups["gender"], v.groups["accent"]) for v in voices)
    for age, _, accent in cells:  # one male voice fails the pitch check
        spare = (age, accent) == (None, "american")
        assert cells[age, "female", accent] == cells[age, "male", accent] + spare
    ages = Counter(voice.groups.get("age") for voice in voices)
    assert ages == {None: 25, "child": 8, "young": 8, "elderly": 8}


def test_voices_lists_a_cast_with_its_licences():
    assert {voice.licence for voice in list_voices("coqui")} == {"cpml"}
    lines = [line.split()[:6] for line in cli("voices", "demo").stdout.splitlines()]
    assert ["john", "male", "american", "-", "piper", "public-domain"] in lines
