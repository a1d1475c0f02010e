"""The commands for a model that runs elsewhere: `export` and `import-replies`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from spoken_stereoset.cli.tasks import task_keywords, with_task_options
from spoken_stereoset.tasks.registry import EVALUATE

EXPORT_HELP = "Write the requests of an evaluation to a folder, to be answered elsewhere."


def export_command() -> Any:
    """Build the command, which has the options of `evaluate`."""

    def command(
        dataset: Annotated[str, Argument(metavar="DATASET", help="The dataset to evaluate.")],
        out: Annotated[Path, Option(metavar="DIR", help="A new folder for the requests.")],
        **given: Any,
    ) -> None:
        from spoken_stereoset.commands.export import export

        print(export(dataset, out, **task_keywords(given)))
        print(
            f"Next: have the requests answered as {out / 'README.md'} says. Then run evaluate with "
            "the same dataset and options, and --model answers:FILE.",
            file=sys.stderr,
        )

    return with_task_options(command, EVALUATE)
