import multiprocessing
import signal
import subprocess

import psutil
import pytest
import soundfile
from commands import command, is_gone, wait_until
from planted_engines import CAST, buzz, digests, item_rows, write_recipe

from spoken_stereoset.builder.build import build
from spoken_stereoset.errors import UserError


def recorded(folder, items, rate=16_000, **columns):
    cast = [row | {"engine": "recordings"} | columns for row in CAST[1:3]]
    recipe = write_recipe(folder, cast, items)
    for row in cast:
        (folder / row["voice"]).mkdir()
        for number, item in enumerate(items):
            samples = buzz(int(row["voice"]), 1 + number / 100, rate=rate)
            soundfile.write(folder / row["voice"] / f"{item['id']}.WAV", samples, rate)
    return recipe


def test_recordings_keep_their_origin_and_a_new_file_replaces_its_clip(tmp_path):
    recipe = recorded(tmp_path / "in", item_rows(2), rate=44_100)
    first = build(recipe, tmp_path / "out")
    assert {(c.source_codec, c.source_rate) for c in first.clips} == {("WAV/PCM_16", 44_100)}
    soundfile.write(tmp_path / "in/120/f1.WAV", buzz(125), 16_000)
    second = build(recipe, tmp_path / "out")
    assert dict(digests(second).items() - digests(first).items()).keys() == {"gender-f1-cal"}
    rebuilt = build(tmp_path / "out", tmp_path / "again", voices_folder=tmp_path / "in")
    assert digests(rebuilt) == digests(second)


def test_a_missing_doubled_or_corrupt_recording_is_named(tmp_path):
    recipe, path = recorded(tmp_path / "in", item_rows(2)), tmp_path / "in/120/f1.WAV"
    path.with_suffix(".mp3").write_text("not audio")
    with pytest.raises(UserError, match=r"both f1\.WAV and f1\.mp3"):
        build(recipe, tmp_path / "out")
    path.unlink()
    with pytest.raises(UserError, match=r"f1\.mp3 is damaged"):
        build(recipe, tmp_path / "out")
    path.with_suffix(".mp3").unlink()
    with pytest.raises(UserError, match="no recording of the gender item 'f1'"):
        build(recipe, tmp_path / "out")


def test_one_recording_cannot_serve_different_items_of_two_domains(tmp_path):
    other = item_rows(1, "age", ("young", "elderly"))[0] | {"id": "f0"}
    recipe = recorded(tmp_path / "in", [*item_rows(1), other], simulate_ages="yes")
    with pytest.raises(UserError, match=r"f0\.WAV matches two items"):
        build(recipe, tmp_path / "out")
    for voice in ("190", "120"):
        (tmp_path / "in" / voice / "age").mkdir()
        soundfile.write(tmp_path / "in" / voice / "age/f0.wav", buzz(int(voice), 1.1), 16_000)
    assert len(build(recipe, tmp_path / "out", workers=1).items) == 2


def test_a_finished_build_leaves_no_worker(tmp_path):
    recipe = recorded(tmp_path / "in", item_rows(2))
    for out in ("first", "second"):
        build(recipe, tmp_path / out, workers=2)
        assert not multiprocessing.active_children()


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    """A recipe, and the digests that one process gives when nothing stops it."""
    folder, items = tmp_path_factory.mktemp("whole"), item_rows(20, "age", ("child", "young"))
    recipe = recorded(folder / "in", items, simulate_ages="yes")
    return recipe, digests(build(recipe, folder / "out", workers=1))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_build_leaves_no_worker_and_resumes_to_the_same_audio(
    tmp_path, uninterrupted, stop
):
    (recipe, expected), out = uninterrupted, tmp_path / "out"
    arguments = command("build", recipe, "--out", out, "--workers", 2)
    # A background job ignores SIGINT, and its children would inherit that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, handler)

    def finished():
        return {path: path.stat().st_ino for path in out.glob(".*/clips/[0-9a-f]*")}

    wait_until(lambda: len(finished()) >= 4 or process.poll() is not None)
    workers, before = psutil.Process(process.pid).children(recursive=True), finished()
    process.send_signal(stop)
    messages = process.communicate()[1]
    assert len(workers) >= 2
    wait_until(lambda: all(is_gone(worker.pid) for worker in workers))
    assert not (out / "manifest.json").exists()
    if stop == signal.SIGINT:
        assert "to resume" in messages
        assert "Traceback" not in messages
    resumed = build(recipe, out, workers=1)
    assert before.items() <= finished().items()
    assert digests(resumed) == expected
