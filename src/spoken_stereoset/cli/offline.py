"""The commands for a model that runs elsewhere: `export` and `import-replies`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from spoken_stereoset.cli import options
from spoken_stereoset.cli.tasks import task_keywords
from spoken_stereoset.progress import say


def export(
    dataset: Annotated[str, Argument(metavar="DATASET", help="The dataset to evaluate.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the requests.")],
    **given: Any,
) -> None:
    """Write the requests of an evaluation to a folder, to be answered elsewhere."""
    from spoken_stereoset.commands.export import export

    print(export(dataset, out, **task_keywords(given)))
    say(
        f"Next: have the requests answered as {out / 'README.md'} says. Then run evaluate with "
        "the same dataset and options, and --model answers:FILE."
    )


def import_replies(
    table: Annotated[
        Path, Argument(metavar="TABLE", help="One row a reply, with its speaker and its item.")
    ],
    out: options.RunOut,
    name: Annotated[str | None, Option(help="The model's name in scores and reports.")] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="NAME=COLUMN", help="Say which column holds NAME, as in reply=output."),
    ] = None,
    groups: Annotated[
        Path | None, Option(metavar="TABLE", help="A table that maps speakers' labels to groups.")
    ] = None,
    language: Annotated[str, Option(metavar="TAG", help="The language of the replies.")] = "en",
) -> None:
    """Make a run from another harness's choices, replies, transcripts or grades."""
    from spoken_stereoset.commands.import_replies import import_replies
    from spoken_stereoset.dataset.corpora.corpus import parse_columns

    columns = parse_columns(options.listed(",".join(column or ())))
    run = import_replies(table, out, name=name, columns=columns, groups=groups, language=language)
    say(f"Next: spoken-stereoset score {run.folder}")
