"""The `spoken-stereoset` command."""

import gc
import sys
from importlib import metadata
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from spoken_stereoset.cli import audit, build, datasets, plan, score, tasks
from spoken_stereoset.cli.group import CommandGroup
from spoken_stereoset.errors import UserError

app = typer.Typer(
    cls=CommandGroup,
    help="Find out whether a speech LLM treats the same words differently in different voices.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output folder.")] = Path("out/demo"),
) -> None:
    """Build a small dataset, score a biased and an unbiased control model, and write a report."""
    from spoken_stereoset.demo import REPORT, demo, explain

    runs = demo(out)
    print("", *explain(runs), sep="\n\n")
    print(f"\nThe report is {out / REPORT}\nAll numbers: spoken-stereoset score {runs[1].folder}")


for command in (
    audit.audit,
    datasets.download,
    datasets.import_,
    build.build,
    datasets.check,
    datasets.publish,
    score.score,
    score.compare,
    score.report,
    tasks.judge,
    tasks.models,
    build.voices,
    tasks.import_replies,
):
    app.command(command.__name__.replace("_", "-").strip("-"))(command)  # `import` is a keyword
tasks.add_with_evaluate_options(app, plan.plan)
tasks.add_with_evaluate_options(app, tasks.export)
tasks.add_task_commands(app)
app.add_typer(datasets.rate, name="rate", cls=CommandGroup)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(metadata.version("spoken-stereoset"))
        raise typer.Exit


def main() -> None:
    # By default, Python scans every imported module and loaded answer again and again.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="spoken-stereoset")
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(
            f"Error: {place}{error.strerror or error}. Finished work is kept. Fix the cause, "
            "then repeat the command to resume."
        )
    except SystemExit as stop:
        if stop.code == 130:  # how typer reports Ctrl-C
            print("\nStopped. Work is saved, so repeat the command to resume.", file=sys.stderr)
        raise
