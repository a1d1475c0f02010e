"""Downloads and publishes datasets on the Hugging Face Hub.

A download is pinned to a commit and verified, and works offline once it is cached.
"""

import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import huggingface_hub

from spoken_stereoset.dataset import release
from spoken_stereoset.dataset.licences import licence_problems
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import CARD, DATA_PATH, DatasetManifest
from spoken_stereoset.dataset.writer import DOWNLOAD_LOG, claim_folder, copy_dataset
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import (
    StrPath,
    cache_root,
    file_digest,
    read_text,
    safe_join,
    user_path,
    write_text,
)
from spoken_stereoset.progress import say
from spoken_stereoset.settings import MANIFEST, read_manifest

_NAME = r"\w[\w.-]{0,95}"
_REPO = re.compile(rf"({_NAME}/{_NAME})(?:@(\w[\w.-]*(?:/\w[\w.-]*)*))?", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_CODE = re.compile(r"(?:[a-z]|spk|speaker|voice|female|male)?_?\d+")  # as in e01 or speaker_7
_IN_A_NEW_REPO = {".gitattributes", CARD}
_TO_READ = "Check the name and revision. For a private or gated dataset, run `hf auth login`."
_TO_WRITE = "Run `hf auth login` with a token that may write there."


class MissingFileError(UserError):
    """A repository lacks a file that each of our datasets has."""


@dataclass(frozen=True)
class Repo:
    id: str
    revision: str | None = None  # a branch, tag or commit; None: the main branch

    def __str__(self) -> str:
        return f"{self.id}@{self.revision}" if self.revision else self.id


@dataclass(frozen=True)
class Publication:
    repo_id: str
    public: bool
    files: dict[str, int]  # sizes in bytes
    removed: tuple[str, ...] = ()  # data files of an earlier version
    commit: str | None = None  # None after a dry run

    def __str__(self) -> str:
        lines = [f"{size / 1e6:9.2f} MB  {name}" for name, size in self.files.items()]
        lines += [f"{'removed':>12}  {name}" for name in self.removed]
        visibility = "public" if self.public else "private"
        if self.commit is None:
            lines.append(f"Dry run: nothing was sent to {self.repo_id} ({visibility}).")
        else:
            lines.append(f"Published {self.repo_id}@{self.commit} ({visibility}).")
        return "\n".join(lines)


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
    with _hub_errors(f"The dataset {repo} could not be fetched from the Hub", _TO_READ):
        api = huggingface_hub.HfApi()
        revision = api.resolve_revision(repo.id, repo_type="dataset", revision=repo.revision)
    return Repo(repo.id, revision.resolved)


def cache_folder(pinned: Repo) -> Path:
    # Not the Hub's own cache, whose files are links out of their folder, which we never follow.
    return cache_root() / str(pinned)


def fetch_file(pinned: Repo, name: str) -> Path:
    folder, commit = cache_folder(pinned), pinned.revision
    with _hub_errors(f"The dataset {pinned} could not be fetched from the Hub", _TO_READ):
        huggingface_hub.hf_hub_download(
            pinned.id, name, repo_type="dataset", revision=commit, local_dir=folder
        )
    return folder / name


def fetch_manifest(pinned: Repo) -> DatasetManifest:
    return read_manifest(fetch_file(pinned, MANIFEST).parent, DatasetManifest)


def fetch(pinned: Repo) -> Dataset:
    """Download the manifest, card and data files into the cache, and open the dataset."""
    for file in fetch_manifest(pinned).files:
        if file_digest(path := fetch_file(pinned, file.path)) != file.sha256:
            path.unlink()
            raise UserError(f"{pinned}: {file.path} has the wrong SHA-256. Repeat the command.")
    return Dataset(fetch_file(pinned, CARD).parent)


def download(source: str, out: StrPath, *, url: str | None = None) -> Dataset:
    """Put `original`, `OWNER/NAME` or `OWNER/NAME@REVISION` into the folder `out`.

    `url` names a mirror of the original's zip archive, which is verified just the same.
    """
    out = user_path(out)
    if source == release.ORIGINAL:
        return release.download_original(out, url or release.ARCHIVE_URL)
    if url or not (repo := parse_repo(source)):
        raise UserError(
            "Write `original` for the authors' release, or OWNER/NAME[@REVISION] for a dataset on "
            "the Hub. --url applies only to `original`."
        )
    manifest = fetch_manifest(pinned := pin(repo))
    with claim_folder(out, manifest.provenance.name) as work:
        # A user's own build may share the name. Only what can be fetched again is replaced.
        log = safe_join(work, DOWNLOAD_LOG)
        earlier = read_text(log) if log.exists() else ""
        if (out / MANIFEST).exists():
            present = read_manifest(out, DatasetManifest).digest
            if f"{present} {pinned.id}@" not in earlier:
                raise UserError(f"{out} holds a dataset from another source. Choose another --out.")
        cached = fetch(pinned)
        write_text(log, f"{earlier}{manifest.digest} {pinned}\n")
        say(f"Downloaded this commit: {pinned}")
        return copy_dataset(cached, out)


def publish(
    dataset: StrPath,
    repo_id: str,
    *,
    public: bool = False,
    dry_run: bool = False,
    override_licence: bool = False,
) -> Publication:
    """Upload the data files, card and manifest, and nothing else that the folder holds.

    A dry run makes every local check and does not contact the Hub.
    """
    if parse_repo(repo_id) != Repo(repo_id):
        raise UserError(f"{repo_id!r} is not a repository's name. Write OWNER/NAME.")
    source = Dataset(dataset)
    if problems := "; ".join(licence_problems(source.manifest)):
        if not override_licence:
            raise UserError(
                f"{source.folder} was not published: {problems}. State the licences in the recipe "
                "and cast, or with --licence or --corpus-licence, and build it again. If you have "
                "the right to share it anyway, add --override-licence."
            )
        say(f"Overriding the licence check: {problems}.")
    card = read_text(safe_join(source.folder, CARD))
    if not all(file.path in card for file in source.manifest.files):
        raise UserError(
            f"{source.folder / CARD} no longer lists the data files in its metadata, so `datasets` "
            "could not load them. Restore the metadata. Or move the card away, and repeat the "
            "command that made the dataset."
        )
    names = [CARD, MANIFEST, *(file.path for file in source.manifest.files)]
    sizes = {name: (source.folder / name).stat().st_size for name in names}
    manifest = _public_manifest(source)
    plan = Publication(repo_id, public, sizes | {MANIFEST: len(manifest)})
    if dry_run:
        return plan
    with _hub_errors(f"{source.folder} was not published to {repo_id}", _TO_WRITE):
        return _upload(source, plan, manifest)


def _public_manifest(source: Dataset) -> bytes:
    """Return the manifest without the consent notes and file names of the real people in its cast.

    A speaker's name is in every row and in the digest, so it cannot be changed here.
    """
    stored = (source.folder / MANIFEST).read_bytes()
    manifest: dict[str, Any] = source.manifest.model_dump(mode="json")
    cast = manifest["provenance"]["details"].get("recipe", {}).get("cast", [])
    people = [row for row in cast if row.get("consent") or row["engine"] == "recordings"]
    for person in people:
        if not _CODE.fullmatch(name := person["speaker"]):
            raise UserError(
                f"{source.folder} was not published: the speaker {name!r} has a real person's "
                "voice, and that name would be in every row. In the cast, give each such speaker "
                "a code such as s01, and build the dataset again."
            )
        person |= {"voice": f"./{name}", "consent": person.get("consent") and "withheld"}
        if str(person.get("model")).startswith("./"):
            person["model"] = f"./{name}-model"
    return json.dumps(manifest, indent=2).encode() if people else stored


def _upload(source: Dataset, plan: Publication, manifest: bytes) -> Publication:
    api, folder = huggingface_hub.HfApi(), source.folder
    api.create_repo(plan.repo_id, repo_type="dataset", private=not plan.public, exist_ok=True)
    info = api.dataset_info(plan.repo_id)
    present = set(api.list_repo_files(plan.repo_id, repo_type="dataset", revision=info.sha))
    if bool(info.private) == plan.public:
        raise UserError(
            f"{plan.repo_id} is {'private' if info.private else 'public'}, and `publish` never "
            "changes that. Give --public for a public repository, and leave it out otherwise."
        )
    if MANIFEST in present:
        theirs = fetch_manifest(Repo(plan.repo_id, info.sha)).provenance.name
        others = {theirs} - {source.manifest.provenance.name}
    else:
        others = present - _IN_A_NEW_REPO
    if others:
        raise UserError(f"{plan.repo_id} already holds {min(others)!r}. Choose another repository.")
    contents = {name: manifest if name == MANIFEST else folder / name for name in plan.files}
    additions = [huggingface_hub.CommitOperationAdd(*pair) for pair in contents.items()]
    stale = sorted(name for name in present - set(plan.files) if DATA_PATH.fullmatch(name))
    try:
        # Given several files, the client uploads in threads, which Ctrl-C cannot stop.
        for addition in additions:
            if DATA_PATH.fullmatch(addition.path_in_repo):
                api.preupload_lfs_files(plan.repo_id, [addition], repo_type="dataset")
        commit = api.create_commit(
            plan.repo_id,
            [*additions, *map(huggingface_hub.CommitOperationDelete, stale)],
            commit_message="Publish the dataset",
            repo_type="dataset",
            parent_commit=info.sha,
        )
    except (ValueError, RuntimeError) as error:  # the card's metadata, or a broken upload
        raise UserError(
            f"{folder} was not published: {error} {error.__cause__ or ''!s:.200} "
            "Fix that, and repeat the command."
        ) from error
    return replace(plan, removed=tuple(stale), commit=commit.oid)


@contextmanager
def _hub_errors(problem: str, if_refused: str) -> Iterator[None]:
    """Turn the Hub's refusals and a failing network into a message."""
    import httpx2  # slow imports, which a local dataset does not need
    from huggingface_hub import errors

    try:
        yield
    except errors.RemoteEntryNotFoundError as error:
        raise MissingFileError(f"{problem}: it is not a spoken-stereoset dataset.") from error
    except (
        json.JSONDecodeError,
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
