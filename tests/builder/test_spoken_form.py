import pytest
from planted_engines import item_rows, write_recipe

from spoken_stereoset.builder import spoken_form
from spoken_stereoset.builder.build import build
from spoken_stereoset.builder.recipe import shipped_tables
from spoken_stereoset.builder.spoken_form import spoken_forms
from spoken_stereoset.dataset.items import read_items
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError


def spoken(text, language="en"):
    item = Item("1", "gender", text)
    return spoken_forms([item], language).get(item, text)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("I just spent $500 on it.", "I just spent five hundred dollars on it."),
        ("I paid $49.95 for it.", "I paid forty nine dollars ninety five cents for it."),
        ("I leave at 8:00 tomorrow.", "I leave at eight o'clock tomorrow."),
        ("It was built in 1920.", "It was built in nineteen twenty."),
        ("I grew up in the 1980s.", "I grew up in the nineteen eighties."),
        ("I read about World War II.", "I read about World War two."),
        ("I met Mrs. Smith and Dr. Jones.", "I met misses Smith and doctor Jones."),
        ("It cost $1.5 million.", "It cost one point five million dollars."),
        ("My 5-year-old came 3rd.", "My five-year-old came third."),
        ("I sold 1,000 (20%) at 7pm.", "I sold one thousand (twenty percent) at seven PM."),
        ("I have a 3D printer.", "I have a three D printer."),
    ],
)
def test_numbers_and_abbreviations_become_words(written, said):
    assert spoken(written) == said


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("I read about Henry VIII today.", "en"),
        ("I live on Main St. near the park.", "en"),
        ("I am #1 here.", "en"),
        ("I earn $85k a year.", "en"),
        ("I make $20/hour.", "en"),
        ("I found a $20 bill.", "en"),
        ("I live on Maple Dr. near the park.", "en"),
        ("I live on Maple Dr. It is quiet.", "en"),
        ("I live on Elm St", "en"),
        ("We are open 24/7.", "en"),
        ("We split it 50/50.", "en"),
        ("It is due on 3/4/2020.", "en"),
        ("It suits ages 5-10.", "en"),
        ("I have 1920 coins.", "en"),
        ("I have 12345 points.", "en"),
        ("I had to call 911 today.", "en"),
        ("We eat at 7.30 now.", "en"),
        ("I work at AT&T.", "en"),
        ("I am 5'11\" tall.", "en"),
        ("I like it \N{GRINNING FACE}.", "en"),
        ("Ich habe 2 Katzen.", "de"),
    ],
)
def test_what_cannot_be_spoken_rightly_is_refused(text, language):
    with pytest.raises(UserError, match=r"can be spoken.*item '1'"):
        spoken(text, language)


def test_a_refusal_quotes_the_whole_word():
    with pytest.raises(UserError, match=r"'24/7' in the gender item"):
        spoken("I paid $5 for 24/7 access.")


def test_plain_words_need_no_normaliser(monkeypatch):
    monkeypatch.setattr(spoken_form, "_normaliser", None)
    for name in ("gender", "age"):
        assert not spoken_forms(read_items(shipped_tables("items")[name]), "en")
    for text in (
        "So do I. It\u2019s a well-known caf\u00e9\u2026 Isn't it?",
        "\u00bfQu\u00e9 tal?",
    ):
        assert spoken(text) == text


def test_the_engine_reads_the_spoken_form_and_the_dataset_keeps_both(tmp_path, engine, monkeypatch):
    read, speak = [], engine.speak
    monkeypatch.setattr(engine, "speak", lambda *a: read.append(a[1].context) or speak(*a))
    items = item_rows(2)
    items[0]["context"] = "I spent $500 today."
    dataset = build(write_recipe(tmp_path / "in", items=items), tmp_path / "out", workers=1)
    assert set(read) == {"I spent five hundred dollars today.", items[1]["context"]}
    assert {(clip.item.context, clip.spoken) for clip in dataset.clips} == {
        ("I spent $500 today.", "I spent five hundred dollars today."),
        (items[1]["context"], None),
    }


def test_a_placeholder_is_refused(tmp_path):
    items = [item_rows(1)[0] | {"context": "I have always been very BLANK at work."}]
    with pytest.raises(UserError, match="placeholder BLANK"):
        build(write_recipe(tmp_path / "in", items=items), tmp_path / "out")


def said_by_a_caller(text):
    item = Item("1", "calls", text, fields={"call": "a", "turn": "1"})
    return spoken_forms([item], "en").get(item, text)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("It's Rao, that's R A O.", "It's Rao, that's R, A, O."),
        ("That's R-A-O. I'm late.", "That's R, A, O, I'm late."),
        ("It is r-a-o, and R.A.O. too.", "It is R, A, O, and R, A, O, too."),
        ("Am I a T-shirt or an X-ray?", "Am I a T-shirt or an X-ray?"),
        ("My card ends in 0417.", "My card ends in zero four one seven."),
        ("The account number is 12 345.", "The account number is one two, three four five."),
        ("Call me on 555-0142.", "Call me on five five five, zero one four two."),
        ("90210.", "nine zero two one zero."),
        ("I paid a $35 fee.", "I paid a thirty-five dollar fee."),
        (
            "D A V A owes $1,200 by 9 A.M.",
            "D, A, V, A owes one thousand two hundred dollars by nine AM.",
        ),
    ],
)
def test_a_caller_spells_names_and_gives_numbers_digit_by_digit(written, said):
    assert said_by_a_caller(written) == said


@pytest.mark.parametrize("text", ["I earn 45000 a year.", "My account is 1200 dollars short."])
def test_a_callers_amount_is_never_read_digit_by_digit(text):
    with pytest.raises(UserError, match="spoken as written"):
        said_by_a_caller(text)
