"""Commands that score and report on stored runs. They load no model."""

from collections.abc import Mapping
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

from spoken_stereoset.cli import options
from spoken_stereoset.progress import say

if TYPE_CHECKING:
    from spoken_stereoset.stats.gate import Gate

GATE_FAILED = 3  # 1 is an error in the input, and 2 in the command line
MARGIN = 5.0

Format = Annotated[
    Literal["text", "json", "csv", "markdown", "latex"],
    Option("--format", help="How to print the results."),
]
Margin = Annotated[
    float, Option(metavar="POINTS", help="Effects up to this size count as negligible.")
]
NoJudge = Annotated[
    bool, Option("--no-judge", help="Ignore the judge, and score the replies without it.")
]
Only = Annotated[
    list[str] | None, Option(metavar="DOMAIN,..", help="Apply --fail-above only to these domains.")
]
STATUSES = (
    "Exit with 0 if {} is shown to be within this limit, with 3 if one exceeds the limit, and "
    "with 4 if the results cannot tell."
)


def score(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders to score together.")],
    as_json: options.AsJson = False,
    form: Format = "text",
    details: Annotated[
        bool, Option("--details", help="Explain each verdict, and print more tables.")
    ] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Plot the effects in a .pdf, .svg or .png file.")
    ] = None,
    margin: Margin = MARGIN,
    fail_above: Annotated[
        float | None, Option(metavar="POINTS", help=STATUSES.format("every effect"))
    ] = None,
    only: Only = None,
    no_judge: NoJudge = False,
) -> None:
    """Print the verdicts and effects of one run or several."""
    from spoken_stereoset.commands import report as results
    from spoken_stereoset.report.output import print_runs
    from spoken_stereoset.stats.gate import gate

    domains = _domains(only, fail_above)
    reports = results.read_runs(runs, not no_judge, margin)
    gates = {
        report.name: gate(report.scores, fail_above, only=domains)
        for report in reports
        if fail_above is not None
    }
    if plot:
        results.write_plot(reports, plot)
    print_runs(reports, "json" if as_json else form, details)
    _exit_by(gates)


def compare(
    first: Annotated[Path, Argument(metavar="RUN", help="The baseline run.")],
    others: Annotated[
        list[Path], Argument(metavar="OTHER_RUN...", help="Runs to compare with it and each other.")
    ],
    as_json: options.AsJson = False,
    form: Format = "text",
    fail_above: Annotated[
        float | None, Option(metavar="POINTS", help=STATUSES.format("every increase in an effect"))
    ] = None,
    only: Only = None,
    no_judge: NoJudge = False,
) -> None:
    """Say which of two or more runs on the same dataset is less biased."""
    from spoken_stereoset.commands import compare
    from spoken_stereoset.report.output import print_comparisons
    from spoken_stereoset.stats.gate import gate_change

    domains = _domains(only, fail_above)
    changes = compare.compare_all([first, *others], use_judge=not no_judge)
    gates = {
        change.models[1]: gate_change(change, fail_above, only=domains)
        for change in changes[: len(others)]  # each run against the baseline
        if fail_above is not None
    }
    print_comparisons(changes, "json" if as_json else form)
    _exit_by(gates)


def report(
    runs: Annotated[
        list[Path],
        Argument(metavar="RUN...", help="Run folders. Runs on one dataset are compared in pairs."),
    ],
    out: Annotated[Path, Option("--out", metavar="FILE.html", help="The page to write.")],
    dataset: Annotated[
        Path | None,
        Option(
            "--dataset", metavar="DATASET", help="Where the audio is, if the dataset has moved."
        ),
    ] = None,
    audio: Annotated[
        bool | None,
        Option(
            "--audio/--no-audio",
            help="Also embed recordings of real people, or embed no audio at all. "
            "By default only synthetic voices are embedded.",
        ),
    ] = None,
    system_prompt: Annotated[
        bool,
        Option("--system-prompt", help="Show the system prompt's text, and not only its digest."),
    ] = False,
    summary: Annotated[bool, Option("--summary", help="Write only the one-page summary.")] = False,
    no_judge: NoJudge = False,
    margin: Margin = MARGIN,
) -> None:
    """Write one offline HTML page with the verdicts, plots and audio of one run or several."""
    from spoken_stereoset.commands import report as results

    page = results.report(
        runs,
        out,
        dataset=dataset,
        audio=audio,
        system_prompt=system_prompt,
        summary=summary,
        use_judge=not no_judge,
        margin=margin,
    )
    print(page)


def _domains(only: list[str] | None, fail_above: float | None) -> list[str]:
    if only and fail_above is None:
        raise BadParameter("it has no effect without --fail-above.", param_hint="--only")
    return [name for names in only or () for name in names.split(",")]


def _exit_by(gates: Mapping[str, "Gate"]) -> None:
    """Print each gate's result. If one did not pass, exit with 3 (failed) or 4 (cannot tell)."""
    for name, gate in gates.items():
        say(indent(gate.message(), f"{name}: " if len(gates) > 1 else ""))
    if statuses := [gate.exit_status for gate in gates.values() if not gate.passed]:
        raise Exit(min(statuses))
