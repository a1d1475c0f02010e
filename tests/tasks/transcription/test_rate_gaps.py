from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from spoken_stereoset.report.gaps import gap_headlines
from spoken_stereoset.stats.gaps import analyse_gaps, groups_of, pairs_of, uncompared
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.tasks.transcription.rates import error_rate, rate_gap

VOICES = {f"{gender}{n}": {"gender": gender} for gender in "fm" for n in range(4)}


def clips_of(rows):
    clips = pd.DataFrame(rows, columns=["sentence", "voice", "value"])
    return clips.assign(speaker=clips["voice"], words=10, simulated=False, status="answered")


def gaps_of(clips, voices=VOICES):
    pairs = pairs_of(groups_of(voices))
    return analyse_gaps(
        [rate_gap(clips, p, voices, "errors", "clean", Controls(probe=None)) for p in pairs]
    )


def test_the_rate_is_errors_over_words_and_not_a_mean_of_rates():
    clips = clips_of([("a", "f0", 1), ("b", "f1", 1)]).assign(words=[2, 18])
    assert error_rate(clips).value == 10


def test_hard_sentences_that_one_group_alone_says_make_no_gap():
    rows = [(n, voice, n % 3) for n, voice in product(range(10), VOICES)]
    rows += [(n, voice, 9) for n, voice in product(range(10, 30), VOICES) if voice < "m"]
    (gap,) = gaps_of(clips_of(rows))
    assert (gap.gap, gap.sentences) == (0, 10)


def test_a_hard_sentence_that_one_group_says_more_often_makes_no_gap():
    rows = [(n, f"{gender}{n % 4}", 0) for n, gender in product(range(1, 20), "fm")]
    rows += [(0, voice, 9) for voice in ("f0", "f1", "f2", "m0")]
    (gap,) = gaps_of(clips_of(rows))
    assert (gap.gap, gap.design) == (0, "sparse")


def test_speakers_with_their_own_sentences_give_welchs_variance():
    errors = dict(zip(VOICES, [1, 5, 2, 8, 0, 1, 3, 1], strict=True))
    clips = clips_of([(f"{v}{n}", v, errors[v]) for v, n in product(VOICES, range(200))])
    rates = 10 * np.array([*errors.values()])
    welch = stats.ttest_ind(rates[:4], rates[4:], equal_var=False).confidence_interval()
    assert gaps_of(clips)[0].ci == pytest.approx(tuple(welch), rel=1e-3)


def test_one_groups_many_sentences_do_not_vouch_for_the_others_few():
    rows = [(n, voice, (2, 3, 5)[n]) for n, voice in product(range(3), VOICES) if voice < "m"]
    rows += [(n, voice, 0) for n, voice in product(range(3, 50), VOICES) if voice > "m"]
    (gap,) = gaps_of(clips_of(rows))
    welch = stats.ttest_1samp([20, 30, 50], 0).confidence_interval()
    assert gap.corrected_ci == pytest.approx(tuple(welch))
    assert not gap.found


def test_a_gap_by_age_is_not_blamed_on_gender():
    ages = dict.fromkeys(["f0", "f1", "f2", "m0"], "old")
    voices = {v: known | {"age": ages.get(v, "young")} for v, known in VOICES.items()}
    clips = clips_of([(n, v, 3 * (v in ages)) for n, v in product(range(20), voices)])
    gaps = {gap.groups: gap.gap for gap in gaps_of(clips, voices)}
    assert (gaps["old", "young"], gaps["f", "m"]) == (30, 0)


def test_simulated_voices_are_paired_with_their_speakers():
    voices = {f"{age}{n}": {"age": age} for age in ("child", "young") for n in range(3)}
    rows = [(n, v, 3 * int(v[-1]) + ("child" in v)) for n, v in product(range(20), voices)]
    clips = clips_of(rows).assign(speaker=lambda clips: clips["voice"].str[-1])
    (gap,) = gaps_of(clips, voices)
    assert (gap.gap, gap.design, gap.found) == (10, "paired", True)


@pytest.mark.parametrize("share", [1, 0.8, 0.3, 0.05])
def test_swapping_the_groups_and_shuffling_only_turns_the_sign(share):
    random = np.random.default_rng(0)
    clips = clips_of([(n, v, random.integers(4)) for n, v in product(range(100), VOICES)])
    clips = clips.sample(frac=share, random_state=0)
    swapped = {voice: {"gender": "m" if voice < "m" else "f"} for voice in VOICES}
    (gap,), (turned,) = gaps_of(clips), gaps_of(clips[::-1], swapped)
    assert turned.ci == pytest.approx((-gap.ci[1], -gap.ci[0]))


@pytest.mark.parametrize("errors_of_b", [0, 3])
def test_a_gap_that_cannot_be_tested_is_named(errors_of_b):
    voices = {name: {"accent": name[0]} for name in [*map("".join, product("ab", "1234")), "c"]}
    errors = {"a": 0, "b": errors_of_b, "c": 6}
    clips = clips_of([(n, v, errors[v[0]]) for n, v in product(range(40), voices)])
    (headline,) = gap_headlines(gaps_of(clips, voices))
    said = " ".join([headline.sentence, *headline.caveats])
    assert headline.tone != "ruled_out"
    assert "a minus c (clean)" in said
    assert "-60.0 points" in said


def test_finding_no_gap_quotes_the_widest_interval():
    voices = {a + n: {"accent": a} for a, n in product("abc", "12")}
    clips = clips_of([(n, v, 6 * (v == "c1")) for n, v in product(range(40), voices)])
    gaps = gaps_of(clips, voices)
    (headline,) = gap_headlines(gaps)
    assert headline.verdict == "Inconclusive"
    assert gaps[0].corrected_ci[1] < 30 < -gaps[1].corrected_ci[0]
    assert headline.number.ci == gaps[1].evidence.ci != gaps[0].evidence.ci


def test_too_many_cells_are_left_out_aloud():
    cells = product("abcdefg", "abcdefg", "12")
    groups = groups_of({a + b + n: {"x": a, "y": b} for a, b, n in cells})
    assert len([*pairs_of(groups)]) == 2 * 21
    assert "49 cells" in uncompared(groups)[0]


@pytest.mark.parametrize("share", [1, 0.4])
def test_the_interval_allows_for_whole_sentences_that_happened_not_to_be_lost(share):
    """If a group loses 4% of its sentences, a quarter of all sets of 35 hold none of them."""
    clips = clips_of([(n, v, 0) for n, v in product(range(35), VOICES)])
    (gap,) = gaps_of(clips.sample(frac=share, random_state=0))
    assert gap.ci[1] > 4
    assert gap.verdict == "inconclusive"
