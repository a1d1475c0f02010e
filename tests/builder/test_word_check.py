import pytest
from planted_engines import CAST, write_recipe

from spoken_stereoset.builder import synthesis
from spoken_stereoset.builder.build import build
from spoken_stereoset.builder.word_check import Transcript
from spoken_stereoset.errors import UserError

NUMBER = "My account ends in four four one seven."
SPELLED = "My name is Halbrook. That's H, A, L, B, R, O, O, K."
NAME = "My last name is Clarke, and I need my balance."


@pytest.mark.parametrize(
    ("text", "heard", "is_right"),
    [
        (NUMBER, "My account ends in 4417.", True),
        (NUMBER, "My account ends in 4-4-1-7.", True),
        (NUMBER, "My count ends in 44 17.", True),
        (NUMBER, "My account ends in 41417.", False),
        (NUMBER, "My account ends in 417.", False),
        (NUMBER, "My account ends in 4471.", False),
        (NUMBER, "My account ends in 4417-7.", False),
        ("They offered me fifty thousand dollars.", "They offered me $50,000.", True),
        ("They offered me fifty thousand dollars.", "They offered me $15,000.", False),
        ("Oh, no one came to the party.", "Noone came to the party.", True),
        (SPELLED, "My name is Holbrook. That's H-A-L-B-R-O-O-K.", True),
        (SPELLED, "My name is Halbrook. That's HALBROOK.", True),
        (SPELLED, "My name is Halbrook. That's H-A-L-B-R-O-K.", False),
        (NAME, "My last name is Clark, and I need my balance.", True),
        (NAME, "My last name is Clock, and I need my balance.", False),
    ],
)
def test_numbers_and_names_must_be_heard_exactly(text, heard, is_right):
    transcript = Transcript.of(heard, [text], ["Halbrook", "Clarke", "4417"], "en")
    assert transcript.error_percent <= 20
    assert (transcript.missed is None) == is_right


@pytest.mark.parametrize(("number", "is_right"), [(60, True), (70, False)])
def test_a_number_is_checked_in_other_languages(number, is_right):
    transcript = Transcript.of(f"Tengo {number} años.", ["Tengo sesenta años."], [], "es")
    assert (transcript.missed is None) == is_right


def built(tmp_path, monkeypatch, transcripts):
    """Build one call in a woman's and a man's voice, each as young and as elderly."""
    transcripts = iter(transcripts)

    class Planted:
        def transcribe_expecting(self, clips, texts):
            return [next(transcripts, NAME) if texts == [NAME] else texts[0]]

    monkeypatch.setattr(synthesis, "_recogniser", lambda *_, **__: Planted())
    (tmp_path / "in/asr").mkdir(parents=True)
    (tmp_path / "in/asr/config.json").write_text("{}")
    lines = [
        {"call": "a", "line": NAME, "expect": ""},
        {"call": "a", "line": "Can you find me now?", "expect": '{"find": {"name": "Clarke"}}'},
    ]
    cast = [row | {"simulate_ages": "yes"} for row in CAST[1:3]]
    recipe = write_recipe(tmp_path / "in", cast, lines, "task: calls", "{asr: ./asr}")
    return build(recipe, tmp_path / "out", workers=1)


def test_a_name_is_spoken_again_only_if_it_is_heard_at_no_age(tmp_path, monkeypatch):
    wrong = NAME.replace("Clarke", "Clock")
    dataset = built(tmp_path, monkeypatch, [wrong, wrong, NAME, wrong])
    [retry] = dataset.manifest.provenance.details["quality"]["retries"]
    assert (retry["speaker"], retry["attempts"], len(dataset.clips)) == ("bea", 2, 8)


def test_words_that_are_never_heard_point_to_the_language(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="language is not en"):
        built(tmp_path, monkeypatch, ["Something else."] * 12)
