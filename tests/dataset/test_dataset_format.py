import os
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from factories import edit_manifest, make_dataset, make_voice, tone, write_takes

from spoken_stereoset.audio import Recording, encode
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Item, first_items
from spoken_stereoset.dataset.rows import clips_digest, clips_from_rows
from spoken_stereoset.dataset.writer import NewClip, claim_folder
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import file_digest

CONTRASTS = (("gender", "female", "male"), ("age", "elderly", "young"), ("age", "child", "young"))


@pytest.fixture
def dataset(tmp_path):
    return make_dataset(tmp_path / "dataset", items=2, voices=2)


def rewrite(dataset, table):
    """Replace the rows as another tool might, with every digest brought up to date."""
    path = dataset.folder / dataset.manifest.files[0].path
    pq.write_table(table, path)
    clips = list(clips_from_rows(table.to_pylist(), dataset.manifest.voices))
    edit_manifest(
        dataset.folder, lambda manifest: manifest["files"][0].update(sha256=file_digest(path))
    )
    edit_manifest(dataset.folder, lambda manifest: manifest.update(digest=clips_digest(clips)))


def with_first_row(dataset, change):
    table = pq.read_table(dataset.folder / dataset.manifest.files[0].path)
    first, *rest = table.to_pylist()
    return pa.Table.from_pylist([first | change, *rest], table.schema)


def test_audio_reads_back_in_any_order_across_row_groups(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=18, contrasts=CONTRASTS, seconds=0.02)
    assert len(dataset.clips) == 324
    for clip in dataset.clips[::-7]:
        number = int(clip.item.id.split("-")[1])
        assert len(dataset.audio(clip)) == len(tone(1, 0.02 + number / 2000))


def test_another_tasks_fields_and_carriers_are_stored_and_hashed(tmp_path):
    def written(name, fields, carrier_text=None):
        item, voice = (
            Item("q", "accent", "Any tips?", fields=fields),
            make_voice("irish", 0, "accent"),
        )
        clip = NewClip(
            "c", item, voice, Recording(tone(200, 0.1), "tone", 16_000), None, carrier_text
        )
        dataset = write_takes(tmp_path / name, [clip], task="advice")
        assert (dataset.clips, dataset.manifest.task) == ([clip.clip()], "advice")
        return dataset.manifest.digest

    variants = [({},), ({"kind": "amount"},), ({"kind": "free"},), ({}, "Hi."), ({}, "Bye.")]
    assert len({written(str(n), *variant) for n, variant in enumerate(variants)}) == 5


def test_a_limit_covers_every_contrast_and_grows_by_adding(tmp_path):
    items = make_dataset(tmp_path / "dataset", items=3, voices=1, contrasts=CONTRASTS).items
    items.insert(0, replace(items[0], id="alone", group_b=None))
    assert [item.id for item in first_items(items, 2)] == [
        "child-0",
        "elderly-0",
        "female-0",
        "female-1",
    ]
    for limit in range(1, 8):
        assert set(first_items(items, limit)) <= set(first_items(items, limit + 1))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format_version=3), "format version 3"),
        (lambda m: m.update(format="other"), "its format is 'other'"),
        (lambda m: m.update(task="other"), "have changed"),
        (lambda m: m.update(carriers=True), "disagree about carriers"),
        (lambda m: m.update(files=[]), "manifest"),
        (lambda m: m["files"].append(m["files"][0]), "manifest"),
        (lambda m: m["files"][0].update(path="../other.parquet"), "outside"),
        (lambda m: m["files"][0].update(path=".git/hooks/post-commit"), "outside"),
        (lambda m: m["voices"].pop(), "manifest"),
        (lambda m: m["voices"][0].update(groups={"gender": "male"}), "labels or voices"),
        (lambda m: m["voices"][0].update(simulated=True), "labels or voices"),
    ],
)
def test_an_edited_manifest_is_refused(dataset, edit, message):
    edit_manifest(dataset.folder, edit)
    with pytest.raises(UserError, match=message):
        Dataset(dataset.folder)


def test_a_damaged_missing_or_linked_data_file_is_refused(dataset, tmp_path):
    path = dataset.folder / dataset.manifest.files[0].path
    moved = path.rename(tmp_path / "elsewhere.parquet")
    with pytest.raises(UserError, match="is missing, and with it 8 clips"):
        Dataset(dataset.folder)
    path.write_bytes(moved.read_bytes()[:-1])
    with pytest.raises(UserError, match="damaged"):
        Dataset(dataset.folder)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match="git lfs pull"):
        Dataset(dataset.folder)
    path.unlink()
    path.symlink_to(moved)
    with pytest.raises(UserError, match="outside"):
        Dataset(dataset.folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"context": None}, "empty cell"),
        ({"irrelevant": None}, "empty cell"),
        ({"context": "Other words."}, "two different items"),
        ({"id": "female-1-male0"}, "same id"),
        ({"item_id": "new", "group_a": "child"}, "not spoken by"),
        ({"seconds": float("nan")}, "lasts nan"),
    ],
)
def test_rows_that_break_the_design_are_refused(dataset, change, message):
    rewrite(dataset, with_first_row(dataset, change))
    with pytest.raises(UserError, match=message):
        Dataset(dataset.folder)


@pytest.mark.parametrize(
    "content", [None, b"noise", encode(tone(999, 0.2), "FLAC")], ids=list("abc")
)
def test_audio_that_is_not_what_its_row_says_is_never_played(dataset, content):
    rewrite(dataset, with_first_row(dataset, {"audio": {"bytes": content, "path": "../x.wav"}}))
    opened = Dataset(dataset.folder)
    with pytest.raises(UserError, match="not the 16 kHz mono audio"):
        opened.audio(opened.clips[0])


def test_a_folder_has_one_writer_and_one_dataset(dataset):
    with claim_folder(dataset.folder, "tones"), pytest.raises(UserError, match="Another process"):
        make_dataset(dataset.folder)
    with pytest.raises(UserError, match="holds the dataset"), claim_folder(dataset.folder, "other"):
        pass


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the kill is a forked process's exit")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("renames", range(6))
def test_a_kill_at_any_rename_leaves_the_old_dataset_and_a_repeat_finishes(tmp_path, renames):
    folder, contrasts = tmp_path / "dataset", CONTRASTS[:2]
    old = make_dataset(folder, items=1, voices=1, contrasts=contrasts)
    if (child := os.fork()) == 0:
        left, rename = iter(range(renames)), Path.replace
        Path.replace = lambda *paths: os._exit(9) if next(left, None) is None else rename(*paths)
        try:
            make_dataset(folder, items=2, voices=1, contrasts=contrasts)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert Dataset(folder).clips == old.clips
    make_dataset(folder, items=2, voices=1, contrasts=contrasts)
    fresh = make_dataset(tmp_path / "fresh", items=2, voices=1, contrasts=contrasts).folder
    assert _contents(folder) == _contents(fresh)


def _contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_a_failure_claims_no_folder_and_a_kill_claims_no_later_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), claim_folder(tmp_path / "out", "tones"):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []
    (tmp_path / ".spoken-stereoset").mkdir()
    (tmp_path / ".DS_Store").touch()
    (tmp_path / "README.md").write_text("My notes")
    with pytest.raises(UserError, match="not a dataset"):
        make_dataset(tmp_path)
    (tmp_path / "README.md").unlink()
    assert make_dataset(tmp_path, items=1).clips
