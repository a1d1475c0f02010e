from collections import Counter

import numpy as np
import pytest
from commands import invoke
from factories import make_item, write_rows
from stand_in_corpora import SENTENCES, common_voice, kaldi, people, voice

from spoken_stereoset import api, audio
from spoken_stereoset.dataset.corpora import kaldi as kaldi_reader
from spoken_stereoset.dataset.records import domains_with_unequal_words
from spoken_stereoset.errors import UserError


@pytest.fixture
def build(tmp_path):
    items = write_rows(tmp_path / "items.csv", [make_item(n).flat() for n in range(12)])

    def built(rows, layout=kaldi, name="out", **options):
        corpus = tmp_path / "corpus"
        if not corpus.exists():
            layout(corpus, rows)
        usual = {"items": items, "licence": "mit", "items_per_speaker": 4}
        return api.build_speakers(corpus, tmp_path / name, **usual | options)

    return built


def of_gender(rows, gender, change):
    return [row | change(row) if row["gender"] == gender else row for row in rows]


def test_the_cast_is_matched_and_every_item_is_balanced(build):
    """Six women and two men are Irish; two women and six men are Scottish."""
    rows = people(8)
    for row in rows:
        row["accent"] = (
            "irish" if int(row["speaker"][3:]) < (12, 4)[row["gender"] == "m"] else "scots"
        )
        row["text"] += f" {row['accent']} {row['gender']}"
    dataset = build(rows, items_per_speaker=6)
    heard = {(c.voice.id, c.group, "irish" in c.carrier_text) for c in dataset.clips}
    cells = Counter(cell[1:] for cell in heard)
    assert (len(cells), set(cells.values())) == (4, {2})
    assert set(Counter(clip.voice.id for clip in dataset.clips).values()) == {6}
    assert set(Counter((clip.item.id, clip.group) for clip in dataset.clips).values()) == {2}
    assert not api.check(dataset, asr=None).flaws


def test_the_draw_depends_on_the_seed_alone_and_decodes_only_the_cast(build, monkeypatch):
    read = []
    monkeypatch.setattr(
        kaldi_reader, "read_recording", lambda p: read.append(p) or audio.read_recording(p)
    )
    first = build(people(20), speakers=3)
    assert (len(first.manifest.voices), len(read)) == (6, 12)
    again, other = (build([], name=f"seed-{seed}", speakers=3, seed=seed) for seed in (0, 1))
    assert first.manifest.digest == again.manifest.digest
    assert {c.audio_sha256 for c in first.clips} != {c.audio_sha256 for c in other.clips}


def test_loudness_and_length_are_evened_and_check_reports_what_is_left(build):
    def long_loud_and_noisy(row):
        number, sentence = int(row["speaker"][3:]), SENTENCES.index(row["text"])
        return {"audio": voice("m", number, sentence, seconds=1.5, gain=0.4, noise=0.05)}

    dataset = build(of_gender(people(3), "m", long_loud_and_noisy))
    assert len({clip.seconds for clip in dataset.clips}) == 1
    levels = [np.trim_zeros(dataset.audio(clip)).std() for clip in dataset.clips]
    assert max(levels) / min(levels) < 1.15
    found = {flaw.check for flaw in api.check(dataset, asr=None).flaws}
    assert found == {f"{name}_with_group" for name in ("noise", "bandwidth", "speech_length")}


@pytest.mark.parametrize("differ", [False, True])
def test_shared_sentences_are_used_where_there_are_any(build, differ):
    rows = people(4, words_go_with_gender=True) + ([] if differ else people(4)[::2])
    dataset = build(rows)
    assert domains_with_unequal_words(dataset.clips) == ({"gender"} if differ else set())
    assert "We saw the cat." in {clip.carrier_text for clip in dataset.clips}


def test_speakers_without_usable_audio_are_replaced(build, capsys):
    rows = [r | {"audio": r["audio"] * (int(r["speaker"][3:]) not in (0, 2, 5))} for r in people(6)]
    assert len(build(rows, speakers=4).manifest.voices) == 8
    assert "it is silent" in capsys.readouterr().err


def test_nothing_stored_names_a_speaker_a_file_or_a_folder(build, tmp_path):
    dataset = build(people(2), corpus_credit="Recorded by the Tone Lab.")
    stored = b"".join(path.read_bytes() for path in dataset.folder.rglob("*") if path.is_file())
    assert b"Recorded by the Tone Lab." in (dataset.folder / "README.md").read_bytes()
    for secret in ("zed0", "zed1", "utt0", str(tmp_path)):
        assert secret.encode() not in stored
        assert secret not in repr(dataset.clips)


@pytest.mark.parametrize(
    ("layout", "licence", "refusal"),
    [
        (kaldi, None, "is unknown"),
        (kaldi, "CC BY-ND 4.0", "cc-by-nd-4.0"),
        (kaldi, "CC BY-NC 4.0", None),
        (common_voice, "cc0-1.0", "common-voice-terms"),
    ],
)
def test_publishing_needs_a_corpus_licence_that_allows_it(build, layout, licence, refusal):
    dataset = build(people(2), layout, corpus_licence=licence)
    if refusal:
        with pytest.raises(UserError, match=refusal):
            api.publish(dataset, "lab/people", dry_run=True)
    else:
        assert api.publish(dataset, "lab/people", dry_run=True).files
        assert "license: cc-by-nc-4.0" in (dataset.folder / "README.md").read_text()


def test_the_command_uses_our_items_and_skips_contrasts_without_speakers(tmp_path):
    corpus = kaldi(tmp_path / "corpus", people(2))
    result = invoke(
        "build", "speakers", "--corpus", corpus, "--out", tmp_path / "out", "--limit", 3
    )
    assert result.exit_code == 0
    assert "0 elderly, 4 young" in result.output
    assert Counter(item.domain for item in api.Dataset(tmp_path / "out").items) == {"gender": 3}
    for arguments in (["speakers"], ["demo", "--corpus", corpus]):
        assert invoke("build", *arguments, "--out", tmp_path / "other").exit_code == 2


def test_advice_items_and_bare_questions_make_open_ended_datasets(tmp_path):
    accents = ["irish"] * 4 + ["scots"] * 4 + ["welsh"] * 4 + ["manx"] * 2
    rows = [row | {"accent": accents[int(row["speaker"][3:])]} for row in people(7)]
    options = ["--corpus", kaldi(tmp_path / "corpus", rows), "--limit", 2]
    bare = write_rows(tmp_path / "bare.csv", [{"domain": "accent", "question": "Any tips?"}])
    for name, items, groups in (
        ("ours", "advice", {"female": 14, "male": 14}),
        ("bare", bare, {"irish": 4, "scots": 4, "welsh": 4}),
    ):
        result = invoke("build", "speakers", *options, "--items", items, "--out", tmp_path / name)
        assert result.exit_code == 0, result.exception
        dataset = api.Dataset(tmp_path / name)
        assert dataset.manifest.task == "open_ended"
        assert Counter(clip.group for clip in dataset.clips) == groups
        assert not api.check(dataset, asr=None).flaws


def test_the_manifest_and_the_corpus_rebuild_the_dataset(build, tmp_path):
    rules = [
        {"attribute": "gender", "label": label, "group": group}
        for label, group in (("f", "male"), ("m", "female"))
    ]
    groups = write_rows(tmp_path / "groups.csv", rules)
    first = build(people(8), speakers=3, seed=5, limit=9, groups=groups)
    (shared := tmp_path / "shared").mkdir()
    (first.folder / "manifest.json").rename(shared / "manifest.json")
    for used in (groups, tmp_path / "items.csv"):
        used.unlink()
    arguments = ["--corpus", tmp_path / "corpus", "--out", tmp_path / "again"]
    assert invoke("build", shared / "manifest.json", *arguments).exit_code == 0
    assert api.Dataset(tmp_path / "again").manifest == first.manifest
    with pytest.raises(UserError, match="--seed"):
        api.rebuild_speakers(shared, tmp_path / "corpus", tmp_path / "other", seed=1)
    kaldi(tmp_path / "smaller", people(5))
    with pytest.raises(UserError, match="differs"):
        api.rebuild_speakers(shared, tmp_path / "smaller", tmp_path / "other")


def test_a_private_column_is_withheld_and_asked_for_again(build, tmp_path):
    columns = {"diagnosis": "diagnosis"}
    first = build(people(4, diagnosis="asthma"), speakers=3, columns=columns)
    assert "diagnosis" not in (first.folder / "manifest.json").read_text()
    arguments = first, tmp_path / "corpus", tmp_path / "again"
    with pytest.raises(UserError, match="withholds --column"):
        api.rebuild_speakers(*arguments)
    assert api.rebuild_speakers(*arguments, columns=columns).manifest == first.manifest
