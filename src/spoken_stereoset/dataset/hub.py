"""Datasets on the Hugging Face Hub: pinned to a commit, verified, and offline once cached."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path

import huggingface_hub

from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import CARD, DatasetManifest
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, cache_root, file_digest
from spoken_stereoset.settings import MANIFEST, read_manifest

_NAME = r"\w[\w.-]{0,95}"
_REPO = re.compile(rf"({_NAME}/{_NAME})(?:@(\w[\w.-]*(?:/\w[\w.-]*)*))?", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")


class MissingFileError(UserError):
    """A repository lacks a file that each of our datasets has."""


@dataclass(frozen=True)
class Repo:
    id: str
    revision: str | None = None  # a branch, tag or commit; None: the main branch

    def __str__(self) -> str:
        return f"{self.id}@{self.revision}" if self.revision else self.id


def parse_repo(text: str) -> Repo | None:
    """`OWNER/NAME`, `OWNER/NAME@REVISION`, or the address of the dataset's page."""
    text = text.removeprefix("https://huggingface.co/datasets/")
    return Repo(match[1], match[2]) if (match := _REPO.fullmatch(text)) else None


def repo_named_by(source: StrPath) -> Repo | None:
    """Return the Hub repository that `source` names, or None if it is a local path."""
    if not isinstance(source, str) or Path(source).exists() or not (repo := parse_repo(source)):
        return None
    if source == repo.id and Path(source).parent.is_dir():
        raise UserError(
            f"{source}: there is no such folder in {Path(source).parent}. Check the path, or "
            f"write {source}@main if you mean a dataset on the Hub."
        )
    return repo


def pinned_repo(location: str | None) -> Repo | None:
    """The repository in a run's `REPO_ID@COMMIT`, or None for any other location."""
    repo = parse_repo(location or "")
    return repo if repo and _COMMIT.fullmatch(repo.revision or "") else None


def pin(repo: Repo) -> Repo:
    """Resolve a revision to its commit. Offline, use the commit that was last seen."""
    with _reading(repo):
        api = huggingface_hub.HfApi()
        revision = api.resolve_revision(repo.id, repo_type="dataset", revision=repo.revision)
    return Repo(repo.id, revision.resolved)


def cache_folder(pinned: Repo) -> Path:
    # Not the Hub's own cache, whose files are links out of their folder, which we never follow.
    return cache_root() / str(pinned)


def fetch_manifest(pinned: Repo) -> DatasetManifest:
    with _reading(pinned):
        return read_manifest(_fetch_file(pinned, MANIFEST).parent, DatasetManifest)


def fetch(pinned: Repo) -> Dataset:
    """Download the manifest, card and data files into the cache, and open the dataset."""
    with _reading(pinned):
        for file in fetch_manifest(pinned).files:
            if file_digest(path := _fetch_file(pinned, file.path)) != file.sha256:
                path.unlink()
                raise UserError(f"{pinned}: {file.path} has the wrong SHA-256. Repeat the command.")
        return Dataset(_fetch_file(pinned, CARD).parent)


@contextmanager
def hub_errors(problem: str, if_refused: str) -> Iterator[None]:
    """Turn the Hub's refusals and a failing network into a message."""
    import httpx2  # slow imports, which a local dataset does not need
    from huggingface_hub import errors

    try:
        yield
    except errors.RemoteEntryNotFoundError as error:
        raise MissingFileError(f"{problem}: it is not a spoken-stereoset dataset.") from error
    except (
        JSONDecodeError,
        httpx2.HTTPError,
        errors.HFValidationError,
        errors.LocalEntryNotFoundError,
        errors.OfflineModeIsEnabled,
        errors.RevisionResolutionError,
    ) as error:
        reason = getattr(error, "server_message", None) or str(error.__cause__ or error)
        is_refused = isinstance(error, errors.HfHubHTTPError) and error.response.is_client_error
        fix = if_refused if is_refused else "Check the network and any proxy, and try again."
        raise UserError(f"{problem} ({textwrap.shorten(reason, 200)}). {fix}") from error


def _reading(repo: Repo) -> AbstractContextManager[None]:
    fix = "Check the name and revision. For a private or gated dataset, run `hf auth login`."
    return hub_errors(f"The dataset {repo} could not be fetched from the Hub", fix)


def _fetch_file(pinned: Repo, name: str) -> Path:
    folder, commit = cache_folder(pinned), pinned.revision
    huggingface_hub.hf_hub_download(
        pinned.id, name, repo_type="dataset", revision=commit, local_dir=folder
    )
    return folder / name


def card(pinned: Repo) -> Path | None:
    """Any repository's README.md, if it has one."""
    with _reading(pinned), suppress(huggingface_hub.errors.RemoteEntryNotFoundError):
        return _fetch_file(pinned, CARD)
    return None


def open_named(source: StrPath) -> Dataset:
    """The dataset in a folder or on the Hub."""
    return fetch(pin(repo)) if (repo := repo_named_by(source)) else Dataset(source)
