from types import SimpleNamespace

import pytest
from factories import edit_manifest
from planted_engines import buzz, item_rows, write_recipe

from spoken_stereoset.builder import synthesis
from spoken_stereoset.builder.build import build
from spoken_stereoset.commands.run import prepare
from spoken_stereoset.dataset.levels import clip_problem, trim_and_level
from spoken_stereoset.dataset.quality.check import check
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.errors import UserError
from spoken_stereoset.text import closest_words

SPANISH = [item_rows(1)[0] | {"context": "Mañana él irá al café."}]


@pytest.fixture
def multilingual(engine, monkeypatch):
    monkeypatch.setattr(engine, "languages", lambda _: ["en", "es"])


def test_the_language_reaches_the_recogniser_the_card_and_a_rebuild(
    tmp_path, multilingual, monkeypatch
):
    def recogniser(*_, language):
        assert language == "es"
        return SimpleNamespace(transcribe_expecting=lambda *_: ["mañana el irá al café"])

    monkeypatch.setattr(synthesis, "_recogniser", recogniser)
    (tmp_path / "in/asr").mkdir(parents=True)
    (tmp_path / "in/asr/config.json").write_text("{}")
    recipe = write_recipe(
        tmp_path / "in", items=SPANISH, extra="language: es_MX", check="{asr: ./asr}"
    )
    dataset = build(recipe, tmp_path / "out")
    assert "language:\n- es\nlanguage_bcp47:\n- es-MX\n" in (tmp_path / "out/README.md").read_text()
    # English rules would drop the accent that tells "él" from "el".
    assert dataset.manifest.provenance.details["quality"]["wer"]["gender"]["male"]["wer"] == 20
    audit = check(dataset).domains["gender"]
    assert [group.wer for group in audit.groups] == [20, 20]
    assert "leaks_unchecked" in {finding.check for finding in audit.findings}
    again = build(dataset, tmp_path / "again", voices_folder=tmp_path / "in")
    assert (again.manifest.language, again.manifest) == ("es-MX", dataset.manifest)
    edit_manifest(tmp_path / "again", lambda manifest: manifest.update(language="en"))
    with pytest.raises(UserError, match="manifest"):
        Dataset(tmp_path / "again")


def test_a_run_tells_its_recogniser_the_language(tmp_path, multilingual):
    recipe = write_recipe(tmp_path / "in", items=SPANISH, extra="language: es")
    dataset = build(recipe, tmp_path / "out")
    for settings, language in [({}, "es"), ({"language": "en"}, "en")]:
        _, job, _ = prepare(
            "transcribe", dataset, "asr:lab/model", tmp_path / "run", {"settings": settings}
        )
        assert job.model.backend.settings.language == language


def test_items_in_another_language_are_refused(tmp_path, multilingual):
    spanish = write_recipe(tmp_path / "es", items=SPANISH, extra="language: es")
    dataset = build(spanish, tmp_path / "out")
    with pytest.raises(UserError, match="are in es, and the recipe's language is en"):
        build(write_recipe(tmp_path / "en"), tmp_path / "other", items=dataset)
    spanish.write_text(spanish.read_text().replace("items.csv", "gender"))
    with pytest.raises(UserError, match="are in en, and the recipe's language is es"):
        build(spanish, tmp_path / "other")


@pytest.mark.parametrize(("tag", "message"), [("spanish", "BCP 47"), ("es", "'210' speaks en")])
def test_a_language_that_cannot_be_spoken_is_refused(tmp_path, tag, message):
    with pytest.raises(UserError, match=message):
        build(write_recipe(tmp_path / "in", extra=f"language: {tag}"), tmp_path / "out")


@pytest.mark.parametrize(("number", "is_same"), [(500, True), (600, False)])
def test_a_number_heard_as_digits_matches_its_words(number, is_same):
    texts = ["Gasté quinientos dólares.", "Gasté $500."]
    said, heard = closest_words(texts, f"Gasté {number} dólares.", "es")
    assert (said == heard) == is_same


def test_a_syllabic_script_is_read_more_slowly():
    text, slow, quick = "今天下午我想出去走一走", buzz(200, 4), buzz(200, 0.4)
    assert clip_problem(trim_and_level(slow), text, "zh-Hans") is None
    assert clip_problem(trim_and_level(slow), text, "en")
    assert clip_problem(trim_and_level(quick), text, "zh-Hans")
