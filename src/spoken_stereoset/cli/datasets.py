"""The commands that download, import, check, publish and rate datasets."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from spoken_stereoset.cli import options
from spoken_stereoset.cli.score import GATE_FAILED

_Items = Annotated[Path, Argument(metavar="ITEMS", help="An items file or a dataset folder.")]
_SOURCE_HELP = "`original` for the paper's dataset, or OWNER/NAME[@REVISION] on the Hub."

rate = Typer(help="Have people check your items' labels on rating sheets.", no_args_is_help=True)


def download(
    source: Annotated[str, Argument(metavar="original|REPO_ID", help=_SOURCE_HELP)],
    out: options.DatasetOut,
    url: Annotated[str | None, Option(help="A mirror of the paper's zip archive.")] = None,
) -> None:
    """Download the paper's dataset or a dataset on the Hub, and verify its checksums."""
    from spoken_stereoset.dataset.hub import download

    print(download(source, out, url=url))


def import_(
    path: Annotated[Path, Argument(metavar="PATH", help="A clone of the dataset's repository.")],
    out: options.DatasetOut,
) -> None:
    """Convert a local copy of Spoken StereoSet or Spoken StereoSet+ into a dataset folder."""
    from spoken_stereoset.dataset import release

    print(release.import_dataset(path, out))


def check(
    dataset: options.DatasetOrRepo,
    as_json: options.AsJson = False,
    asr: Annotated[
        str, Option(metavar="ID", help="The speech recogniser for clips without a transcript.")
    ] = "openai/whisper-base",
    no_asr: Annotated[bool, Option("--no-asr", help="Do not transcribe any clips.")] = False,
    strict: Annotated[
        bool, Option("--strict", help=f"Exit with status {GATE_FAILED} if a flaw is found.")
    ] = False,
) -> None:
    """Check a dataset for flaws that could imitate or hide a model's bias."""
    from spoken_stereoset.dataset.quality.check import check
    from spoken_stereoset.report.dataset_tables import print_record, quality_tables

    audit = check(dataset, asr=None if no_asr else asr)
    print_record(audit, quality_tables(audit), as_json)
    if strict and audit.flaws:
        raise Exit(GATE_FAILED)


def publish(
    dataset: Annotated[Path, Argument(metavar="DATASET", help="A dataset folder.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="OWNER/NAME on the Hub.")],
    public: Annotated[bool, Option("--public", help="Make the dataset public.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check and list the files without uploading them.")
    ] = False,
    override_licence: Annotated[
        bool, Option("--override-licence", help="Publish despite an unknown or closed licence.")
    ] = False,
) -> None:
    """Upload a dataset to the Hugging Face Hub, as a private dataset by default."""
    from spoken_stereoset.dataset.hub import publish

    flags = {"public": public, "dry_run": dry_run, "override_licence": override_licence}
    print(publish(dataset, repo_id, **flags))


@rate.command("export")
def export_sheets(
    items: _Items,
    out: Annotated[Path, Option(metavar="FOLDER", help="A folder for the sheets.")],
    raters: Annotated[int, Option(min=1, help="The number of raters.")] = 5,
    form: Annotated[Literal["xlsx", "csv"], Option("--format", help="The file type.")] = "xlsx",
    seed: Annotated[int, Option(help="The random seed for shuffling.")] = 0,
) -> None:
    """Write one sheet for each rater, with shuffled options and no labels."""
    from spoken_stereoset.dataset import ratings

    print(*ratings.export_sheets(items, out, raters=raters, form=form, seed=seed), sep="\n")


@rate.command("read")
def read_ratings(
    items: _Items,
    sheets: Annotated[list[Path], Argument(metavar="SHEET...", help="The filled sheets.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the items that pass to this new file.")
    ] = None,
    min_raters: Annotated[int, Option(min=1, help="The fewest ratings an item must have.")] = 5,
    as_json: options.AsJson = False,
) -> None:
    """Report the raters' agreement, and keep the items that pass the paper's rule."""
    from spoken_stereoset.dataset import ratings
    from spoken_stereoset.report.dataset_tables import print_record, rating_tables

    agreement = ratings.read_ratings(items, sheets, out=out, min_raters=min_raters)
    print_record(agreement, rating_tables(agreement), as_json)
