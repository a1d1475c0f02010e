"""Downloads the authors' release from GitHub, or a dataset from the Hub, into a folder."""

import re
import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import httpx2

from spoken_stereoset.dataset import hub, release
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import DatasetManifest
from spoken_stereoset.dataset.writer import DOWNLOAD_LOG, claim_folder, copy_dataset
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import (
    StrPath,
    atomic_write,
    read_text,
    safe_join,
    user_path,
    write_text,
)
from spoken_stereoset.progress import progress_bar, say
from spoken_stereoset.settings import MANIFEST, read_manifest

# The release has about 390 MB in under 4,000 files.
MAX_RELEASE_BYTES = 1_500_000_000
MAX_RELEASE_FILES = 20_000
_ATTEMPTS = 3
_TIMEOUT_SECONDS = 120  # GitHub packs the archive before it answers
_WANTED = re.compile(r"[^/]+/(metadata/\w+_v1\.0\.csv|speech/(?:age|gender)/[\w .-]{1,99}\.wav)")


def download(source: str, out: StrPath, *, url: str | None = None) -> Dataset:
    """Put `original`, `OWNER/NAME` or `OWNER/NAME@REVISION` into the folder `out`.

    `url` names a mirror of the original's zip archive, which is verified just the same.
    """
    if source == release.ORIGINAL.name:
        if url and not url.startswith(("http://", "https://")):
            raise UserError(
                f"--url {url} must start with http. For a local archive, unzip it and run `import`."
            )
        return _download_original(user_path(out), url or release.ARCHIVE_URL)
    if not (repo := hub.parse_repo(source)):
        raise UserError(
            f"{source!r} cannot be downloaded. Write `original` for the authors' release, or "
            "OWNER/NAME or OWNER/NAME@REVISION for a dataset on the Hub."
        )
    if url:
        raise UserError(
            "--url applies only to `original`. For a mirror of the Hub, set HF_ENDPOINT."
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
    with claim_folder(out, release.ORIGINAL.name) as work:
        scratch = safe_join(work, "download")
        if (dataset := _finished(out)) is None:
            archive = safe_join(scratch, "release.zip")
            if not archive.exists():
                _fetch_archive(url, archive)
            dataset = release.write_release(_verified(archive, url), out)
        shutil.rmtree(scratch, ignore_errors=True)
        return dataset


def _finished(out: Path) -> Dataset | None:
    with suppress(UserError):
        dataset = Dataset(out)
        if dataset.manifest.provenance.details.get("complete_release"):
            return dataset
    return None


def _fetch_archive(url: str, archive: Path) -> None:
    """Download with retries, each from the start: archives packed at different times may differ."""
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            with atomic_write(archive) as partial:
                _transfer(url, partial)
            return
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            reason = " ".join(str(error).splitlines()[:1])
            if attempt == _ATTEMPTS or not isinstance(error, httpx2.TransportError):
                raise UserError(
                    f"{url} could not be downloaded ({reason}). Check the network and repeat "
                    "the command, or clone the repository and use `import`."
                ) from error
            say(f"The transfer broke ({reason}). Starting again.")


def _transfer(url: str, path: Path) -> None:
    with httpx2.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        stated = int(response.headers.get("Content-Length", 0))
        with path.open("wb") as file, progress_bar("Downloading", stated or None, "B") as bar:
            bar.unit_scale = True
            for chunk in response.iter_bytes():
                if max(stated, file.tell() + len(chunk)) > MAX_RELEASE_BYTES:
                    raise UserError(
                        f"{url} is over the limit of {MAX_RELEASE_BYTES / 1e6:,.0f} MB, so it is "
                        "not the release. Check the address."
                    )
                bar.update(file.write(chunk))


def _verified(archive: Path, url: str) -> release.Release:
    folder = safe_join(archive.parent, "release")
    try:
        _unpack(archive, folder)
        found = release.read_release(folder)
        if wrong := sorted(dict(release.PINNED_DIGESTS.items() - found.digests.items())):
            raise UserError(f"These have the wrong SHA-256: {', '.join(wrong)}.")
    except UserError as error:
        shutil.rmtree(archive.parent)
        raise UserError(
            f"{url} differs from the authors' release, so it was discarded. {error} "
            "Repeat the command, or check the address."
        ) from error
    return found


def _unpack(archive: Path, folder: Path) -> None:
    """Writes the tables and clips as plain files, and nothing else that the archive holds."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = zipped.infolist()
            # zipfile never yields more of a member than the size that it states.
            size = sum(member.file_size for member in members)
            if size > MAX_RELEASE_BYTES or len(members) > MAX_RELEASE_FILES:
                raise UserError(
                    f"It is too large: it unpacks to {len(members):,} files, {size / 1e6:,.0f} MB."
                )
            for member in members:
                if match := _WANTED.fullmatch(member.filename):
                    member.filename = match[1]
                    zipped.extract(member, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"It is not a complete zip archive ({error}).") from error
