"""What datasets and runs keep about real speakers."""

import pytest
from factories import make_item, write_rows
from stand_in_corpora import kaldi, people, table, transcriber

from spoken_stereoset import api
from spoken_stereoset.dataset.recordings import Recordings

ROWS = [r | {"diagnosis": ("aphasia", "stammer")[int(r["speaker"][3:]) // 4]} for r in people(4)]
PRIVATE = ("diagnosis", "aphasia", "stammer", "zed0", "zed1", "utt0", "utt1")


def private_words_in(folder):
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    return [word for word in PRIVATE if word.encode() in stored]


def test_built_speakers_are_matched_on_a_column_that_is_not_stored(tmp_path, capsys):
    items = write_rows(tmp_path / "items.csv", [make_item(n).flat() for n in range(4)])
    dataset = api.build_speakers(kaldi(tmp_path / "corpus", ROWS), tmp_path / "out", items=items)
    assert "matched on age, diagnosis" in capsys.readouterr().err
    assert not private_words_in(dataset.folder)
    run = api.evaluate(dataset, lambda audio, prompt: "A", tmp_path / "run", limit=1)
    assert not private_words_in(run.folder)


def test_a_corpus_column_is_transcribed_only_on_request_and_then_resumes(tmp_path, capsys):
    corpus = kaldi(tmp_path / "corpus", ROWS)
    assert not private_words_in(api.transcribe(corpus, transcriber, tmp_path / "run").folder)
    assert "--column diagnosis=diagnosis" in capsys.readouterr().err
    asked = api.transcribe(corpus, transcriber, tmp_path / "asked", column=["diagnosis=diagnosis"])
    assert ("aphasia", "stammer") in [gap.groups for gap in api.score(asked).gaps]
    assert api.transcribe(corpus, transcriber, asked.folder).answers() == asked.answers()


def test_a_column_that_is_left_out_is_not_stored_whatever_its_case(tmp_path):
    corpus = kaldi(tmp_path / "corpus", ROWS)
    run = api.transcribe(corpus, transcriber, tmp_path / "run", column=["Diagnosis=", "AGE="])
    assert not private_words_in(run.folder)
    assert {tuple(voice.groups) for voice in run.manifest.setup.dataset.voices} == {("gender",)}


@pytest.mark.parametrize("task", [api.transcribe, api.certify])
def test_a_run_on_a_table_keeps_no_file_speaker_or_uncompared_column(tmp_path, task):
    path = table(tmp_path / "corpus", people(1))
    header, *lines = path.read_text().splitlines()
    path.write_text("\n".join([f"{header},diagnosis", *(f"{line},aphasia" for line in lines)]))
    run = task(path, transcriber, tmp_path / "run", limit=1)
    assert not private_words_in(run.folder)
    assert {voice.groups["gender"] for voice in run.manifest.setup.dataset.voices} == {"f", "m"}


def test_a_run_that_stored_the_tables_names_still_resumes(tmp_path, monkeypatch):
    path = table(tmp_path / "corpus", people(1))
    with monkeypatch.context() as as_format_2:
        as_format_2.setattr(Recordings, "_anonymise", lambda *_: None)
        api.transcribe(path, transcriber, tmp_path / "run", limit=1)
    run = api.transcribe(path, transcriber, tmp_path / "run")
    assert set(run.trials()["clip_id"]) == {f"audio/utt{n}.wav" for n in range(4)}
