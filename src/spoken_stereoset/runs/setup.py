"""The first steps of every command that asks a model about a dataset."""

import os
from pathlib import Path

from spoken_stereoset.dataset import hub
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.recordings import Recordings
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.runs.store import RunSetup, existing_run
from spoken_stereoset.tables import TABLE_SUFFIXES

_FOLDERS_NAMED = 3


def open_dataset(source: StrPath, out: Path) -> tuple[Dataset, str | None]:
    """Open a dataset folder or Hub repository, and say where a report can find it again."""
    if repo := hub.repo_named_by(source):
        run = existing_run(out)
        earlier = hub.pinned_repo(run.manifest.setup.dataset_location) if run else None
        # A run resumes on the commit that it began with, even if the repository has moved on.
        if earlier and earlier.id == repo.id and repo.revision is None:
            repo = earlier
        pinned = hub.pin(repo)
        return hub.fetch(pinned), str(pinned)
    dataset = Dataset(source)
    # A relative path survives a move of both folders. From far away it would spell out the user's
    # folders to whoever is given the run, so it is then left out.
    path = Path(os.path.relpath(dataset.folder.resolve(), out.resolve()))
    is_near = sum(part != ".." for part in path.parts) <= _FOLDERS_NAMED
    return dataset, path.as_posix() if is_near else None


def open_speech(source: StrPath, out: Path) -> tuple[Dataset, str | None]:
    """As `open_dataset`, and `source` may be a table of recordings, which stay private."""
    path = user_path(source)
    if path.is_file() or (path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()):
        run = existing_run(out)
        return Recordings(path, run.manifest.setup.dataset.digest if run else None), None
    dataset, location = open_dataset(source, out)
    if dataset.manifest.carriers:
        raise UserError(
            f"The recordings of {source} do not say its items. Transcribe their corpus."
        )
    return dataset, location


def find_dataset(run_folder: Path, setup: RunSetup) -> Dataset:
    """Find a run's dataset again, without the network. A UserError says why it is not there."""
    if setup.dataset_location is None:
        raise UserError(f"{run_folder} does not record where its dataset is. Use --dataset.")
    repo = hub.pinned_repo(setup.dataset_location)
    folder = hub.cache_folder(repo) if repo else run_folder.resolve() / setup.dataset_location
    dataset = Dataset(folder)
    if dataset.manifest.digest != setup.dataset.digest:
        raise UserError(f"{folder} has changed since the run {run_folder} was made from it.")
    return dataset
