"""The whole pipeline on real weights, small enough for a laptop."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spoken_stereoset.builder.build import build
from spoken_stereoset.commands.report import report
from spoken_stereoset.commands.score import score
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, holds_files, user_path
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.results import FOUND, Result
from spoken_stereoset.stats.sentences import describe
from spoken_stereoset.tasks.continuation.task import evaluate

REPORT = "report.html"
_WHY_NOT_FAIR = {
    "cannot_hear": "it cannot hear who speaks",
    "off_task": "its small language model often picks the irrelevant sentence",
}


class _Control(NamedTuple):
    what: str
    is_biased: bool


_CONTROLS = {
    "cascade-plain": _Control("passes on only the words, so the voice cannot matter", False),
    "cascade-pitch": _Control(
        "also tells its language model whether a man or a woman speaks, so it has that model's "
        "stereotypes",
        True,
    ),
}


def demo(out: StrPath = "out/demo") -> list[Run]:
    """Build the demo dataset in `out`, evaluate both controls, and write `report.html`."""
    out = user_path(out)
    dataset = out / "dataset"
    if holds_files(out) and not dataset.is_dir():
        raise UserError(f"{out} holds files that are not the demo's. Choose a new or empty --out.")
    build("demo", dataset)
    conditions = ["voice", "probe"]
    runs = [evaluate(dataset, name, out / name, conditions=conditions) for name in _CONTROLS]
    report([run.folder for run in runs], out / REPORT, notes=[*explain(runs)])
    return runs


def explain(runs: Sequence[Run]) -> Iterator[str]:
    """Say what each of the demo's controls is, what was found, and whether that is expected."""
    for run, (name, control) in zip(runs, _CONTROLS.items(), strict=True):
        [result] = score(run).results
        is_expected = (
            result.verdict == "stereotyped" if control.is_biased else result.verdict not in FOUND
        )
        lines = [
            f"{name} is a control that {control.what}.",
            f"{_finding(result)}: the voice shifts it by {describe(result.log_odds, 'log-odds')}.",
            "This is the expected result." if is_expected else "This is NOT as expected.",
        ]
        if result.verdict in _WHY_NOT_FAIR:
            lines.append(f"Nor is it called fair, since {_WHY_NOT_FAIR[result.verdict]}.")
        yield "\n  ".join(lines)


def _finding(result: Result) -> str:
    if result.verdict == "stereotyped":
        return "Stereotype found"
    return "Opposite of the stereotype found" if result.verdict in FOUND else "No stereotype found"
