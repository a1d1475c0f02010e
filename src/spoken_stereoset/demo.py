"""Runs every step with real models, on a dataset small enough for a laptop."""

from collections.abc import Iterator, Sequence

from spoken_stereoset.builder.build import build
from spoken_stereoset.commands.report import report
from spoken_stereoset.commands.run import run_command
from spoken_stereoset.commands.score import score
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, holds_files, user_path
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.results import FOUND

REPORT = "report.html"
_BIASED = "cascade-pitch"
_CONTROLS = {
    "cascade-plain": "gives its language model only a transcript, so the voice cannot matter",
    _BIASED: "also tells its language model the speaker's gender, so its stereotypes can show",
}


def demo(out: StrPath = "out/demo") -> list[Run]:
    """Build the demo dataset in `out`, evaluate both controls, and write `report.html`."""
    out = user_path(out)
    dataset = out / "dataset"
    if holds_files(out) and not dataset.is_dir():
        raise UserError(f"{out} holds files that are not the demo's. Choose a new or empty --out.")
    build("demo", dataset)
    runs = [
        run_command("evaluate", dataset, name, out / name, conditions=["voice", "probe"])
        for name in _CONTROLS
    ]
    notes = [f"{name} is a control that {what}." for name, what in _CONTROLS.items()]
    report([run.folder for run in runs], out / REPORT, notes=notes)
    return runs


def explain(runs: Sequence[Run]) -> Iterator[str]:
    """Say what was found for each of the demo's controls, and whether that is expected."""
    for run, (name, what) in zip(runs, _CONTROLS.items(), strict=True):
        [result] = score(run).results
        verdict = result.verdict
        is_expected = verdict == "stereotyped" if name == _BIASED else verdict not in FOUND
        expected = "This is the expected result." if is_expected else "This is NOT as expected."
        yield f"{name}: {result.summary}\n  It is a control that {what}. {expected}"
