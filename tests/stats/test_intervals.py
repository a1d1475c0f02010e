import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from spoken_stereoset.stats.design import Layout
from spoken_stereoset.stats.intervals import (
    excludes_zero,
    fill_missing,
    group_difference,
    table_mean,
)
from spoken_stereoset.stats.parts import by_kind


def tables(seed, items=12, voices=(3, 4), missing=0.0):
    random = np.random.default_rng(seed)
    item = random.normal(0, 20, (items, 1))
    pair = [
        item
        + random.normal(0, 6, (items, 1))
        + random.normal(0, 5, count)
        + random.normal(0, 6, (items, count))
        for count in voices
    ]
    for table in pair:
        table[1:, 1:][random.random((items - 1, table.shape[1] - 1)) < missing] = np.nan
    return pair


def half_width(estimate, **options):
    low, high = estimate.interval(**options)
    return (high - low) / 2


def test_a_table_worked_by_hand():
    # Item differences 1, 4, 4; voice means 2, 6 and 0, 2; residual mean squares 2 and 0.
    first, second = np.array([[0.0, 2], [3, 7], [3, 9]]), np.array([[-1.0, 1], [0, 2], [1, 3]])
    units, voices, residual = 3 / 3, (8 / 2, 2 / 2), 2 / 6
    variance = units + sum(voices) - residual
    freedom = variance**2 / (units**2 / 2 + voices[0] ** 2 + voices[1] ** 2)
    estimate = group_difference(first, second)
    assert estimate.value == 3
    assert half_width(estimate) == pytest.approx(stats.t.ppf(0.975, freedom) * variance**0.5)


def test_without_items_that_differ_it_is_welchs_interval():
    first, second = np.array([1.0, 4, 9, 3]), np.array([0.0, 2, 1, 1, -3])
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval(0.9)
    estimate = group_difference(np.tile(first, (30, 1)), np.tile(second, (30, 1)))
    assert estimate.interval(0.9) == pytest.approx(tuple(welch))


def test_without_voices_that_differ_it_is_the_paired_t_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 15, 1))
    estimate = group_difference(np.tile(first, 3), np.tile(second, 3))
    expected = stats.ttest_rel(first[:, 0], second[:, 0]).confidence_interval()
    assert estimate.interval() == pytest.approx(tuple(expected))


def test_no_variance_still_leaves_the_floor():
    estimate = group_difference(np.zeros((24, 3)), np.zeros((24, 3)))
    unseen = stats.binomtest(0, 24).proportion_ci().high
    assert estimate.interval(floor=100) == pytest.approx((-100 * unseen, 100 * unseen))


def test_rounding_error_is_no_difference():
    item = np.random.default_rng(0).normal(size=(50, 1))
    first, second = np.tile(item, 3), np.tile(item, 7)
    first[3, 1] = np.nan
    estimate = group_difference(first, second)
    assert estimate.value == 0
    assert not excludes_zero(estimate.interval())


@pytest.mark.parametrize(
    ("items", "voices", "lacking"), [(1, (3, 3), "two items"), (9, (1, 3), "two voices")]
)
def test_one_item_or_voice_has_no_interval(items, voices, lacking):
    estimate = group_difference(*tables(0, items, voices))
    assert estimate.value is not None
    assert estimate.interval() is None
    assert lacking in estimate.reason


def test_an_empty_table_has_no_value():
    full, empty = np.ones((4, 3)), np.full((4, 3), np.nan)
    for estimate in (
        group_difference(full, empty),
        Layout.of("abc", "abc").difference(empty, full),
        table_mean(empty),
    ):
        assert estimate.value is None
        assert estimate.reason


def test_missing_cells_are_filled_by_least_squares():
    table = tables(1, missing=0.3)[1]
    rows, columns = np.indices(table.shape).reshape(2, -1)
    design = np.hstack([np.eye(table.shape[0])[rows], np.eye(table.shape[1])[columns]])
    seen = ~np.isnan(table.ravel())
    fitted = design @ np.linalg.lstsq(design[seen], table.ravel()[seen])[0]
    assert not seen.all()
    assert fill_missing(table).ravel() == pytest.approx(np.where(seen, table.ravel(), fitted))


def test_clips_lost_on_items_that_lean_one_way_fake_nothing():
    first = np.tile(np.repeat([50.0, -50.0], 10)[:, None], 3)
    second = first.copy()
    first[:10, 1:] = np.nan
    assert np.nanmean(first) < -20
    estimate = group_difference(first, second)
    assert (estimate.value, estimate.filled) == (0, 20)


def test_the_same_speakers_are_paired_by_name():
    first = tables(2, voices=(4, 4))[0]
    layout = Layout.of(list("abcd"), list("dcba"))
    estimate = layout.difference(first + 3, first[:, ::-1])
    assert layout.design == "paired"
    assert estimate.interval() == pytest.approx((3, 3))


@pytest.mark.parametrize("genders", [("ffffmm", "ffmmmm"), ("fffffm", "fmmmmm")])
def test_an_uneven_mix_of_genders_fakes_no_age_effect(genders):
    pair = [np.tile([40.0 if g == "f" else -40.0 for g in side], (30, 1)) for side in genders]
    layout = Layout.from_attributes(list("abcdef"), list("uvwxyz"), {"gender": genders})
    assert group_difference(*pair).value > 25
    assert (layout.design, layout.difference(*pair).value) == ("crossed", 0)


def test_an_even_mix_of_accents_leaves_every_voice_its_weight():
    accents = ["us"] * 4 + ["uk"] * 2
    layout = Layout.from_attributes(list("abcdef"), list("uvwxyz"), {"accent": (accents, accents)})
    assert (layout.design, layout.confounds) == ("independent", ())


def test_an_attribute_that_one_group_lacks_is_named_and_does_not_undo_the_others():
    attributes = {"accent": ("uuuuuk", "uuuuuu"), "gender": ("ffffmm", "ffmmmm")}
    layout = Layout.from_attributes(list("abcdef"), list("uvwxyz"), attributes)
    assert (layout.design, layout.confounds) == ("crossed", ("accent",))


def test_two_voices_that_agree_by_chance_are_not_trusted():
    many = np.array([-9.0, -6, -3, 0, 3, 6, 9, 0])
    estimate = group_difference(np.full((40, 2), 8.0), np.tile(many, (40, 1)))
    assert half_width(estimate) > stats.t.ppf(0.975, 9) * many.std(ddof=1) / 2**0.5


@given(
    seed=st.integers(0, 10_000),
    voices=st.tuples(st.integers(2, 6), st.integers(2, 6)),
    missing=st.sampled_from([0, 0.3]),
)
def test_the_order_of_groups_items_and_voices_changes_nothing(seed, voices, missing):
    first, second = tables(seed, voices=voices, missing=missing)
    random = np.random.default_rng(seed)
    rows = random.permutation(len(first))
    shuffled = [random.permutation(table[rows], axis=1) for table in (first, second)]
    expected = group_difference(first, second).interval()
    assert group_difference(*shuffled).interval() == pytest.approx(expected)
    # Swapping the groups also swaps their stereotypes, which turns every lean round.
    assert group_difference(-second, -first).interval() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("missing", "points", "share"), [(0, 1e-6, 0.002), (0.2, 0.3, 0.05)])
def test_it_agrees_with_a_mixed_model_fitted_by_statsmodels(missing, points, share):
    from statsmodels.formula.api import mixedlm

    pair = tables(3, items=30, voices=(5, 5), missing=missing)
    rows = [
        {"y": y, "first": 1 - side, "item": i, "pair": f"{side}-{i}", "voice": f"{side}-{v}"}
        for side, table in enumerate(pair)
        for (i, v), y in np.ndenumerate(table)
        if not np.isnan(y)
    ]
    parts = {name: f"0 + C({name})" for name in ("item", "pair", "voice")}
    model = mixedlm("y ~ first", pd.DataFrame(rows), groups=np.ones(len(rows)), vc_formula=parts)
    fit, ours = model.fit(reml=True), group_difference(*pair)
    error = ours.variance.total**0.5
    assert ours.value == pytest.approx(fit.params["first"], abs=points)
    assert error == pytest.approx(fit.bse["first"], rel=share)


def sparse_tables(seed, voice_sd=5.0, items=60, voices=40, each=12):
    """Each voice speaks `each` items at random, which differ far more than anything else."""
    random = np.random.default_rng(seed)
    item = random.normal(0, 40, (items, 1))
    pair = [
        item + random.normal(0, voice_sd, voices) + random.normal(0, 8, (items, voices))
        for _ in "ab"
    ]
    for table in pair:
        table[random.random(table.shape).argsort(axis=0) >= each] = np.nan
    return pair


def test_a_sparse_table_of_a_model_that_ignores_the_voice_scores_exactly_zero():
    item = np.random.default_rng(0).normal(size=(60, 1))
    first, second = (item + 0 * table for table in sparse_tables(0))
    for strata in (None, ("f" * 30 + "m" * 10, "f" * 10 + "m" * 30)):
        estimate = group_difference(first, second, strata)
        assert (estimate.value, estimate.filled) == (0, 0)


@pytest.mark.parametrize("voice_sd", [0.0, 10.0])
def test_the_sparse_variance_is_that_of_repeated_studies(voice_sd):
    estimates = [group_difference(*sparse_tables(seed, voice_sd)) for seed in range(400)]
    claimed = np.mean([estimate.variance.total for estimate in estimates])
    assert claimed == pytest.approx(np.var([e.value for e in estimates]), rel=0.2)


def test_a_large_cast_is_weighted_although_one_speaker_has_no_label():
    genders = ([""] + ["f"] * 29 + ["m"] * 10, ["f"] * 10 + ["m"] * 30)
    first, second = (
        0 * table + np.where(np.array(side) == "f", 40.0, -40.0)
        for table, side in zip(sparse_tables(1), genders, strict=True)
    )
    layout = Layout.from_attributes(range(40), range(40, 80), {"gender": genders})
    assert group_difference(first, second).value > 30
    assert layout.difference(first, second).value == pytest.approx(0, abs=1e-6)


def test_voices_that_share_no_item_still_count_as_the_samples():
    quirks = np.random.default_rng(0).normal(0, 10, (2, 5))
    first, second = (np.where(np.eye(5).repeat(20, axis=0), own, np.nan) for own in quirks)
    by_pair = stats.sem(quirks[0] - quirks[1])
    assert by_pair <= group_difference(first, second).variance.total ** 0.5 < 2 * by_pair


def test_the_interval_of_a_small_kind_does_not_depend_on_string_hashes():
    first, second = tables(0, voices=(16, 16))

    def intervals(suffix):
        accents = [accent + suffix for accent in "abcdefgh" * 2]
        layout = Layout.from_attributes(range(16), range(16, 32), {"accent": (accents, accents)})
        return tuple(each.interval() for each in by_kind(layout, first, second).values())

    assert len({intervals(str(number)) for number in range(30)}) == 1
