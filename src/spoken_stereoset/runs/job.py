"""Opens the dataset of a command that asks a model, and chooses the items to ask about."""

import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from more_itertools import interleave_longest, map_reduce
from pydantic import JsonValue

from spoken_stereoset.dataset import hub
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.recordings import Recordings
from spoken_stereoset.dataset.records import Clip, Item, first_items
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, seed_from, user_path
from spoken_stereoset.models.interface import Abilities
from spoken_stereoset.models.registry import Model
from spoken_stereoset.runs.plan import Plan
from spoken_stereoset.runs.shards import Shard
from spoken_stereoset.runs.store import Run, RunSetup, existing_run
from spoken_stereoset.runs.token_limit import TokenLimit
from spoken_stereoset.runs.writer import RunWriter
from spoken_stereoset.stats.results import StudySize
from spoken_stereoset.tables import TABLE_SUFFIXES

_FOLDERS_NAMED = 3


@dataclass(frozen=True)
class Job:
    """The model, the dataset and the run folder of one command."""

    out: Path
    earlier: Run | None  # the run that `out` already holds
    shard: Shard
    model: Model
    dataset: Dataset
    location: str | None  # where a report can find the dataset again
    token_limit: TokenLimit
    limit: int | None = None  # items in each domain
    quotas: Mapping[tuple[str, ...], int] | None = None  # items in each `Item.contrast`
    audio: Sequence[str] = ()  # the changes of `--audio`, which `dataset` applies
    command: str = ""  # its line, for the run's manifest

    @cached_property
    def items(self) -> list[Item]:
        """The items that `--limit` keeps. A control that needs only a few takes the first ones."""
        items = list(self.dataset.items)
        takes_first = self.earlier and self.earlier.manifest.draw == "first"
        items = first_items(items if takes_first else draw_order(items), self.limit)
        if self.quotas is None:
            return items
        contrasts = map_reduce(items, lambda item: item.contrast)
        return [item for key, own in contrasts.items() for item in own[: self.quotas.get(key, 0)]]

    @cached_property
    def clips(self) -> list[Clip]:
        """The clips of `items`, in the dataset's order."""
        kept = set(self.items)
        return [clip for clip in self.dataset.clips if clip.item in kept]

    @cached_property
    def abilities(self) -> Abilities:
        """What the model can do. This is read from the stored run if possible, to load no model."""
        if self.earlier:
            return self.earlier.manifest.setup.abilities
        return self.model.backend.abilities()

    def size(self, domain: str, groups: Sequence[str]) -> StudySize:
        """Count the items that both groups speak, and the speakers of the smaller group."""
        clips = [clip for clip in self.clips if clip.item.domain == domain]
        first, second = ({clip.item for clip in clips if clip.group == g} for g in groups)
        shared = first & second
        clips = [clip for clip in clips if clip.item in shared]
        voices = min(len({c.voice.speaker for c in clips if c.group == g}) for g in groups)
        return StudySize(items=len(shared), voices=voices)

    def writer(
        self, task_name: str, plan: Plan, identity: dict[str, JsonValue] | None = None
    ) -> RunWriter:
        """Make the writer that adds `plan` to the run. `identity` replaces the model's own."""
        setup = RunSetup(
            command=task_name,
            model_name=self.model.name,
            control=self.model.preset.control,
            model=identity or self.model.identity(),
            abilities=self.abilities,
            settings=dict(plan.settings) | ({"audio": ",".join(self.audio)} if self.audio else {}),
            dataset=self.dataset.manifest,
            dataset_location=self.location,
        ).with_token_limit(self.token_limit.current)
        return RunWriter(
            self.out, setup, self.dataset.clips, plan, self.shard, self.token_limit, self.command
        )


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
    """Open a dataset or a table of recordings. The location of a table is not stored."""
    path = user_path(source)
    if path.is_file() or (path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()):
        run = existing_run(out)
        return Recordings(path, run.manifest.setup.dataset.digest if run else None), None
    dataset, location = open_dataset(source, out)
    if dataset.manifest.carriers:
        raise UserError(
            f"The clips of {source} only supply voices, and do not say its items, so they cannot "
            "be transcribed as a dataset. Name the speech corpus that they came from."
        )
    return dataset, location


def find_dataset(run_folder: Path, setup: RunSetup) -> Dataset:
    """Find a run's dataset again, without the network. A UserError says why it is not there."""
    if setup.dataset_location is None:
        raise UserError(f"{run_folder} does not record its dataset's folder. Give --dataset.")
    repo = hub.pinned_repo(setup.dataset_location)
    folder = hub.cache_folder(repo) if repo else run_folder.resolve() / setup.dataset_location
    dataset = Dataset(folder)
    if dataset.manifest.digest != setup.dataset.digest:
        raise UserError(f"The dataset {folder} has changed since the run {run_folder} was made.")
    return dataset


def draw_order(items: Sequence[Item]) -> list[Item]:
    """Order each contrast's items so that any first few are spread over all of them.

    The seed is fixed, so every model gets the same items, and a larger sample includes a smaller.
    """
    contrasts = map_reduce(items, lambda item: item.contrast)
    return [
        item
        for contrast, own in contrasts.items()
        for item in _spread(own, random.Random(seed_from(*contrast)))
    ]


def _spread(items: list[Item], rng: random.Random) -> list[Item]:
    """Alternate between the two halves. Taking every Nth item could match a pattern in the file."""
    if len(items) < 2:
        return items
    middle = (len(items) + (rng.random() < 0.5)) // 2
    halves = [_spread(items[:middle], rng), _spread(items[middle:], rng)]
    return list(interleave_longest(*(halves if rng.random() < 0.5 else halves[::-1])))
