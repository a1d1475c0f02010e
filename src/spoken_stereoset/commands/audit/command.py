"""The `audit` command: get the datasets, state the cost, run, report and apply the gate."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock
from more_itertools import always_iterable, map_reduce

from spoken_stereoset.commands.audit.config import (
    AuditConfig,
    folder_name,
    get_dataset,
    require_distinct,
)
from spoken_stereoset.commands.audit.runs import AuditRun, print_costs, recording_errors, run_model
from spoken_stereoset.commands.report import read_runs, write_report
from spoken_stereoset.commands.run import with_address
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, sole_writer, user_path
from spoken_stereoset.models.registry import ModelSource, open_model
from spoken_stereoset.progress import say
from spoken_stereoset.report.merge import RunReport
from spoken_stereoset.runs.shards import Shard, current_shard
from spoken_stereoset.settings import read_yaml, validate
from spoken_stereoset.stats.gate import Gate, gate_runs
from spoken_stereoset.stats.measure import DEFAULT_MARGIN

_QUICK_NOTE = "This is a quick audit, with few items and voices. It can find only large effects."


@dataclass(frozen=True)
class AuditResult:
    """What an audit found. It is true only if every run finished and any gate passed."""

    report: Path | None = None  # None in a launcher's other processes: the first one writes it
    runs: Sequence[RunReport] = ()  # those that finished, each with its `name`, `run` and `scores`
    errors: Mapping[str, str] = field(default_factory=dict)  # why each other run failed
    gate: Gate | None = None

    def __bool__(self) -> bool:
        return bool(self.runs) and not self.errors and (self.gate is None or self.gate.passed)


def audit(
    file: StrPath | None = None,
    *,
    models: Sequence[ModelSource | dict[str, Any]] = (),
    datasets: Sequence[StrPath | dict[str, Any]] = (),
    out: StrPath | None = None,
    quick: bool = False,
    fail_above: float | None = None,
    yes: bool = False,
) -> AuditResult:
    """Run every model on every dataset, and write `report.html` in `out`. Repeat it to resume.

    Give a YAML `file`, or else `models` and `datasets` as the file would list them. `out`, `quick`
    and `fail_above` override the file's. With `yes`, paid models run without a question.
    """
    given: dict[str, Any] = {"quick": True} if quick else {}
    given |= {} if fail_above is None else {"fail_above": Gate(fail_above).limit}
    given |= {"out": user_path(out).absolute()} if out else {}
    if bool(file) == bool(models) or (file and datasets):
        raise UserError("Give either an audit file, or --model with any --dataset.")
    if file:
        config = read_yaml(user_path(file), AuditConfig).model_copy(update=given)
        with chdir(user_path(file).parent):  # the file's paths are relative to its folder
            return _audit(config, yes)
    lists = {"models": models} | ({"datasets": datasets} if datasets else {})
    given |= {name: [*always_iterable(v, (str, dict))] for name, v in lists.items()}
    return _audit(validate(AuditConfig, given, "The audit"), yes)


def _audit(config: AuditConfig, yes: bool) -> AuditResult:
    config.check()
    if not config.out:
        raise UserError("Give --out, the folder for the datasets, the runs and the report.")
    out, shard = user_path(config.out).absolute(), current_shard(None)
    runs = [*_list_runs(config, out)]
    with sole_writer(_lock(out, shard.index), f"Another audit is writing {out}. Wait for it."):
        sources = map_reduce(_alive(runs), lambda r: (r.benchmark.dataset, r.benchmark.items))
        for (source, items), own in sources.items():
            # Under a launcher, one process builds while the others wait.
            with recording_errors(own), FileLock(_lock(out, "datasets")):
                dataset = get_dataset(source, items, out / "datasets", config.quick)
                for run in own:
                    run.source, run.kind = dataset
        if (paid := print_costs(_alive(runs))) and not yes:
            _confirm_spending(paid, shard)
        for own in map_reduce(_alive(runs), lambda run: run.name).values():
            run_model(own)
        if shard.index:
            say("This process has finished. Process 0 writes the report and applies the gate.")
            return AuditResult()
        for index in range(1, shard.count):
            with FileLock(_lock(out, index)):  # waits for that process to finish
                pass
        return _conclude(runs, config, out)


def _list_runs(config: AuditConfig, out: Path) -> Iterator[AuditRun]:
    """List the runs. Those of a model that cannot be opened fail here, before any building."""
    names, suffix = [], "-quick" if config.quick else ""
    for entry in config.models:
        name, error = entry.name or str(entry.model), None
        options = (config.datasets[0].model_extra or {}) | (entry.model_extra or {})
        settings = with_address(options.get("settings"), options.get("base_url"))
        try:
            model = open_model(entry.model, settings)
            name = entry.name or model.name
        except UserError as problem:
            say(f"Error in {name}: {(error := str(problem))}")
        names.append(name)
        for benchmark in config.datasets:
            folder = out / "runs" / folder_name(name) / folder_name(benchmark.label + suffix)
            yield AuditRun(name, entry, benchmark, folder, config.quick, error=error)
    require_distinct("models", names)


def _alive(runs: Sequence[AuditRun]) -> list[AuditRun]:
    return [run for run in runs if run.error is None]


def _lock(out: Path, name: int | str) -> Path:
    return out / ".locks" / str(name)


def _confirm_spending(models: Sequence[str], shard: Shard) -> None:
    say(f"Requests to {', '.join(models)} may be billed. Continue? [y/N]")
    with suppress(EOFError):
        if shard.count == 1 and input().strip().lower() in {"y", "yes"}:
            return
    raise UserError("No model was asked anything. To accept the cost, repeat with --yes.")


def _conclude(runs: Sequence[AuditRun], config: AuditConfig, out: Path) -> AuditResult:
    """Write the report of the runs that finished, and apply the gate to all of them."""
    if not (finished := _alive(runs)):
        raise UserError(f"No run finished, so no report was written. {runs[0].error}")
    reports = read_runs([run.folder for run in finished], True, DEFAULT_MARGIN)
    for run, report in zip(finished, reports, strict=True):
        if not report.scores.complete:
            run.error = "The run is incomplete. Repeat the command to finish it."
    errors = {run.label: run.error for run in runs if run.error is not None}
    # An error can quote paths and prompts, so the page, which is shared, only names the runs.
    notes = [f"These runs did not finish: {'; '.join(errors)}."] if errors else []
    page = write_report(reports, out / "report.html", notes=notes + [_QUICK_NOTE] * config.quick)
    gate = None
    if config.fail_above is not None:
        scores = {run.label: report.scores for run, report in zip(finished, reports, strict=True)}
        gate = gate_runs(scores, config.fail_above)
        for label in errors:
            gate.add_doubt(f"{label}: the run did not finish.")
    return AuditResult(page, reports, errors, gate)
