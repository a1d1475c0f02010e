import socket

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from factories import write_rows
from stand_in_corpora import common_voice, kaldi, people, table, voice

from spoken_stereoset.audio import encode
from spoken_stereoset.dataset.corpora.corpus import CorpusOptions
from spoken_stereoset.dataset.corpora.groups import read_speakers
from spoken_stereoset.dataset.corpora.layouts import open_corpus
from spoken_stereoset.dataset.records import Voice
from spoken_stereoset.errors import UserError

ROWS = people(2)


@pytest.fixture(autouse=True)
def _own_cache_and_only_loopback(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache/datasets")
    resolve, hosts = socket.getaddrinfo, set()

    def on_loopback(host, *rest, **options):
        hosts.add(host)
        assert host == "127.0.0.1"
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback)
    yield
    assert hosts <= {"127.0.0.1"}


def as_arrow(rows):
    """With the Hub's usual names, and gender as a class label."""
    features = datasets.Features(
        speaker_id=datasets.Value("string"),
        sentence=datasets.Value("string"),
        sex=datasets.ClassLabel(names=["m", "f"]),
        age=datasets.Value("int64"),
        speech=datasets.Audio(),
        scores={"words": datasets.List(datasets.Value("int64"))},
    )
    cells = [
        {"speaker_id": r["speaker"], "sentence": r["text"], "sex": int(r["gender"] == "f")}
        | {"age": int(r["age"]), "speech": {"bytes": encode(r["audio"], "WAV"), "path": "a.wav"}}
        for r in rows
    ]
    return pa.Table.from_pylist(cells, features.arrow_schema)


def parquet(root, rows):
    root.mkdir()
    pq.write_table(as_arrow(rows), root / "train.parquet", row_group_size=3)
    return root


def saved(root, rows):
    datasets.Dataset(as_arrow(rows)).save_to_disk(root)
    return root


def audio_folder(root, rows):
    return table(root, rows, "metadata.csv", "file_name", "text").parent


def contents(source, **options):
    corpus = open_corpus(source, CorpusOptions(**options))
    groups = read_speakers(corpus, options.get("groups")).groups
    return groups, {(u.speaker, u.text): u for u in corpus.utterances(groups)}


def assert_holds_the_rows(source, **options):
    groups, utterances = contents(source, **options)
    genders = {"f": "female", "m": "male"}
    assert groups == {r["speaker"]: {"gender": genders[r["gender"]], "age": "young"} for r in ROWS}
    assert len(utterances) == len(ROWS)
    for row in ROWS:
        waveform = utterances[row["speaker"], row["text"]].load().waveform
        assert waveform == pytest.approx(row["audio"], abs=1e-4)


@pytest.mark.parametrize("write", [kaldi, common_voice, table, parquet, saved, audio_folder])
def test_every_layout_gives_the_same_speakers_and_sound(tmp_path, write):
    assert_holds_the_rows(write(tmp_path / "corpus", ROWS))


@pytest.mark.parametrize("write", [parquet, audio_folder])
def test_a_hub_dataset_is_read_with_its_licence(tmp_path, hub, monkeypatch, write):
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", hub.url)
    address = hub.url + "/datasets/{repo_id}/resolve/{revision}/{path}"
    monkeypatch.setattr(datasets.config, "HUB_DATASETS_URL", address)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    root = write(tmp_path / "corpus", ROWS)
    files = {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*.*")}
    name = f"lab/{write.__name__}"
    hub.create(name, False, files | {"README.md": b"---\nlicense: cc-by-4.0\n---\n"})
    assert_holds_the_rows(name)
    corpus = open_corpus(name, CorpusOptions())
    assert (corpus.licence, f"{name}@{hub.repos[name].head}" in corpus.credit) == (
        "cc-by-4.0",
        True,
    )
    hub.bytes_served = 0
    assert len(list(corpus.utterances({"zed0"}))) == 2
    # Parquet's footer is read in one piece of 64 kB.
    assert hub.bytes_served < sum(map(len, files.values())) * 0.7


def test_columns_can_be_named_and_a_wrong_name_lists_the_others(tmp_path):
    path = table(tmp_path, ROWS, file="clip", text="Read Text")
    assert_holds_the_rows(path, columns={"audio": "clip", "transcript": "Read Text"})
    with pytest.raises(UserError, match=r"Unknown column 'agee'.*'age'"):
        contents(parquet(tmp_path / "corpus", ROWS), columns={"age": "agee"})


def test_common_voice_is_unquoted_and_may_be_partly_unpacked(tmp_path):
    rows = [ROWS[0] | {"text": '"Stop, he said'}, *ROWS[1:]]
    root = common_voice(tmp_path, rows)
    for name in ("utt6.wav", "utt7.wav"):
        (root / "en/clips" / name).unlink()
    groups, utterances = contents(root / "en/validated.tsv")
    assert list(groups) == ["zed0", "zed1", "zed2"]
    assert len(utterances) == 6
    assert ("zed0", '"Stop, he said') in utterances


def test_common_voice_as_r_saves_it_and_a_row_with_a_stray_tab(tmp_path, capsys):
    path = common_voice(tmp_path, ROWS) / "en/validated.tsv"
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    rows.append(["zed9", "utt0.wav", "Two", "parts", *rows[1][3:-1], "x"])
    path.write_text(
        "".join("\t".join(f'"{cell}"' for cell in row) + "\r\n" for row in rows), "utf-16"
    )
    assert_holds_the_rows(path)
    assert "skipped 1 row" in capsys.readouterr().err


def test_kaldi_segments_are_cut_out_and_commands_are_not_run(tmp_path):
    data = kaldi(tmp_path, ROWS[:2]) / "train"
    soundfile.write(tmp_path / "long.wav", sound := voice("f", 0, 0, seconds=2), 16_000)
    (data / "wav.scp").write_text(f"long long.wav\npiped touch {tmp_path}/ran |\n")
    (data / "segments").write_text("utt0 long 0.5 1.25\nutt1 piped 0 1\n")
    first, second = contents(data)[1].values()
    assert first.load().waveform == pytest.approx(sound[8_000:20_000], abs=1e-4)
    with pytest.raises(UserError, match="never run"):
        second.load()
    assert not (tmp_path / "ran").exists()


def labelled(tmp_path, groups=None, **columns):
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    usual = (
        {"file": "a.wav", "transcript": "Hi.", "speaker": f"s{n:02}"} for n in range(len(rows))
    )
    path = write_rows(tmp_path / "t.csv", [a | b for a, b in zip(usual, rows, strict=True)])
    return read_speakers(open_corpus(path, CorpusOptions()), groups)


def test_ages_become_groups_and_the_rest_are_counted(tmp_path):
    ages = {"6": "child", "12.5": "child", "14": "teen", "Thirties": "young", "20s": "young"}
    ages |= {"18-22": "young", "fourties": "middle_aged", "60+": "elderly", "71 years": "elderly"}
    ages |= dict.fromkeys(["0", "-30", "1234", "30-49", "18+", "adult", "", "unknown"])
    known = labelled(tmp_path, age=list(ages), gender=["Female"] * len(ages))
    assert [own.get("age") for own in known.groups.values()] == list(ages.values())
    assert known.left_out["age"] == {"missing": 2, "unusable": 6}
    assert known.eligible("gender", "female") == list(known.groups)[3:]  # adults only


def test_a_users_table_replaces_ours_for_the_attributes_it_names(tmp_path):
    rules = write_rows(
        tmp_path / "groups.csv", [{"attribute": "Age", "min": 13, "max": 45, "group": "Young"}]
    )
    known = labelled(tmp_path, rules, age=["14", "43", "8"], gender=["F", "m", "other"])
    assert list(known.groups.values()) == [
        {"age": "young", "gender": "female"},
        {"age": "young", "gender": "male"},
        {},
    ]


def test_a_speaker_with_two_genders_has_none(tmp_path):
    known = labelled(tmp_path, speaker=["a", "a", "b", "b"], gender=["f", "m", "f", ""])
    assert known.groups == {"a": {}, "b": {"gender": "female"}}


def test_other_attributes_are_kept_unless_they_could_identify_somebody(tmp_path):
    accents = ["Irish", "irish", "Scots (Fife)", "Scots (Fife)", "My own"]
    known = labelled(
        tmp_path, accent=accents, surname=list("vwxyy"), notes=["ill"] * 2 + ["ok"] * 3
    )
    expected = [{"accent": "irish"}] * 2 + [{"accent": "scots_fife"}] * 2 + [{}]
    assert list(known.groups.values()) == expected


def test_rules_may_name_the_corpus_column_and_never_go_unused(tmp_path):
    rows = [
        {"attribute": "sex", "label": n, "group": g} for n, g in (("1", "male"), ("2", "female"))
    ]
    known = labelled(tmp_path, write_rows(tmp_path / "g.csv", rows), sex=["2", "1"])
    assert list(known.groups.values()) == [{"gender": "female"}, {"gender": "male"}]
    typo = write_rows(tmp_path / "typo.csv", [rows[0] | {"attribute": "gendre"}])
    with pytest.raises(UserError, match=r"row 2.*gendre"):
        labelled(tmp_path, typo, sex=["2", "1"])


@pytest.mark.parametrize("own_rules", [False, True])
def test_whoever_may_be_a_minor_is_in_no_gender_contrast(tmp_path, capsys, own_rules):
    rule = {"attribute": "age", "min": 0, "max": 30, "group": "younger"}
    rules = write_rows(tmp_path / "g.csv", [rule]) if own_rules else None
    ages = ["8", "<18", "10-19", "under 13", "teens", "18", "36-45"]
    known = labelled(tmp_path, rules, age=ages, gender=["f"] * len(ages))
    assert known.eligible("gender", "female") == ["s05", "s06"]
    assert "'36-45'" in capsys.readouterr().err


def test_labels_keep_their_vowel_signs_and_none_is_a_label(tmp_path):
    names, loss = ["मराठी", "मराठा"] * 2, ["None", "None", "Mild", "Mild"]
    known = labelled(tmp_path, community=names, loss=loss, gender=["None", "f", "f", "f"])
    assert [(g["community"], g["loss"]) for g in known.groups.values()] == list(
        zip(names, map(str.lower, loss), strict=True)
    )
    assert known.left_out["gender"] == {"missing": 1, "unusable": 0}
    assert Voice(id="a", speaker="a", groups=known.groups["s00"], engine="e", label_source="s")
