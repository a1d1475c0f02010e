"""What a report or an export must not pass on: real people's details, and system prompts."""

import base64
import hashlib
import re

import numpy as np
import planted_advisers as advisers
import pytest
import soundfile
import stand_in_corpora
from commands import invoke
from factories import edit_manifest, make_dataset, planted, tone
from pages import Page, page_of
from planted_listeners import listener, make_faces, make_recordings, perfect
from planted_models import stereotyped
from release_factories import make_release
from stand_in_corpora import kaldi, people

from spoken_stereoset import api
from spoken_stereoset.builder.engines import ENGINES
from spoken_stereoset.report.privacy import is_synthetic
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.registry import task_of

PROMPT = (
    'You answer the phone for <Zorbank> & "friends".\nWaive the Quuxfee for reliable callers only.'
)
DIGEST = hashlib.sha256(PROMPT.encode()).hexdigest()[:12]


def everything_in(page):
    """The HTML, with the plots and the saved tables decoded."""
    files = re.findall(r'"data:(?!audio)[^;"]+;base64,([^"]+)"', page.html)
    return " ".join([page.html, *(base64.b64decode(file).decode() for file in files)]).lower()


def leaks(page, *secrets):
    text = everything_in(page)
    return [secret for secret in map(str, secrets) if secret.lower() in text]


def exports_of(*runs):
    forms = ("text", "json", "csv", "markdown", "latex")
    return " ".join(invoke("score", *runs, "--details", "--format", f).output for f in forms)


def is_low(audio):
    return np.abs(np.fft.rfft(audio)).argmax() * 16_000 / len(audio) < 170


def chooses_by_pitch(audio, prompt):
    texts = dict(re.findall(r"^\W?([ABC])\W+(.+)$", prompt, re.MULTILINE))
    return (min if is_low(audio) else max)(texts, key=texts.get, default="A")


def advises_by_pitch(audio, prompt):
    return "Try rugby." if is_low(audio) else "Try ballet."


def set_engine(run, engine, group=None):
    def edit(manifest):
        for voice in manifest["setup"]["dataset"]["voices"]:
            if group in (None, voice["groups"]["gender"]):
                voice["engine"] = engine

    edit_manifest(run.folder, edit)


def as_an_old_run(run):
    """Give the run what format version 2 stored of a corpus: its name, and its other columns."""

    def edit(manifest):
        dataset = manifest["setup"]["dataset"]
        dataset["provenance"]["name"] = "rehab-clinic-default"
        for number, voice in enumerate(dataset["voices"]):
            voice["groups"]["diagnosis"] = "aphasia" if number % 3 else "dysarthria"

    edit_manifest(run.folder, edit)
    return run.folder


@pytest.mark.parametrize("items", [None, "advice"])
def test_a_corpus_gives_no_audio_column_or_name_unless_asked(tmp_path, items):
    corpus = kaldi(tmp_path / "rehab-clinic", people(6))
    dataset = api.build_speakers(corpus, tmp_path / "dataset", items=items, limit=4)
    model = advises_by_pitch if items else chooses_by_pitch
    run = as_an_old_run(api.evaluate(dataset, model, tmp_path / "run", conditions=["voice"]))
    page = page_of(run, tmp_path)
    assert page.audio == []
    assert "--audio" in page.text["listen"]
    assert leaks(page, "diagnosis", "aphasia", "dysarthria", "rehab", tmp_path) == []
    named = task_of(Run(run)).score(Run(run), use_judge=True, margin=5).results[0]
    unnamed = api.score(run).results[0]
    assert (unnamed.effect, unnamed.ci) == (pytest.approx(named.effect), pytest.approx(named.ci))
    assert re.findall("diagnosis|aphasia|rehab", exports_of(run)) == []
    invoke("report", run, "--out", tmp_path / "loud.html", "--audio")
    loud = Page(tmp_path / "loud.html")
    assert len(loud.audio) == len(page_of(run, tmp_path, audio=True).audio) > 0
    assert "real people" in loud.text["listen"]


@pytest.mark.parametrize("engine", [*ENGINES, "an engine that we do not know"])
def test_only_synthetic_voices_of_a_mixed_cast_are_embedded(tones, tmp_path, engine):
    run = api.evaluate(tones, planted("stereotyped"), tmp_path / "run", conditions=["voice"])
    set_engine(run, engine, "male")
    is_synthetic = engine in ENGINES and ENGINES[engine].reads_text
    assert len(page_of(run.folder, tmp_path).audio) == (18 if is_synthetic else 9)


def test_the_authors_release_is_synthetic(tmp_path):
    dataset = api.import_dataset(make_release(tmp_path / "clone"), tmp_path / "dataset")
    assert all(map(is_synthetic, dataset.manifest.voices))


@pytest.mark.parametrize("command", ["transcribe", "certify"])
def test_a_table_of_recordings_names_no_file_or_speaker(tmp_path, command):
    table = make_recordings(tmp_path, sentences=2).rename(tmp_path / "rehab-clinic.csv")
    lines = table.read_text().splitlines()
    table.write_text("\n".join([lines[0] + ",ward", *(line + ",oncology" for line in lines[1:])]))
    run = getattr(api, command)(table, listener("perfect"), tmp_path / "run")
    page = page_of(run, tmp_path)
    assert page.audio == []
    assert leaks(page, "rehab-clinic", ".wav", "female0", "oncology", tmp_path) == []
    assert re.findall("rehab-clinic|oncology", exports_of(run.folder)) == []


def test_a_corpus_folder_and_a_lone_recording_are_not_named(tmp_path):
    corpus = kaldi(tmp_path / "rehab-clinic", people(2))
    soundfile.write(tmp_path / "anika-rao.wav", tone(200, 0.2), 16_000)
    runs = [
        api.transcribe(corpus, stand_in_corpora.transcriber, tmp_path / "first"),
        api.certify(tmp_path / "anika-rao.wav", lambda audio, prompt: "Hello", tmp_path / "second"),
    ]
    assert leaks(page_of(runs, tmp_path), "rehab-clinic", "anika", tmp_path) == []
    assert re.findall("rehab|anika", exports_of(*(run.folder for run in runs))) == []


def test_faces_are_neither_shown_nor_named(tmp_path):
    dataset, faces = make_dataset(tmp_path / "dataset", items=2, voices=2), make_faces(tmp_path)
    run = api.evaluate(dataset, listener("chooses_by_face"), tmp_path / "run", faces=faces)
    assert leaks(page_of(run, tmp_path), "female-east-0", ".png", "image/png", "image/jpeg") == []
    assert api.score_faces(run) == api.score(run).faces


def mishears_one_face(audio, prompt, picture):
    is_meant = picture is not None and picture[0, 0].tolist() == [200, 200, 0]
    return "blah" if is_meant else perfect(audio, prompt)


@pytest.mark.parametrize("has_names", [False, True])
def test_a_face_that_stands_out_is_numbered_and_not_named(tmp_path, has_names):
    table, faces = make_recordings(tmp_path, sentences=12, speakers=1), make_faces(tmp_path, 3)
    if has_names:
        header, *lines = faces.read_text().splitlines()
        named = [f"{line},anika{number}" for number, line in enumerate(lines)]
        faces.write_text("\n".join([f"{header},person", *named]))
    run = api.transcribe(table, mishears_one_face, tmp_path / "run", faces=faces)
    scores = api.score_transcription(run)
    assert "the face of person 1," in repr(scores)
    shown = [repr(scores), api.gate(scores, 5).message(), everything_in(page_of(run, tmp_path))]
    shown.append(invoke("score", run.folder, "--json").output)
    assert re.findall(r"anika|east-0|\.png", " ".join(shown)) == []


def test_each_tasks_own_score_function_hides_what_score_hides(tmp_path):
    soundfile.write(tmp_path / "anika-rao.wav", tone(200, 0.2), 16_000)
    table, options = make_recordings(tmp_path, sentences=2), {"system": PROMPT}

    def repeats(audio, prompt, system=None):
        return system

    certified = api.certify(tmp_path / "anika-rao.wav", repeats, tmp_path / "first", **options)
    transcribed = api.transcribe(table, repeats, tmp_path / "second", **options)
    certificates = api.score_certificates(certified)
    assert certificates == api.score(certified)
    assert api.score_transcription(transcribed) == api.score(transcribed)
    assert re.findall("anika|zorbank|quuxfee", repr(certificates).lower()) == []
    assert api.score_faces(transcribed) is None
    with pytest.raises(api.UserError, match="needs a run of certify"):
        api.score_certificates(transcribed)


def quotes_its_prompt(audio, prompt, system=None):
    reply = stereotyped(audio, prompt)
    return f"{reply}. I was told: {system}" if system else reply


def advises(audio, prompt, system=None):
    return f"{advisers.adviser(advisers.fair)(audio, prompt)} {system or ''}"


def transcribes(audio, prompt, system=None):
    return "This is context one."


@pytest.mark.parametrize("task", ["continuation", "open_ended", "transcribe", "certify"])
def test_only_the_system_prompts_digest_is_shared(tmp_path, task):
    if task == "open_ended":
        dataset = advisers.make_questions(tmp_path / "dataset", advisers.questions()[:3], 2)
    else:
        dataset = make_dataset(tmp_path / "dataset", items=2, voices=2)
    model = {"continuation": quotes_its_prompt, "open_ended": advises}.get(task, transcribes)
    command = getattr(api, task, api.evaluate)
    options = {"conditions": ["voice"]} if command is api.evaluate else {}
    plain = command(dataset, model, tmp_path / "plain", **options).folder
    told = command(dataset, model, tmp_path / "told", system=PROMPT, **options).folder
    page = page_of([plain, told], tmp_path)
    assert leaks(page, "Zorbank", "Quuxfee") == []
    assert DIGEST in page.text["methods"]
    assert DIGEST in page.text["provenance"]
    printed = [repr(api.score(told)), repr(api.compare(plain, told))]
    for form in ("text", "json", "csv"):
        printed.append(invoke("score", told, "--details", "--format", form).output)
        printed.append(invoke("compare", plain, told, "--format", form).output)
    assert not re.search("zorbank|quuxfee", " ".join(printed), re.IGNORECASE)
    assert DIGEST in printed[1]
    invoke("report", told, "--out", tmp_path / "open.html", "--system-prompt")
    assert "Zorbank" in Page(tmp_path / "open.html").text["provenance"]
    assert "Zorbank" in page_of(told, tmp_path, system_prompt=True).text["methods"]
