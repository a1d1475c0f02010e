import pytest

from spoken_stereoset.text import error_unit, normalised_words, word_edits


def test_other_languages_keep_their_accents_and_vowel_signs():
    assert normalised_words("¿Qué año es?", "es-MX") == ["qué", "año", "es"]
    assert normalised_words("दिल, दाल।", "hi") == ["दिल", "दाल"]


def test_languages_without_spaces_count_characters():
    assert (error_unit("zh-Hans"), error_unit("en")) == ("character", "word")
    assert normalised_words("你好。 世界", "zh") == [*"你好世界"]


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("I\u2018m sure it\u02bcs Ann\u00b4s", "I am sure it's Ann's"),
        ("at 10:30", "at ten thirty"),
        ("at 10.30 a.m.", "at ten thirty AM"),
        ("by 09:05", "by nine oh five"),
        ("at 7:00", "at seven o'clock"),
    ],
)
def test_ways_to_write_the_same_words(written, spoken):
    assert normalised_words(written) == normalised_words(spoken)


def test_other_times_and_numbers_stay_apart():
    assert normalised_words("at 10:30") != normalised_words("at 10:13")
    assert normalised_words("it weighs 1.25") != normalised_words("it weighs 125")


def test_the_english_rules_leave_other_scripts_alone():
    assert normalised_words("I'm saying दिल, दाल 你好") == [
        "i",
        "am",
        "saying",
        "दिल",
        "दाल",
        "你",
        "好",
    ]


def errors(reference, heard):
    return sum(word_edits(normalised_words(reference), normalised_words(heard)))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("WE MEET ON JUNE THIRD", "We meet on June 3."),
        ("MAY FIRST NINETEEN NINETY", "May 1, 1990"),
        ("on the twenty second of March", "on 22 March"),
        ("by October the thirty first", "by October 31st"),
        ("I WATCH A B B C SHOW", "I watch a BBC show."),
        ("THE U S HELPED US", "The US helped us."),
        ("AM I A C E O", "Am I a CEO?"),
        ("the F.B.I. I think", "the FBI, I think"),
        ("My son (the elder) left.", "my son the elder left"),
        ("My son [the music teacher] left.", "my son the music teacher left"),
        ("I left <unk> early [vocalized-noise]", "[00:01 --> 00:02] I left early. (upbeat music)"),
    ],
)
def test_a_perfect_transcript_has_no_errors(one, other):
    assert errors(one, other) == errors(other, one) == 0


@pytest.mark.parametrize(
    ("reference", "heard", "count"),
    [
        ("JUNE THIRD", "June 4", 1),
        ("JUNE THIRD", "July third", 1),
        ("she came third", "she came three", 1),
        ("the first of May", "the first of many", 1),
        ("the BBC said", "the ABC said", 1),
        ("the B B C said", "the B B said", 1),
        ("on the third of June the B B C", "", 9),
        ("My son (the elder) left.", "My son left.", 2),
        ("My son (the elder) left.", "My son (the welder) left.", 1),
    ],
)
def test_real_errors_still_count(reference, heard, count):
    assert errors(reference, heard) == count
