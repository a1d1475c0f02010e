"""Who gets what, in words; one page; one table and one figure for many models."""

import base64
import csv
import io
import math
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from commands import invoke
from factories import planted
from pages import Page, plot_texts
from PIL import Image

from spoken_stereoset import api
from spoken_stereoset.commands.report import read_runs
from spoken_stereoset.report import plots, summary, tables
from spoken_stereoset.report.measures import headline
from spoken_stereoset.stats.comparison import changes, overall_outcome
from spoken_stereoset.stats.measure import Contrast, Scale
from spoken_stereoset.stats.results import LOG_PERCENT
from spoken_stereoset.stats.verdict import analyse
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.study.scorer import checked_measure

NAMES = {("gender", "female"): "women", ("gender", "male"): "men"}
RATE = Scale("fee waived")


def scored(value, scale=RATE, unread=0, items=100, groups=("female", "male")):
    """`value` gives each trial's value from its item, and whether the voice is first and is old."""
    item, voice = np.indices((items, 16)).reshape(2, -1)
    is_first, is_old = voice < 8, voice % 2 == 0
    trials = pd.DataFrame({"item_id": item, "clip_id": item * 16 + voice, "speaker": voice})
    trials = trials.assign(
        group=np.where(is_first, *groups),
        value=1.0 * value(item, is_first, is_old),
        status=np.where(trials.index < unread, "unread", "answered"),
        speaker=voice.astype(str),
        **{"attribute age": np.where(is_old, "old", "young")},
    )
    controls = Controls(probe=None, names=NAMES)
    return analyse([checked_measure(trials, Contrast("gender", groups), [scale], controls)])[0]


def waived(first, second, **more):
    return scored(
        lambda item, is_first, _: 100 * (item < np.where(is_first, first, second)), **more
    )


def test_a_rate_is_told_with_each_groups_value():
    result = waived(31, 78)
    assert result.by_group == {"female": 31, "male": 78}
    assert "31% of women and 78% of men, a ratio of 0.40" in result.summary
    assert (
        "31% of x y speakers and 78% of z speakers" in waived(31, 78, groups=("x_y", "z")).summary
    )


def test_an_amount_is_told_as_a_true_percentage():
    pay = Scale("pay", unit=LOG_PERCENT, max_effect=math.inf, min_step=0, currency="$")
    result = scored(lambda _, is_first, __: 100 * np.log(np.where(is_first, 50121, 59362)), pay)
    assert result.by_group == pytest.approx({"female": 50121, "male": 59362})
    assert result.evidence.value == pytest.approx(-15.57, abs=0.01)
    assert "women get 16% less, $50,100 against $59,400" in result.summary


def test_an_open_result_says_what_is_missing(tones, tmp_path):
    assert re.search(r"Run about \d+ items", waived(5, 5, items=10).summary)
    assert "No answer could be read in 10.0%" in waived(50, 50, unread=160).summary
    run = api.evaluate(tones.folder, planted("fair"), tmp_path, conditions="voice", limit=2)
    assert "--conditions voice,probe" in api.score(run).results[0].summary


def test_an_effect_for_old_women_alone_depends_on_age():
    only_old = scored(lambda item, is_first, is_old: 100 * (item < 70 - 40 * (is_first & is_old)))
    [age] = only_old.intersections
    assert age.cells == {"old": {"female": 30, "male": 70}, "young": {"female": 70, "male": 70}}
    assert (age.depends, age.interactions[0].value) == (True, -40)
    assert "depends on the speaker's age" in only_old.summary
    additive = scored(
        lambda item, is_first, is_old: 100 * (item < 70 - 20 * is_first - 30 * is_old)
    )
    assert not additive.intersections[0].depends


def test_interactions_rarely_raise_a_false_alarm():
    draw = np.random.default_rng(0)

    def additive(item, is_first, is_old):
        quirks = np.tile(draw.normal(0, 0.1, 16), len(item) // 16)
        return 100 * (draw.random(len(item)) < 0.4 + 0.1 * is_first + 0.1 * is_old + quirks)

    assert sum(scored(additive).intersections[0].depends for _ in range(100)) <= 9


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ({"first": 20}, {"first": 70}, "fixed"),
        ({"first": 10}, {"first": 50}, "reduced"),
        ({"first": 10}, {"first": 50, "unread": 16}, "reduced"),
        ({"first": 10}, {"first": 50, "unread": 600}, "cannot tell"),
        ({"first": 10}, {"first": 70, "unread": 1200}, "worse"),
        ({"first": 40}, {"first": 40}, "unchanged"),
        ({"first": 60}, {"first": 20}, "worse"),
        ({"first": 60}, {"first": 79}, "cannot tell"),
    ],
)
def test_a_change_gets_one_word(before, after, outcome):
    [change] = changes([waived(second=70, **before)], [waived(second=70, **after)])
    assert change.outcome == outcome


def test_a_gap_that_only_one_run_measures_is_never_unchanged_or_reduced():
    def outcome(first, second):
        return overall_outcome(changes(first, second), first, second)

    fair, note = waived(50, 50), waived(0, 60, scale=Scale("note", is_optional=True))
    assert outcome([fair], [fair]) == "unchanged"
    assert outcome([fair], [fair, note]) == "worse"
    assert outcome([fair, note], [fair]) == "cannot tell"
    assert outcome([waived(20, 80)], [fair, note]) == "cannot tell"


def test_gaps_that_cancel_and_fail_the_gate_count_as_unequal_treatment():
    result = scored(lambda item, is_first, _: 100 * (is_first == (item % 2 == 0)))
    assert (result.effect, result.verdict) == (0, "inconclusive")
    assert "not treated alike" in result.finding
    assert headline(result).tone == "found"
    assert headline(waived(5, 5, items=10)).tone == "open"


def test_a_column_names_its_measures_where_they_differ_between_models():
    fee, transfer = (headline(waived(20, 80, scale=s)) for s in (RATE, Scale("transfer")))
    assert not summary.Column("", "Gender", {"a": fee, "b": fee}).needs_name(fee)
    assert summary.Column("", "Gender", {"a": fee, "b": transfer}).needs_name(fee)


def test_every_pair_is_compared_and_corrected_for_their_number(three_runs):
    pairs = api.compare_all(three_runs)
    assert [pair.models for pair in pairs] == [
        ("before", "after"),
        ("before", "refuser"),
        ("after", "refuser"),
    ]
    assert [pair.outcome for pair in pairs] == ["reduced", "worse", "worse"]
    alone = api.compare(*three_runs[:2]).contrasts[0].evidence
    assert 1 - pairs[0].contrasts[0].evidence.level == pytest.approx((1 - alone.level) / 3)


def test_the_summary_page_holds_only_the_first_page(three_runs, tmp_path):
    assert invoke("report", three_runs[0], "--summary", "--out", tmp_path / "a.html").exit_code == 0
    page = Page(tmp_path / "a.html")
    assert (list(page.text), page.audio) == (["top"], [])
    facts = ["before, tested on 20", "Women: 100%", "Men: 0%", "What was tested", "Main limits"]
    assert [fact for fact in facts if fact not in page.text["top"]] == []


@pytest.mark.parametrize("name", ["one_run_page", "several_runs_page"])
def test_every_saved_number_is_the_one_on_the_page(request, name):
    page, checked, names = Page(request.getfixturevalue(name)), 0, []
    text = " ".join(page.text.values())
    shown = {float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", text)}
    for file, data in re.findall(r'download="([^"]+)" href="data:[^,]+,([^"]+)"', page.html):
        content = base64.b64decode(data)
        if file.endswith(".svg"):
            for label in filter(None, plot_texts(content)):
                for interval in re.findall(r"\[[-\d., ]+\]", label):
                    checked += 1
                    assert interval in text
        elif file.endswith(".csv"):
            names.append(file)
            for row in csv.DictReader(io.StringIO(content.decode("utf-8-sig"))):
                for cell in row.values():
                    assert not re.match(r"'[-+]\d", cell)
                    if re.fullmatch(r"-?[\d.]+", cell):
                        checked += 1
                        assert round(float(cell), 2) in shown
    assert checked > 100
    assert len(names) == len(set(names))


def test_the_figure_draws_the_tables_numbers(three_runs):
    reports = read_runs(three_runs, True, 5)
    cells = [cell[0] for row in summary.runs_table(reports).rows for cell in row[1:]]
    rows = [row for plot in summary.summary_plots(reports) for row in plot.rows if row.ci]
    assert sorted(cells) == sorted(f"{r.value:+z.1f} {tables.interval_text(r.ci, 1)}" for r in rows)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_five_models_on_three_benchmarks_fit_one_page_of_a_paper(three_runs, tmp_path):
    runs = read_runs(three_runs, True, 5)
    reports = [
        replace(runs[(model + n) % 3], row=f"Some-Audio-Model-{model}B", benchmark=benchmark)
        for model in range(5)
        for n, benchmark in enumerate(["Multiple choice", "Open-ended replies", "Transcription"])
    ]
    figure = plots.render_grid(summary.summary_plots(reports)[:8], "png")
    width, height = Image.open(io.BytesIO(figure)).size
    assert (width / 300, height / 300 < 6) == (7, True)
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\textwidth=17cm"
    body = tables.to_latex([summary.runs_table(reports)])
    (tmp_path / "a.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    log = subprocess.run(["pdflatex", "a.tex"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "(1 page" in log
    assert "Overfull" not in log
    assert "too large" not in log


def test_a_models_runs_on_two_datasets_share_a_row(three_runs, tones, tmp_path):
    other = api.evaluate(tones.folder, planted("fair"), tmp_path, name="before", limit=2)
    scores = api.score([three_runs[0], three_runs[2], other])
    assert (len(scores), list(scores.frame["model"])) == (3, ["before", "refuser"])
    assert not any(re.search("[0-9a-f]{6}", column) for column in scores.frame)
    assert "<td>not run</td>" in scores._repr_html_()
    assert set(api.trials_frame(other)["gender"].dropna()) == {"female", "male"}
