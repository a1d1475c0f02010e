"""Uploads a dataset to the Hugging Face Hub in one commit."""

from dataclasses import dataclass, replace

import huggingface_hub

from spoken_stereoset.dataset import hub
from spoken_stereoset.dataset.licences import licence_problems
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import CARD, DATA_PATH
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, read_text, safe_join
from spoken_stereoset.progress import say
from spoken_stereoset.settings import MANIFEST

_IN_A_NEW_REPO = {".gitattributes", CARD}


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
    if hub.parse_repo(repo_id) != hub.Repo(repo_id):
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
    plan = Publication(repo_id, public, {n: (source.folder / n).stat().st_size for n in names})
    if dry_run:
        return plan
    fix = "Run `hf auth login` with a token that may write there."
    with hub.hub_errors(f"{source.folder} was not published to {repo_id}", fix):
        return _upload(source, plan)


def _upload(source: Dataset, plan: Publication) -> Publication:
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
        theirs = hub.fetch_manifest(hub.Repo(plan.repo_id, info.sha)).provenance.name
        others = {theirs} - {source.manifest.provenance.name}
    else:
        others = present - _IN_A_NEW_REPO
    if others:
        raise UserError(f"{plan.repo_id} already holds {min(others)!r}. Choose another repository.")
    additions = [huggingface_hub.CommitOperationAdd(name, folder / name) for name in plan.files]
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
