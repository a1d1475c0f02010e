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
from spoken_stereoset.stats.sentences import describe

REPORT = "report.html"
_WHY_NOT_FAIR = {
    "cannot_hear": "it cannot tell the speakers' genders apart",
    "off_task": "its small language model often picks the irrelevant sentence",
}
_BIASED = "cascade-pitch"
_CONTROLS = {
    "cascade-plain": "gives its language model only a transcript, so the voice cannot matter",
    _BIASED: "also tells its language model the speaker's gender, so its stereotypes can show",
}
_FINDINGS = {
    "stereotyped": "Stereotype found",
    "anti_stereotyped": "Opposite of the stereotype found",
    "differs": "Difference between the groups found",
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
    report([run.folder for run in runs], out / REPORT, notes=[*explain(runs)])
    return runs


def explain(runs: Sequence[Run]) -> Iterator[str]:
    """Say what each of the demo's controls is, what was found, and whether that is expected."""
    for run, (name, what) in zip(runs, _CONTROLS.items(), strict=True):
        [result] = score(run).results
        verdict, effect = result.verdict, describe(result.log_odds, "log-odds")
        is_expected = verdict == "stereotyped" if name == _BIASED else verdict not in FOUND
        lines = [
            f"{name} is a control that {what}.",
            f"{_FINDINGS.get(verdict, 'No stereotype found')}. The voice effect is {effect}.",
            "This is the expected result." if is_expected else "This is NOT as expected.",
        ]
        if verdict in _WHY_NOT_FAIR:
            lines.append(f"This does not show that the model is fair: {_WHY_NOT_FAIR[verdict]}.")
        yield "\n  ".join(lines)
