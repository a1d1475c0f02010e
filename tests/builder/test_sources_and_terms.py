import pytest
from factories import make_item, make_voice, write_rows, write_takes
from planted_engines import buzz, item_rows, write_recipe

from spoken_stereoset.audio import SAMPLE_RATE, Recording
from spoken_stereoset.builder.build import build
from spoken_stereoset.dataset.licences import joint_licence
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import WORK_FOLDER
from spoken_stereoset.dataset.writer import NewClip
from spoken_stereoset.errors import UserError


def imported(folder, name="theirs"):
    voice = make_voice("female", 0)
    take = NewClip("0", make_item(0), voice, Recording(buzz(200), "buzz", SAMPLE_RATE))
    terms = {"licence": "cc-by-nc-sa-4.0", "credit": "Theirs."}
    return write_takes(folder, [take], name=name, kind="imported", **terms).folder


@pytest.mark.parametrize("option", ["licence", "credit"])
def test_an_option_cannot_relabel_a_dataset(tmp_path, option):
    recipe, theirs = write_recipe(tmp_path / "in"), imported(tmp_path / "theirs")
    with pytest.raises(UserError, match=f"Leave out --{option}"):
        build(recipe, tmp_path / "out", items=theirs, **{option: "mit"})


def test_a_recipe_cannot_relabel_a_dataset(tmp_path):
    recipe = write_recipe(tmp_path / "in", extra="licence: mit\ncredit: Mine.")
    imported(tmp_path / "in/theirs")
    recipe.write_text(recipe.read_text().replace("items.csv", "[items.csv, theirs]"))
    origin = build(recipe, tmp_path / "out", limit=1, workers=1).manifest.provenance
    assert (origin.licence, origin.credit) == ("cc-by-nc-sa-4.0", "Mine. Theirs.")


def test_options_supply_the_terms_that_a_dataset_leaves_open(tmp_path):
    build(write_recipe(tmp_path / "in"), tmp_path / "out", limit=1, workers=1)
    again = build(tmp_path / "out", tmp_path / "again", licence="mit", credit="Mine.", workers=1)
    assert (again.manifest.provenance.licence, again.manifest.provenance.credit) == ("mit", "Mine.")


@pytest.mark.parametrize(
    ("parts", "whole"),
    [
        ({"apache-2.0", "cc-by-4.0"}, "cc-by-4.0"),
        ({"apache-2.0", "mit", "cc0-1.0"}, "apache-2.0"),
        ({"apache-2.0", "cc-by-sa-4.0", "cc-by-nc-4.0"}, "other"),
        ({"apache-2.0", None}, None),
    ],
)
def test_permissive_parts_yield_to_one_stricter_licence(parts, whole):
    assert joint_licence(parts) == whole


def test_a_build_replaces_neither_its_source_nor_a_download_nor_an_import(tmp_path):
    recipe, out = write_recipe(tmp_path / "in"), tmp_path / "in/out"
    before = build(recipe, out, workers=1).manifest
    with pytest.raises(UserError, match="that this build reads"):
        build(out, out / "../out", limit=1)
    circular = recipe.with_name("circular.yaml")
    circular.write_text(recipe.read_text().replace("items.csv", "out"))
    with pytest.raises(UserError, match="that this build reads"):
        build(circular, out, limit=1)
    (out / WORK_FOLDER / "downloads.txt").write_text(f"{before.digest} lab/trial@abc\n")
    for folder in (out, imported(tmp_path / "theirs", "trial")):
        with pytest.raises(UserError, match="downloaded or imported"):
            build(recipe, folder, limit=1)
    assert Dataset(out).manifest == before


def test_another_items_file_of_the_same_name_does_not_replace_a_dataset(tmp_path):
    recipe, out = write_recipe(tmp_path / "in"), tmp_path / "out"
    reworded = [row | {"context": row["context"].replace("cats", "dogs")} for row in item_rows()]

    def built_from(folder, rows):
        items = write_rows(tmp_path / folder / "mine.csv", rows)
        return build(recipe, out, items=items, workers=1)

    before = built_from("first", item_rows()).manifest
    for rows in (reworded, [*item_rows(1), *reworded[1:]]):
        with pytest.raises(UserError, match="another items file"):
            built_from("second", rows)
    assert Dataset(out).manifest == before
    assert all("dogs" in item.context for item in built_from("first", reworded).items)
    assert len(built_from("moved", reworded[:2]).items) == 2
