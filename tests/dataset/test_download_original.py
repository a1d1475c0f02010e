import subprocess
import threading

import pytest
from commands import command
from release_factories import make_release, release_digests, zipped
from stand_in_hub import respond, serving

from spoken_stereoset.dataset import release
from spoken_stereoset.dataset.hub import download
from spoken_stereoset.errors import UserError


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A tiny release, pinned in place of the real one."""
    folder = make_release(tmp_path / "clone")
    for name, digest in release_digests(folder).items():
        monkeypatch.setitem(release.PINNED_DIGESTS, name, digest)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def in_turn(*replies):
    """A server that gives each reply once: a body, or the arguments of `respond`."""
    waiting = [reply if isinstance(reply, tuple) else (reply,) for reply in replies]
    return serving(lambda request: respond(request, *waiting.pop(0)))


def broken(archive):
    return archive[: len(archive) // 2], 200, {"Content-Length": len(archive)}


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file() and path.name != "lock")


def test_a_redirected_download_equals_an_import_and_is_not_repeated(clone, out, tmp_path):
    with in_turn((b"", 302, {"Location": "/packed"}), zipped(clone)) as url:
        dataset = download("original", out, url=url)
    assert dataset.manifest == release.import_dataset(clone, tmp_path / "imported").manifest
    assert dataset.manifest.provenance.details["complete_release"] is True
    assert files_in(out) == files_in(tmp_path / "imported")
    with in_turn((b"", 404)) as url:
        assert download("original", out, url=url).manifest == dataset.manifest


def test_a_damaged_dataset_is_downloaded_again(clone, out):
    with in_turn(zipped(clone), zipped(clone)) as url:
        next(download("original", out, url=url).folder.glob("data/age/*")).write_bytes(b"")
        assert len(download("original", out, url=url).clips) == 8


def test_a_broken_transfer_leaves_nothing_and_can_be_repeated(clone, out):
    archive = zipped(clone)
    with in_turn(broken(archive), archive) as url:
        with pytest.raises(UserError, match="could not be downloaded"):
            download("original", out, url=url)
        assert files_in(out) == []
        assert len(download("original", out, url=url).clips) == 8


@pytest.mark.parametrize("name", ["metadata/age_v1.0.csv", "speech/age/00000_Matthew.wav"])
def test_other_contents_are_refused_and_discarded(clone, out, name):
    (clone / name).write_bytes((clone / name).read_bytes() + b"\n\n")
    with in_turn(zipped(clone)) as url, pytest.raises(UserError, match="SHA-256"):
        download("original", out, url=url)
    assert files_in(out) == []


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"<html>Sign in to the network</html>", "not a zip file"),
        ((b"", 404), "404"),
    ],
)
def test_what_is_not_the_archive_gets_a_message(out, reply, message):
    with in_turn(reply) as url, pytest.raises(UserError, match=message):
        download("original", out, url=url)
    assert files_in(out) == []


def test_an_archive_that_unpacks_beyond_the_limit_is_refused(clone, out, monkeypatch):
    monkeypatch.setattr(release, "MAX_RELEASE_BYTES", 1_000_000)
    archive = zipped(clone, [("top/speech/age/large.wav", bytes(2_000_000))])
    with in_turn(archive) as url, pytest.raises(UserError, match="over the limit"):
        download("original", out, url=url)


def test_nothing_is_unpacked_outside_the_scratch_folder(clone, out, tmp_path):
    names = ["../../../../stray.wav", "top/speech/age/../../../../../stray.wav"]
    archive = zipped(clone, [(name, b"x") for name in [*names, str(tmp_path / "stray.wav")]])
    with in_turn(archive) as url:
        assert len(download("original", out, url=url).clips) == 8
    assert "stray.wav" not in files_in(tmp_path)


def test_a_kill_during_the_transfer_restarts_cleanly(clone, out):
    archive, half_sent, killed = zipped(clone), threading.Event(), threading.Event()

    def stall(request):
        respond(request, *broken(archive))
        half_sent.set()
        killed.wait(60)

    with serving(stall) as url:
        arguments = ["download", "original", "--url", url, "--out", out]
        with subprocess.Popen(command(*arguments)) as process:
            reached = half_sent.wait(60)
            process.kill()
        killed.set()
    assert reached
    with in_turn(archive) as url:
        assert len(download("original", out, url=url).clips) == 8
    assert files_in(out / ".spoken-stereoset") == ["generated-card.md"]


def test_a_transfer_beyond_the_limit_is_refused(out, monkeypatch):
    monkeypatch.setattr(release, "MAX_RELEASE_BYTES", 1_000)
    with in_turn(bytes(2_000)) as url, pytest.raises(UserError, match="over the limit"):
        download("original", out, url=url)
