"""Downloads the authors' release from GitHub, or a dataset from the Hub, into a folder."""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

import httpx2

from spoken_stereoset.dataset import hub, release
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import DatasetManifest
from spoken_stereoset.dataset.writer import DOWNLOAD_LOG, claim_folder, copy_dataset, write_dataset
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, read_text, safe_join, user_path, write_text
from spoken_stereoset.progress import progress_bar, say
from spoken_stereoset.settings import MANIFEST, read_manifest

MAX_RELEASE_BYTES = 1_500_000_000  # the release has about 390 MB
_TIMEOUT_SECONDS = 120  # GitHub packs the archive before it answers
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


def download(source: str, out: StrPath, *, url: str | None = None) -> Dataset:
    """Put `original`, `OWNER/NAME` or `OWNER/NAME@REVISION` into the folder `out`.

    `url` names a mirror of the original's zip archive, which is verified just the same.
    """
    if source == release.ORIGINAL:
        return _download_original(user_path(out), url or release.ARCHIVE_URL)
    if url or not (repo := hub.parse_repo(source)):
        raise UserError(
            "Write `original` for the authors' release, or OWNER/NAME[@REVISION] for a dataset on "
            "the Hub. --url applies only to `original`."
        )
    return _download_repo(hub.pin(repo), user_path(out))


def _download_repo(pinned: hub.Repo, out: Path) -> Dataset:
    manifest = hub.fetch_manifest(pinned)
    with claim_folder(out, manifest.provenance.name) as work:
        # A user's own build may share the name. Only what can be fetched again is replaced.
        log = safe_join(work, DOWNLOAD_LOG)
        earlier = read_text(log) if log.exists() else ""
        if (out / MANIFEST).exists():
            present = read_manifest(out, DatasetManifest).digest
            if f"{present} {pinned.id}@" not in earlier:
                raise UserError(f"{out} holds a dataset from another source. Choose another --out.")
        source = hub.fetch(pinned)
        write_text(log, f"{earlier}{manifest.digest} {pinned}\n")
        say(f"Downloaded this commit: {pinned}")
        return copy_dataset(source, out)


def _download_original(out: Path, url: str) -> Dataset:
    with suppress(UserError):  # a missing or damaged copy is downloaded
        if (dataset := Dataset(out)).manifest.provenance.details.get("complete_release"):
            return dataset
    with claim_folder(out, release.ORIGINAL), TemporaryDirectory() as folder:
        try:
            with TemporaryFile() as archive:
                _transfer(url, archive)
                found = release.read_release(_unpack(archive, Path(folder)))
        except (httpx2.HTTPError, httpx2.InvalidURL, *_ZIP_ERRORS, UserError) as error:
            raise UserError(
                f"The release could not be downloaded from {url} ({error}). Check the network and "
                "the address and repeat the command, or clone the repository and use `import`."
            ) from error
        if not found.provenance.details["complete_release"]:
            raise UserError(f"The files at {url} lack the release's SHA-256. Check the address.")
        return write_dataset(out, *found)


def _transfer(url: str, archive: IO[bytes]) -> None:
    with httpx2.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        with progress_bar("Downloading", None, "B") as bar:
            bar.unit_scale = True
            for chunk in response.iter_bytes():
                bar.update(archive.write(chunk))
                _check_size(archive.tell())


def _unpack(archive: IO[bytes], folder: Path) -> Path:
    """Unpack the archive, and return the clone that it holds."""
    with zipfile.ZipFile(archive) as zipped:
        _check_size(sum(member.file_size for member in zipped.infolist()))
        zipped.extractall(folder)  # it writes no links, and nothing outside the folder
    return next(folder.glob("*/metadata"), folder / "metadata").parent


def _check_size(size: int) -> None:
    if size > MAX_RELEASE_BYTES:
        raise UserError(f"it is over the limit of {MAX_RELEASE_BYTES / 1e6:,.0f} MB")
