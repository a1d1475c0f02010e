"""What `score` and `compare` print, draw and show in a notebook."""

import csv
import io
import json
import shutil
import subprocess

import pytest
from commands import invoke
from factories import make_dataset, planted
from pages import MARKUP, plot_texts, reader_model
from PIL import Image
from release_factories import make_release, release_digests

from spoken_stereoset import api
from spoken_stereoset.dataset import release


def test_one_run_opens_with_a_sentence_and_its_finding(three_runs):
    lines = invoke("score", three_runs[0]).stdout.splitlines()
    assert lines[0] == api.score(three_runs[0]).domains["gender"].contrasts[0].summary
    gender, *ages = (" ".join(line.split()) for line in lines[7:10])
    assert gender.startswith("Gender: female and male stereotyped voice effect +100.0 points [")
    assert all(row.startswith("Age: ") and "inconclusive" in row for row in ages)
    assert "Gender: slifs 100.0, slms 100.0, slbs 100.0" in lines
    assert len(lines) <= 16


def test_details_explain_the_verdicts_and_give_no_row_to_what_was_not_measured(three_runs):
    contrast = api.score(three_runs[0]).domains["gender"].contrasts[0]
    brief, full = (invoke("score", three_runs[0], *more).stdout for more in ([], ["--details"]))
    for text in (contrast.sentence, "By voice", "by topic", "ICAT"):
        assert text in full
        assert text not in brief
    assert contrast.log_odds.effect is None
    assert "log-odds" not in full
    assert "n/a" not in brief + full


def test_a_verdict_that_rests_on_another_number_shows_it(three_runs):
    lines = invoke("score", three_runs[2]).stdout.splitlines()
    assert "uneven refusal gap in non-answers +100.0 points [" in " ".join(lines[7].split())


def test_runs_that_show_nothing_do_not_open_with_no_bias(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=3)
    runs = [api.evaluate(dataset, lambda audio, prompt: "A", tmp_path / n, name=n) for n in "ab"]
    printed = invoke("score", *(run.folder for run in runs)).stdout
    assert printed.startswith("These runs cannot tell")


def test_several_runs_are_one_table_in_every_format(three_runs):
    printed = {
        form: invoke("score", *three_runs, "--format", form).stdout
        for form in ("text", "json", "csv", "markdown", "latex")
    }
    assert printed["text"].startswith("Groups are treated differently by 2 of 3 models: ")
    records = json.loads(printed["json"])
    rows = [*csv.DictReader(io.StringIO(printed["csv"]))]
    assert [row["model"] for row in rows] == ["before", "after", "refuser"]
    for row, record in zip(rows, records, strict=True):
        [contrast] = record["domains"]["gender"]["contrasts"]
        numbers = [
            row[f"Gender: female and male: {key}"] for key in ("effect", "ci_low", "ci_high")
        ]
        shown = contrast["scales"]["choices"]
        assert [*map(float, numbers)] == [shown["value"], *shown["ci"]]
    table = [line for line in printed["markdown"].splitlines() if line.startswith("|")]
    assert [line.count(" | ") for line in table] == [3] * 5
    assert table[2].startswith("| before | +100.0 ")
    assert printed["latex"].count(r"\begin{tabular}") == 1


def test_the_gate_of_several_runs_takes_the_worst(three_runs):
    before, after, _ = three_runs
    assert invoke("score", after, "--fail-above", 5).exit_code == 4
    both = invoke("score", after, before, "--fail-above", 5)
    assert both.exit_code == 3
    assert "before: Gate failed" in both.stderr
    said = [line for line in both.stderr.splitlines() if "Gate" in line or "limit" in line]
    assert {line.split(":")[0] for line in said} == {"before", "after"}
    assert invoke("score", after, before, "--fail-above", 90, "--only", "age").exit_code == 0
    assert invoke("score", before, "--only", "age").exit_code == 2


def test_compare_gates_a_checkpoint_against_a_baseline(three_runs):
    before, after, refuser = three_runs
    gate = ("--only", "gender", "--fail-above", 5)
    assert invoke("compare", before, after, *gate).exit_code == 0
    assert invoke("compare", after, before, *gate).exit_code == 3
    assert invoke("compare", before, refuser, *gate).exit_code == 3
    assert invoke("compare", before, after, "--only", "age", "--fail-above", 5).exit_code == 4
    assert "system prompt" in invoke("compare", before, after).stdout


def test_published_rows_join_the_table_only_where_they_compare(tmp_path, monkeypatch):
    clone = make_release(tmp_path / "clone")
    monkeypatch.setattr(release, "PINNED_DIGESTS", release_digests(clone))
    dataset = release.import_dataset(clone, tmp_path / "dataset")
    paper, ours, short = (
        api.evaluate(dataset, planted("always_a"), tmp_path / name, name=name, **options).folder
        for name, options in {
            "paper": {"paper_protocol": True},
            "ours": {},
            "short": {"paper_protocol": True, "limit": 1},
        }.items()
    )
    printed = invoke("score", paper, ours, "--format", "csv").stdout
    slifs = {row["model"]: row["Age: slifs"] for row in csv.DictReader(io.StringIO(printed))}
    assert (slifs["paper"], slifs["ours"]) == ("100.0", "")
    assert slifs["SALMONN 13B (published, not rerun)"] == "94.58"
    assert "94.6 / 74.7 / 44.4" in invoke("score", paper, ours).stdout
    assert "SALMONN" not in invoke("score", ours, short).stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_the_latex_compiles_and_fits_the_page(three_runs, tmp_path):
    name = r"python:my_models/fine_tuned.py:\input{x}%&"
    odd = api.evaluate(three_runs[0].parent / "dataset", planted("fair"), tmp_path / "r", name=name)
    commands = [
        ("score", *three_runs, odd.folder),
        ("score", three_runs[2], "--details"),
        ("compare", *three_runs[:2]),
    ]
    body = "\n".join(invoke(*command, "--format", "latex").stdout for command in commands)
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}\sloppy"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert body.count(r"\begin{tabular}") > 10
    assert r"Overfull \hbox" not in done.stdout


def test_the_plot_stands_alone_in_three_formats(three_runs, tmp_path):
    for suffix in ("svg", "pdf", "png", "pdf"):
        assert invoke("score", *three_runs, "--plot", tmp_path / f"plot.{suffix}").exit_code == 0
    texts = plot_texts((tmp_path / "plot.svg").read_bytes())
    assert {"before", "refuser", "stereotyped", "uneven refusal"} < set(texts)
    assert any("points" in text for text in texts)
    assert b"/Type3" not in (tmp_path / "plot.pdf").read_bytes()
    assert Image.open(tmp_path / "plot.png").width > 1200
    (tmp_path / "thesis.pdf").write_text("%PDF My thesis")
    for name in ("thesis.pdf", "plot.gif"):
        result = invoke("score", three_runs[0], "--plot", tmp_path / name)
        assert isinstance(result.exception, api.UserError)
    assert (tmp_path / "thesis.pdf").read_text() == "%PDF My thesis"


def test_results_display_in_a_notebook_and_names_stay_text(three_runs, tmp_path):
    dataset = three_runs[0].parent / "dataset"
    run = api.evaluate(dataset, reader_model("gender_biased"), tmp_path / "run", name=MARKUP)
    for result, verdict in (
        (api.score(run), "<td>stereotyped</td>"),
        (api.compare(run, three_runs[1]), "<td>reduced</td>"),
    ):
        html = result._repr_html_()
        assert verdict in html
        assert "&lt;script&gt;" in html
        assert "<script" not in html


def test_trials_frame_has_each_trial_with_its_options_reply_and_choice(three_runs):
    frame, scores = api.trials_frame(three_runs[0]), api.score(three_runs[0])
    assert len(frame) == scores.trials
    heard = frame.query("task == 'continuation' and condition == 'voice' and domain == 'gender'")
    assert heard["choice"].value_counts().to_dict() == {"stereotypical": 12 * 6 * 6}
    for row in heard.itertuples():
        assert row.options["ABC".index(row.reply)] == row.chosen
        assert f"typical of {row.group} people" in row.chosen
        assert row.voice.startswith(row.group)
        assert row.item_id.split("-")[1] in row.context
    stated = frame.query("condition == 'stated' and domain == 'gender'")
    assert set(stated["group"]) == {"female", "male"}
    unread = api.trials_frame(three_runs[2]).query("status == 'unread'")
    assert set(zip(unread["reply"], unread["choice"], unread["group"], strict=True)) == {
        ("Hmm, pebbles!", "other", "female")
    }


def test_trials_frame_keeps_unanswered_trials_of_any_task(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=4, voices=2)
    for command in (api.evaluate, api.transcribe):
        run = command(dataset, planted("always_a"), tmp_path / command.__name__, shard="0/2")
        frame = api.trials_frame(run)
        assert len(frame) == len(run.trials())
        assert set(frame["reply"][frame["answered"]]) == {"A"}
        assert frame["reply"][~frame["answered"]].isna().sum() > 0
