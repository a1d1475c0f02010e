import pytest
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt

from spoken_stereoset.dataset.card import render_card

HOSTILE = "<img src=x> [link](x) | *a* `b`\n---\n# title {{ 7 * 7 }}"


def card_of(dataset, voice=None, **provenance):
    manifest = dataset.manifest
    changes = {
        "provenance": manifest.provenance.model_copy(update=provenance),
        "voices": [each.model_copy(update=voice) for each in manifest.voices],
    }
    return DatasetCard(render_card(manifest.model_copy(update=changes), dataset.clips))


@pytest.mark.parametrize(
    ("licence", "expected"),
    [
        (None, {"license": "unknown"}),
        ("cc-by-4.0", {"license": "cc-by-4.0"}),
        ("Lab terms", {"license": "other", "license_name": "lab-terms"}),
    ],
)
def test_the_metadata_is_what_the_hub_reads(tones, licence, expected):
    metadata = card_of(tones, licence=licence).data.to_dict()
    assert {key: value for key, value in metadata.items() if "license" in key} == expected
    assert metadata["size_categories"] == ["n<1K"]
    files = [{"split": "test", "path": tones.manifest.files[0].path}]
    assert metadata["configs"] == [{"config_name": "gender", "data_files": files}]


def test_the_composition_comes_from_the_data(tones):
    text = card_of(tones).text
    assert "| gender | 6 | 36 | female / male: 6 | home, work |" in text
    assert "| gender | male | 3 | 0 | 18 | 0.1 | tone at 16000 Hz (18) |" in text
    assert "Content warning" in text
    assert "No check of the clips is recorded" in text
    assert "Simulated voices" not in text
    assert "Simulated voices" in card_of(tones, {"simulated": True}).text


def test_a_build_says_what_its_checks_found(tones):
    quality = {
        "asr": "listener@abc",
        "clips": 42,
        "wer": {"gender": {"male": {"wer": 2.44, "errors": 3, "words": 123, "clips": 21}}},
        "retries": [],
        "exclusions": [{"domain": "gender", "item_id": "g007"}],
    }
    text = card_of(tones, details={"quality": quality}).text
    assert "| gender | male | 2.4 | 3 | 123 | 21 |" in text
    assert "Items left out: 1 (g007;" in text
    unheard = card_of(tones, details={"quality": quality | {"asr": None, "wer": {}}}).text
    assert "words were not checked" in unheard


def test_users_text_stays_text(tones):
    def structure(text):
        fields = dict.fromkeys(("id", "engine", "licence", "label_source"), text)
        card = card_of(tones, fields, name=text, credit=text, licence=text)
        blocks = MarkdownIt().enable("table").parse(card.text)
        tokens = [token for block in blocks for token in (block, *(block.children or ()))]
        return [token.type for token in tokens], [token.content for token in tokens]

    kinds, contents = structure(HOSTILE)
    assert kinds == structure("plain")[0]
    assert HOSTILE.replace("\n", " ") in contents
