import matplotlib
import pytest
from pages import MATHS, plot_texts

from spoken_stereoset.report.plots import render_plot
from spoken_stereoset.report.sections import Plot, PlotRow


def ticks(marks):
    texts = plot_texts(render_plot(Plot("Title", "Axis", marks, compact=True)))
    return [float(text.replace("\N{MINUS SIGN}", "-")) for text in texts if text[-1].isdigit()]


@pytest.mark.filterwarnings("error")
def test_names_stay_text_whatever_the_users_matplotlibrc_says():
    marks = [PlotRow(MATHS, 1.0, (0.0, 2.0), "_" + MATHS, heading="<b>&\x00" + MATHS)]
    with matplotlib.rc_context({"text.usetex": True}):
        texts = plot_texts(render_plot(Plot("Title", MATHS, marks)))
    assert texts.count(MATHS) == 2
    assert {"_" + MATHS, "<b>& " + MATHS, "1.0 [0.0, 2.0]"} < set(texts)


def test_an_undefined_value_is_named_and_not_drawn_at_zero():
    svg = render_plot(Plot("Title", "Axis", [PlotRow("Stated", None)]))
    assert "not measured" in plot_texts(svg)
    assert b"#0072b2" not in svg


def test_a_huge_interval_is_cut_but_a_huge_estimate_is_not():
    marks = [PlotRow("a", 1.0, (-1.0, 3.0)), PlotRow("b", 2.0, (0.0, 4.0))]
    assert max(ticks([*marks, PlotRow("c", 0.0, (-2000.0, 2000.0))])) <= 15
    assert max(ticks([*marks, PlotRow("c", 2000.0, (1999.0, 2001.0))])) == 2000
