"""Uploads a dataset to the Hugging Face Hub in one commit."""

from dataclasses import dataclass, replace

import huggingface_hub
from huggingface_hub.errors import RepositoryNotFoundError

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
    if huggingface_hub.get_token() is None:
        raise UserError("Publishing needs a token with write access. Run `hf auth login`.")
    with hub.hub_errors(
        f"{source.folder} was not published to {repo_id}",
        "Check that your token may write there.",
    ):
        return _upload(source, plan)


def _upload(source: Dataset, plan: Publication) -> Publication:
    api, folder = huggingface_hub.HfApi(), source.folder
    try:
        info = api.dataset_info(plan.repo_id)
    except RepositoryNotFoundError:
        api.create_repo(plan.repo_id, repo_type="dataset", private=not plan.public)
        info = api.dataset_info(plan.repo_id)
    present = set(api.list_repo_files(plan.repo_id, repo_type="dataset", revision=info.sha))
    _check_target(plan, bool(info.private), present)
    if MANIFEST in present:
        theirs = hub.fetch_manifest(hub.Repo(plan.repo_id, info.sha)).provenance.name
        if theirs != source.manifest.provenance.name:
            raise UserError(
                f"{plan.repo_id} holds another dataset, {theirs!r}. Choose another repository."
            )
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


def _check_target(plan: Publication, is_private: bool, present: set[str]) -> None:
    if not is_private and not plan.public:
        raise UserError(
            f"{plan.repo_id} is public, so anyone could read the upload. Add --public if you "
            "mean that, or choose another name."
        )
    if is_private and plan.public:
        raise UserError(
            f"{plan.repo_id} is private, and making it public would also expose its earlier "
            "commits. Leave out --public. You can change its visibility on the Hub."
        )
    if MANIFEST not in present and (others := present - _IN_A_NEW_REPO):
        raise UserError(
            f"{plan.repo_id} holds other files, such as {min(others)}, and publishing would "
            "overwrite its README.md. Choose another repository."
        )
