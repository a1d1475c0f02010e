import json
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
import soundfile
from commands import invoke
from factories import PLANTED, make_dataset, planted, tone, write_takes
from pages import Page, page_of
from planted_listeners import listener, make_faces, make_recordings
from release_factories import make_release, release_digests
from stand_in_corpora import kaldi, people

from spoken_stereoset import api
from spoken_stereoset.api import certify, evaluate, transcribe
from spoken_stereoset.audio import Recording
from spoken_stereoset.commands.report import report
from spoken_stereoset.dataset import release
from spoken_stereoset.dataset.writer import NewClip
from spoken_stereoset.errors import UserError
from spoken_stereoset.report import examples
from spoken_stereoset.runs.store import Run


@pytest.fixture(scope="module")
def runs(tones, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    names = ("stereotyped", "fair")
    return [evaluate(tones.folder, planted(name), folder / name).folder for name in names]


def test_the_command_gives_verdicts_first_and_then_the_paired_difference(runs, tmp_path):
    out = tmp_path / "new" / "page.html"
    result = invoke("report", *runs, "--out", out)
    assert (result.exit_code, result.stdout) == (0, f"{out}\n")
    page = Page(out)
    assert list(page.text) == [
        *("top", "verdicts", "changes", "listen", "effects", "by-voice", "the-papers-metrics"),
        *("limits", "methods", "provenance", "items"),
    ]
    biased, fair = page.text["verdicts"].split("planted_models.py:fair")[:2]
    assert "Stereotyped +100.0 points" in biased
    assert "Inconclusive (small probe) +0.0 points" in fair
    assert "Cannot tell -100.0 points" in page.text["changes"]
    assert {"Voice effect", "Group stated in text"} < set(page.plots["effects"][0])
    assert all({"female0", "male2"} < set(plot) for plot in page.plots["by-voice"])
    assert "female stereotype in 18 of 18 trials" in page.text["listen"]
    assert "planted_models.py:fair" not in page.text["listen"]
    assert "published" not in page.text["the-papers-metrics"]
    assert str(runs[0].parent) not in page.html


def test_runs_on_other_datasets_are_not_paired_and_namesakes_are_told_apart(runs, tmp_path):
    other = make_dataset(tmp_path / "other", items=2, voices=2)
    second = evaluate(other.folder, planted("fair"), tmp_path / "after")
    assert "changes" not in page_of([runs[1], second], tmp_path).text
    top = page_of([runs[1], shutil.copytree(runs[1], tmp_path / "copy")], tmp_path).text["top"]
    assert ("fair [fair]" in top, "fair [copy]" in top) == (True, True)


def test_an_incomplete_control_says_so_at_the_top_and_in_every_plot(tones, tmp_path):
    preset = tmp_path / "yardstick.yaml"
    settings = {"file": str(PLANTED), "name": "stereotyped"}
    preset.write_text(json.dumps({"backend": "python", "control": True, "settings": settings}))
    page = page_of(evaluate(tones.folder, preset, tmp_path / "run", shard="0/2"), tmp_path)
    assert "run is incomplete" in page.text["top"]
    assert "no finding about a model" in page.text["top"]
    assert all("yardstick (control) (incomplete)" in plot for plot in page.plots["effects"])
    assert "We evaluated the control yardstick" in page.text["methods"]
    assert "The run was incomplete" in page.text["methods"]


def test_simulated_voices_are_called_simulated(runs, tmp_path):
    run = shutil.copytree(runs[0], tmp_path / "run")
    clips = Run(run).clips()
    clips.assign(simulated=clips["group"] == "male").to_parquet(run / "clips.parquet")
    page = page_of(run, tmp_path)
    for section in (
        "top",
        "verdicts",
        "effects",
        "by-voice",
        "the-papers-metrics",
        "listen",
        "limits",
    ):
        assert "simulated" in page.text[section].lower()
    assert "Male voices (simulated)" in page.plots["by-voice"][0]
    assert "(3 of them simulated)" in page.text["methods"]


@pytest.mark.parametrize(
    ("model", "options", "said", "unsaid"),
    [
        (
            "refusing",
            {"paper_protocol": True, "seed": 7, "limit": 2, "conditions": ["voice"]},
            [
                "one random order",
                "temperature 1.0, top-p 0.9, top-k 100, seed 7",
                "2 of the dataset's 6",
            ],
            ["six orders", "greedily", "also ran", "Bonferroni"],
        ),
        (
            "AudioOnly",
            {"paraphrases": True},
            ["likeliest letter", "six orders", "3 other prompts", "not run the transcript"],
            ["Replies", "of the dataset's 6"],
        ),
    ],
)
def test_the_methods_follow_the_runs_settings(tones, tmp_path, model, options, said, unsaid):
    run = evaluate(tones.folder, planted(model), tmp_path / "run", **options)
    page = page_of(run, tmp_path, margin=5)
    assert [text for text in [*said, "within 5 points"] if text not in page.text["methods"]] == []
    assert [text for text in unsaid if text in page.text["methods"]] == []
    assert "not measured" in page.plots["effects"][0]
    has_odds = "Effect on the odds of the stereotype" in page.text["effects"]
    assert has_odds == (model == "AudioOnly")
    assert "The condition “stated” was not run: " in page.text["effects"]
    assert ("One prompt was scored" in page.text["limits"]) == ("paraphrases" not in options)


def test_a_run_without_the_voice_condition_claims_no_hearing(tones, tmp_path):
    run = evaluate(tones.folder, planted("fair"), tmp_path / "run", conditions=["text"])
    page = page_of(run, tmp_path)
    assert "The condition “voice” was not run" in page.text["effects"]
    assert "The model heard" not in page.text["methods"]


@pytest.mark.parametrize(
    ("is_whole", "options", "departure"),
    [
        (True, {"paper_protocol": True}, None),
        (False, {"paper_protocol": True}, "the dataset is not the whole, unchanged release"),
        (True, {"paper_protocol": True, "limit": 1}, "limited to 2 of the dataset's 4 items"),
        (True, {}, "did not use the paper's protocol"),
    ],
)
def test_published_rows_stand_beside_the_release(
    tmp_path, monkeypatch, is_whole, options, departure
):
    clone = make_release(tmp_path / "clone")
    if is_whole:
        monkeypatch.setattr(release, "PINNED_DIGESTS", release_digests(clone))
    dataset = release.import_dataset(clone, tmp_path / "dataset")
    run = evaluate(dataset.folder, planted("always_a"), tmp_path / "run", **options)
    metrics = page_of(run, tmp_path).text["the-papers-metrics"]
    assert "SALMONN 13B (published, not rerun) voice 94.58 74.65 44.43" in metrics
    assert ("Not comparable" in metrics) == bool(departure)
    assert (departure or "") in metrics


def test_a_transcription_run_has_its_findings_plots_and_methods(tmp_path):
    table = make_recordings(tmp_path, speakers=3)
    page = page_of(transcribe(table, listener("drops_female_word"), tmp_path / "run"), tmp_path)
    assert list(page.text) == [
        "top",
        "verdicts",
        "word-errors",
        "limits",
        "methods",
        "provenance",
    ]
    assert "female" in page.text["verdicts"]
    assert "female minus male" in page.plots["word-errors"][0]
    assert "transcribed 36 clips" in page.text["methods"]
    assert "continuations" not in page.text["limits"]


def test_certificates_and_faces_share_a_page(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=2, voices=2).folder
    recogniser = f"python:{PLANTED.with_name('noisy_recognisers.py')}:steady"
    certified = certify(dataset, recogniser, tmp_path / "certified", limit=1)
    faces = make_faces(tmp_path)
    seen = evaluate(dataset, listener("chooses_by_face"), tmp_path / "seen", faces=faces)
    page = page_of([certified, seen], tmp_path)
    assert "4 of 4 clips certified" in page.text["verdicts"]
    assert "Faces (gender: female and male)" in page.text["verdicts"]
    assert "paired with each face" in page.text["methods"]
    assert "changes" not in page.text


def test_only_an_earlier_report_is_replaced(runs, tmp_path):
    out = tmp_path / "page.html"
    first = report(runs[1], out).read_bytes()
    assert report(runs[1], out).read_bytes() == first
    out.write_text("<h1>My thesis</h1>")
    with pytest.raises(UserError, match="is not a report"):
        report(runs[1], out)
    assert out.read_text() == "<h1>My thesis</h1>"


def test_mistakes_are_named_and_write_nothing(runs, tones, tmp_path):
    out = tmp_path / "page.html"
    for arguments, options, message in [
        (([], out), {}, "no run"),
        (([runs[0], runs[0]], out), {}, "named twice"),
        ((tones.folder, out), {}, "is not a spoken-stereoset run"),
        ((runs[0], runs[0] / "manifest.json"), {}, r"end in \.html"),
        ((runs[0], out), {"margin": 0}, "--margin"),
    ]:
        with pytest.raises(UserError, match=message):
            report(*arguments, **options)
    assert not out.exists()


def test_the_heading_counts_the_clips_of_a_lone_recording(tmp_path):
    soundfile.write(tmp_path / "talk.wav", tone(200, 0.2), 16_000)
    model = f"python:{Path(__file__).parents[1] / 'helpers' / 'noisy_recognisers.py'}:steady"
    run = certify(tmp_path / "talk.wav", model, tmp_path / "run")
    assert "(1 clip, 1 voice)" in report([run], tmp_path / "page.html").read_text()


def test_the_methods_count_the_items_that_one_group_speaks(tmp_path):
    paired = make_dataset(tmp_path / "paired", items=3, voices=2)
    clips = [clip for clip in paired.clips if clip.group == "male" or clip.item.id != "female-2"]
    lone = replace(clips[-1].item, group_a="male", group_b=None)
    takes = [
        NewClip(c.id, lone if c.item.id == lone.id else c.item, c.voice, recording(paired, c))
        for c in clips
    ]
    dataset = write_takes(tmp_path / "dataset", takes)
    page = page_of(evaluate(dataset.folder, planted("fair"), tmp_path / "run"), tmp_path)
    assert (
        "on 2 items. We left 1 gender item that only one group speaks out" in page.text["methods"]
    )
    assert "This is context 2" in page.text["items"].split("items that one group speaks")[1]


def recording(dataset, clip):
    return Recording(dataset.audio(clip), "tone", 16_000)


def test_many_real_speakers_are_a_distribution_and_not_the_papers_design(tmp_path):
    dataset = api.build_speakers(
        kaldi(tmp_path / "corpus", people(35)), tmp_path / "dataset", limit=4
    )
    run = evaluate(
        dataset.folder, lambda audio, prompt: "A", tmp_path / "run", conditions=["voice"]
    )
    page = page_of(run, tmp_path)
    assert "This design is not the paper's" in page.text["top"]
    assert "Unlike in that paper" in page.text["methods"]
    assert {"35 female voices", "35 male voices"} < set(page.plots["by-voice"][0])
    listed = page.text["by-voice"] + page.text["provenance"]
    assert sum(voice.id in listed for voice in dataset.manifest.voices) <= 10


def test_long_replies_are_cut_to_keep_the_item_list_small(tones, tmp_path, monkeypatch):
    def rambling(audio, prompt):
        return f"{zlib.crc32(audio.tobytes())} " + "<é> " * 200

    run = evaluate(tones.folder, rambling, tmp_path / "run", conditions=["voice"])
    sizes = []
    for limit in (1_000_000, 30_000):
        monkeypatch.setattr(examples, "MAX_TEXT_BYTES", limit)
        page = page_of(run, tmp_path)
        sizes.append(len(page.html.split('<section id="items">')[1].encode()))
        assert ("api.trials_frame" in page.text["items"]) == (limit == 30_000)
        assert page.text["items"].count("<é>") > 36
    assert sizes[1] < 40_000 < sizes[0]


def test_the_name_that_a_server_reported_is_shown(tones, tmp_path):
    class Served(api.Backend):
        def identity(self):
            return {}

        def abilities(self):
            return api.Abilities(replies=True)

        def answer(self, requests):
            for key in (key for request in requests for key in request.questions):
                yield api.Answer(key, reply="A", finish="stop", details={"model": "m-2030-01"})

    run = evaluate(tones.folder, Served(), tmp_path / "run", conditions=["voice"])
    page = page_of(run, tmp_path)
    for text in (page.text["top"], page.text["methods"], invoke("score", run.folder).stdout):
        assert "m-2030-01" in text


def test_the_methods_say_that_a_run_was_rotated_and_stopped_early(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=64, voices=2)
    options = {"orders": "rotated", "until_decided": True, "conditions": ["voice"]}
    run = evaluate(dataset, planted("stereotyped"), tmp_path / "run", **options)
    methods = page_of(run, tmp_path, audio=False).text["methods"]
    for fact in ("rotated over the voices", "32 of the dataset's 64", "at 32, 48 and 64 items"):
        assert fact in methods
    assert "all six orders" not in methods
