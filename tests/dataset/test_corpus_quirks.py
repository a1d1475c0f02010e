"""What real corpora do, in generated copies of their layouts."""

import shutil

import datasets
import httpx2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from factories import make_item, write_rows
from stand_in_corpora import common_voice, kaldi, people, table, transcriber, voice

from spoken_stereoset import api
from spoken_stereoset.audio import encode
from spoken_stereoset.dataset.corpora.corpus import CorpusOptions
from spoken_stereoset.dataset.corpora.groups import read_speakers
from spoken_stereoset.dataset.corpora.layouts import open_corpus
from spoken_stereoset.errors import UserError

ROWS = people(2)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture
def build(tmp_path):
    items = write_rows(tmp_path / "items.csv", [make_item(n).flat() for n in range(4)])
    return lambda corpus, **options: api.build_speakers(
        corpus, tmp_path / "out", **{"items": items} | options
    )


def groups_of(source, **options):
    return read_speakers(open_corpus(source, CorpusOptions(**options)), None).groups


def sample_of(source):
    corpus = open_corpus(source, CorpusOptions())
    return corpus.sample(read_speakers(corpus, None).groups, 0)


def parquet(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = [row | {"audio": {"bytes": encode(row["audio"], "WAV"), "path": "a"}} for row in rows]
    pq.write_table(pa.Table.from_pylist(cells), path, **options)
    return path.parent


def test_tags_are_not_words(tmp_path):
    texts = ["IGNORE_TIME_SEGMENT_IN_SCORING", "<OVERLAP> YES", "<LAUGH>", "WE(2) SAW [noise] IT"]
    rows = [row | {"speaker": "a", "text": text} for row, text in zip(ROWS, texts, strict=False)]
    rows.append(ROWS[4] | {"speaker": "b", "text": "<OVERLAP> NO"})
    said = {s: [u.text for u in each] for s, each in sample_of(kaldi(tmp_path / "k", rows)).items()}
    assert said == {"a": ["WE SAW IT"], "b": ["NO"]}
    run = api.transcribe(table(tmp_path / "t", rows[:2]), transcriber, tmp_path / "run")
    assert [clip.item.context for clip in run.dataset_clips().values()] == ["YES"]


@pytest.mark.parametrize(("prefix", "people_found"), [("", 2), ("lbi-", 2), ("site", 4)])
def test_librispeech_chapters_of_one_reader_are_one_person(tmp_path, prefix, people_found):
    data = kaldi(tmp_path, ROWS[:1]) / "train"
    chapters = [f"{prefix}{reader}-{chapter}" for reader in (19, 26) for chapter in (198, 227)]
    (data / "utt2spk").write_text("".join(f"{c}-0000 {c}\n" for c in chapters))
    (data / "spk2gender").write_text("".join(f"{c} f\n" for c in chapters))
    assert list(groups_of(data).values()) == [{"gender": "female"}] * people_found


def test_kaldi_files_that_conflict_or_are_partial(tmp_path, capsys):
    data = kaldi(tmp_path, ROWS) / "train"
    with (data / "spk2gender").open("a") as file:
        file.write("zed0 m\n")
    assert "gender" not in groups_of(data)["zed0"]
    (data / "text").write_text("".join((data / "text").read_text().splitlines(True)[::2]))
    sample_of(data)
    assert "skipped 4 of" in capsys.readouterr().err
    with (data / "utt2spk").open("a") as file:
        file.write("utt0 zed1\n")
    with pytest.raises(UserError, match="two different lines for utt0"):
        groups_of(data)


def test_a_segment_keeps_to_its_channel_and_a_cut_file_is_refused(tmp_path):
    data = kaldi(tmp_path, ROWS[:1]) / "train"
    left, right = voice("f", 0, 0, seconds=2), voice("m", 1, 1, seconds=2)
    soundfile.write(path := tmp_path / "call.wav", np.stack([left, right], axis=1), 16_000)
    (data / "wav.scp").write_text("call call.wav\n")
    (data / "segments").write_text("utt0 call 0.5 1.25 1\n")
    (utterance,) = sample_of(data)["zed0"]
    assert utterance.load().waveform == pytest.approx(right[8_000:20_000], abs=1e-4)
    path.write_bytes(path.read_bytes()[:64_044])
    with pytest.raises(UserError, match="truncated"):
        utterance.load()


@pytest.mark.parametrize(("subset", "tag"), [("german", "de"), ("fr", "fr"), ("mixed", "und")])
def test_a_subset_gives_the_language(tmp_path, subset, tag):
    root = parquet(tmp_path / "corpus" / subset / "train.parquet", ROWS).parent
    config = f"- config_name: {subset}\n  data_files: {subset}/*"
    (root / "README.md").write_text(f"---\nlanguage: [de, fr]\nconfigs:\n{config}\n---\n")
    assert open_corpus(root, CorpusOptions(subset=subset)).language == tag


def test_unknown_speakers_and_rejected_recordings_are_left_out(tmp_path):
    root = parquet(tmp_path / "c/train.parquet", [*ROWS[:2], ROWS[2] | {"speaker": "None"}])
    parquet(root / "invalidated.parquet", ROWS[4:])
    splits = "".join(f"  - {{split: {s}, path: {s}.parquet}}\n" for s in ("train", "invalidated"))
    card = f"---\nconfigs:\n- config_name: en\n  data_files:\n{splits}---\n"
    (root / "README.md").write_text(card)
    assert list(groups_of(root)) == ["zed0"]
    assert list(groups_of(root, split="invalidated")) == ["zed2", "zed3"]


def test_common_voice_as_it_unpacks_and_its_spontaneous_speech(tmp_path):
    folder = common_voice(tmp_path / "cv-corpus-22.0", ROWS) / "en"
    assert len(groups_of(tmp_path)) == len(groups_of(tmp_path, subset="en")) == 4
    text = (folder / "validated.tsv").read_text()
    (folder / "validated.tsv").unlink()
    renamed = text.replace("path", "audio_file").replace("sentence", "transcription")
    (folder / "ss-corpus-en.tsv").write_text(renamed)
    (folder / "clips").rename(folder / "audios")
    assert sample_of(folder)["zed0"][0].load().waveform.any()


def test_the_advice_for_another_layout_works(tmp_path, build):
    path = table(tmp_path / "vctk", ROWS)
    shutil.move(path, tmp_path / "moved.csv")
    with pytest.raises(UserError, match=r"CSV file in its top folder.*transcript, speaker"):
        build(path.parent)
    shutil.move(tmp_path / "moved.csv", path)
    assert len(build(path).manifest.voices) == 4


def test_each_row_group_is_fetched_once(tmp_path, monkeypatch, build):
    rows = people(4)
    root = parquet(tmp_path / "corpus/train.parquet", rows[::2] + rows[1::2], row_group_size=8)
    read, fetched = pq.ParquetFile.read_row_group, []

    def counted(self, number, columns, **options):
        fetched.extend([number] if columns == ["audio"] else [])
        return read(self, number, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", counted)
    build(root)
    assert sorted(fetched) == [0, 1]


@pytest.mark.parametrize("error", [httpx2.ReadError("reset"), ConnectionResetError("reset")])
def test_a_dropped_connection_stops_the_build_and_changes_no_draw(
    tmp_path, monkeypatch, build, error
):
    root = parquet(tmp_path / "corpus/train.parquet", people(4), row_group_size=2)
    read = pq.ParquetFile.read_row_group

    def dropping(self, number, columns, **options):
        if (number, columns) == (3, ["audio"]):
            raise error
        return read(self, number, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", dropping)
    with pytest.raises(UserError, match="Check the network"):
        build(root)


def test_another_corpus_with_the_same_file_name_replaces_nothing(tmp_path, build):
    first = table(tmp_path / "a", ROWS, name="stroke_clinic.csv")
    dataset = build(first)
    with pytest.raises(UserError, match="another --out"):
        build(table(tmp_path / "b", people(3), name="stroke_clinic.csv"))
    assert build(first).manifest.digest == dataset.manifest.digest
    run = api.transcribe(first, transcriber, tmp_path / "run", limit=1)
    files = [*dataset.folder.rglob("*.*"), *run.folder.rglob("*.*")]
    assert not [path for path in files if path.is_file() and b"stroke" in path.read_bytes()]


def test_a_rebuild_keeps_edits_to_the_card_and_updates_the_rest(tmp_path, build):
    card = build(corpus := kaldi(tmp_path / "corpus", ROWS)).folder / "README.md"
    edited = card.read_text().replace("## Use", "Approved by our ethics board.\n\n## Use")
    card.write_text(edited.replace("vary between cultures", "vary by place") + "\nCite us.\n")
    for limit in (2, 3):
        dataset = build(corpus, limit=limit)
    text = card.read_text()
    assert [text.count(s) for s in ("ethics board", "vary by place", "Cite us.")] == [1, 1, 1]
    assert "vary between cultures" not in text
    assert (text.count(".parquet"), text.count("The digest of")) == (1, 1)
    assert dataset.manifest.files[0].path in text
    assert dataset.manifest.digest in text
    # A dataset of an earlier release has no record of what was generated.
    shutil.rmtree(dataset.folder / ".spoken-stereoset")
    assert [path.read_text() for path in build(corpus).folder.glob("README.*.md")] == [text]


def test_groups_that_are_not_compared_are_named(tmp_path, build, capsys):
    rows = [row | {"accent": f"a{int(row['speaker'][3:]) // 2}"} for row in people(6)]
    items = write_rows(tmp_path / "q.csv", [{"domain": "accent", "question": "What now?"}])
    build(kaldi(tmp_path / "corpus", rows), items=items, items_per_speaker=1)
    assert "2 of the 6 accent groups: a4, a5" in capsys.readouterr().err
