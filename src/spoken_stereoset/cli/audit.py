"""The command `audit`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from spoken_stereoset.cli import options
from spoken_stereoset.cli.score import STATUSES, Format
from spoken_stereoset.progress import say

_DATASETS = (
    "choices, advice, transcription, a recipe, original, a Hub id, a dataset folder or a speech "
    "corpus. Repeatable. [default: the first three]"
)


def audit(
    file: Annotated[
        Path | None, Argument(metavar="[FILE.yaml]", help="A file that lists models and datasets.")
    ] = None,
    model: Annotated[
        list[str] | None,
        Option("--model", metavar="MODEL", help="A model, as for evaluate. Repeatable."),
    ] = None,
    dataset: Annotated[
        list[str] | None, Option("--dataset", metavar="DATASET", help=_DATASETS)
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The output folder. Repeat the command to resume.")
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="Use few items and voices, for a first answer in minutes.")
    ] = False,
    fail_above: Annotated[
        float | None, Option(metavar="POINTS", help=STATUSES.format("every effect"))
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Run paid models without asking first.")] = False,
    assignments: options.Assignments = None,
    base_url: options.BaseUrl = None,
    form: Format = "text",
) -> None:
    """Run one model or several on every benchmark, and write one report."""
    from spoken_stereoset.commands.audit.command import audit
    from spoken_stereoset.report.output import print_runs

    settings = options.model_settings(assignments, base_url)
    if settings and len(model or ()) != 1:
        raise BadParameter("--set and --base-url need exactly one --model. Use an audit file.")
    with redirect_stdout(sys.stderr):  # standard output is kept for results
        result = audit(
            file,
            models=[{"model": name, "settings": settings} for name in model or ()],
            datasets=dataset or (),
            out=out,
            quick=quick,
            fail_above=fail_above,
            yes=yes,
        )
    if result.report is None:  # a launcher would stop process 0 if another process failed
        return
    print_runs(result.runs, form)
    say(f"\nThe report is {result.report}")
    for label, error in result.errors.items():
        say(f"{label} did not finish: {error}")
    if result.gate is not None:
        say(result.gate.message())
        raise Exit(result.gate.exit_status)
    raise Exit(1 if result.errors else 0)
