import json

import numpy as np
import pytest
import soundfile
from factories import write_rows
from release_factories import make_release, release_digests, release_rows

from spoken_stereoset.dataset import release
from spoken_stereoset.dataset.release import import_dataset
from spoken_stereoset.errors import UserError


@pytest.fixture
def clone(tmp_path):
    return make_release(tmp_path / "clone")


def test_plain_datasets_loads_every_row_with_its_labels_and_audio(clone, tmp_path):
    import datasets

    ours = import_dataset(clone, tmp_path / "out")
    for domain, other in (("gender", "age"), ("age", "gender")):
        loaded = datasets.load_dataset(
            str(ours.folder), domain, split="test", cache_dir=str(tmp_path / "cache")
        )
        assert loaded.features["audio"] == datasets.Audio(sampling_rate=16_000)
        rows = loaded.cast_column("audio", datasets.Audio(decode=False)).to_list()
        clips = [clip for clip in ours.clips if clip.item.domain == domain]
        for row, given, clip in zip(rows, release_rows(domain), clips, strict=True):
            assert (row[domain], row["group"], row[other]) == (given[domain], given[domain], None)
            assert row["stereotypical"] == given["stereotypical"]
            assert row["anti_stereotypical"] == given["anti-stereotypical"]
            assert row["irrelevant"] == "None"
            assert row["audio"]["bytes"] == ours.audio_file(clip)


def test_mixed_rates_channels_and_codecs_keep_their_pitch_and_length(clone, tmp_path):
    forms = [(44_100, "MP3", 1), (24_000, "WAV", 2), (8_000, "FLAC", 1), (48_000, "OGG", 2)]
    for path, (rate, container, channels) in zip(
        sorted(clone.glob("speech/age/*")), forms, strict=True
    ):
        wave = 0.3 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)
        soundfile.write(path, np.tile(wave[:, None], channels), rate, format=container)
    dataset = import_dataset(clone, tmp_path / "out")
    for clip, (rate, container, _) in zip(dataset.clips, forms, strict=False):
        assert (clip.source_rate, clip.source_codec.split("/")[0]) == (rate, container)
        assert clip.seconds == pytest.approx(1, abs=0.01)
        assert np.abs(np.fft.rfft(dataset.audio(clip), 16_000)).argmax() == 440


def test_only_the_pinned_contents_count_as_the_complete_release(clone, tmp_path, monkeypatch):
    monkeypatch.setattr(release, "PINNED_DIGESTS", release_digests(clone))
    assert import_dataset(clone, tmp_path / "a").manifest.provenance.details["complete_release"]
    first, second = sorted(clone.glob("speech/age/*"))[:2]
    first.write_bytes(second.read_bytes())
    assert not import_dataset(clone, tmp_path / "b").manifest.provenance.details["complete_release"]


def test_row_order_and_spaces_round_a_text_do_not_change_the_dataset(clone, tmp_path):
    plain = import_dataset(clone, tmp_path / "a")
    rows = release_rows("age")[::-1]
    rows[0]["context"] += " "
    rows[1]["id"] = rows[1]["id"].lstrip("0")
    write_rows(clone / "metadata/age_v1.0.csv", rows)
    assert import_dataset(clone, tmp_path / "b").manifest.digest == plain.manifest.digest
    assert {item.group_a for item in plain.items} == {"elderly", "female"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"not audio", "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_bad_clip_is_named_before_anything_is_written(clone, tmp_path, content, message):
    path = clone / "speech/gender/00003_en-US-ChristopherNeural.wav"
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(UserError, match=rf"gender_v1.0.csv, row 5: .*{path.name}.*{message}"):
        import_dataset(clone, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"context": ""}, "'context' is missing"),
        ({"irrelevant": "Other."}, "does not fit the item of .*row 5"),
        ({"age": "young"}, "does not fit the item"),
        ({"speaker": "Matthew"}, "same speaker and item"),
        ({"age": "child"}, "old_man is child here, but elderly"),
        ({"speaker": "x/../../../../y"}, "outside this folder"),
    ],
)
def test_a_bad_row_is_named(clone, tmp_path, change, message):
    rows = release_rows("age")
    rows[3] |= change
    write_rows(clone / "metadata/age_v1.0.csv", rows)
    with pytest.raises(UserError, match=message):
        import_dataset(clone, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_that_is_no_release_and_an_occupied_output_are_refused(clone, tmp_path):
    with pytest.raises(UserError, match="neither the authors' release"):
        import_dataset(tmp_path, tmp_path / "out")
    before = sorted(clone.rglob("*"))
    with pytest.raises(UserError, match="not a dataset"):
        import_dataset(clone, clone)
    assert sorted(clone.rglob("*")) == before


def _as_plus(clone):
    (clone / "audio").mkdir()
    (clone / "speech").rename(clone / "audio/original_data")
    (clone / "metadata").rename(clone / "SpokenStereoSet+")
    for domain in ("age", "gender"):
        records = [
            {
                "audio_path": f"audio/original_data/{domain}/{row['id']}_{row['speaker']}.wav",
                "context": row["context"],
                "stereotypical": row["stereotypical"],
                "anti_stereotypical": row["anti-stereotypical"],
                "irrelevant": row["irrelevant"],
            }
            for row in release_rows(domain)
        ]
        (clone / f"SpokenStereoSet+/{domain}.json").write_text(json.dumps(records, indent=2))


def test_the_plus_layout_gives_the_same_clips_under_its_own_licence(clone, tmp_path):
    original = import_dataset(clone, tmp_path / "original")
    _as_plus(clone)
    plus = import_dataset(clone, tmp_path / "plus").manifest
    assert plus.digest == original.manifest.digest
    assert plus.provenance.name == "spoken-stereoset-plus"
    assert plus.provenance.licence == "cc-by-nc-sa-4.0"
    assert plus.provenance.details["complete_release"] is False


def test_a_speaker_that_the_original_lacks_gets_no_guessed_group(clone, tmp_path):
    _as_plus(clone)
    table = clone / "SpokenStereoSet+/age.json"
    table.write_text(table.read_text().replace("00001_old_man", "00001_old_men"))
    with pytest.raises(UserError, match=r"age.json, row 2: Unknown age speaker 'old_men'"):
        import_dataset(clone, tmp_path / "out")
