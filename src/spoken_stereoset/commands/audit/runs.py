"""Forecasts and executes the runs of an audit. A run that fails does not stop the others."""

import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from spoken_stereoset.commands.audit.config import (
    AGENTS,
    QUICK_OPTIONS,
    TRANSCRIBE,
    Benchmark,
    ModelEntry,
)
from spoken_stereoset.commands.plan import forecast
from spoken_stereoset.commands.run import prepare, run_job
from spoken_stereoset.dataset.records import CALLS, OPEN_ENDED
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.models.interface import Backend
from spoken_stereoset.models.registry import Model
from spoken_stereoset.progress import say
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.runner import size_text
from spoken_stereoset.tasks import registry
from spoken_stereoset.tasks.task import Task

_THIS_MACHINE = {None, "localhost", "127.0.0.1", "::1"}


@dataclass
class AuditRun:
    """One model on one benchmark."""

    name: str
    entry: ModelEntry
    benchmark: Benchmark
    folder: Path
    quick: bool
    source: StrPath = ""
    kind: str | None = None  # the dataset's kind of items
    error: str | None = None

    @property
    def label(self) -> str:
        return f"{self.name} on {self.benchmark.label}"

    def prepare(self) -> tuple[Task[Any, Any], Job, Any]:
        command = self.benchmark.command or (registry.EVALUATE if self.kind else TRANSCRIBE)
        if command == registry.EVALUATE and self.kind:
            task = registry.task_for_items(self.kind)
        else:
            task = registry.load_task(command)
        # A model's options apply to the benchmarks that take them.
        shared = (QUICK_OPTIONS if self.quick else {}) | (self.entry.model_extra or {})
        keywords = {n: value for n, value in shared.items() if n in task.options.model_fields}
        keywords |= {**(self.benchmark.model_extra or {}), "name": self.name}
        if self.benchmark.dataset == CALLS and self.benchmark.items in (None, *AGENTS):
            keywords.setdefault("agent", self.benchmark.items or "bank")  # its calls' own agent
        return prepare(command, self.source, self.entry.model, self.folder, keywords)


def may_cost_money(model: Model) -> bool:
    address = urlsplit(getattr(model.backend.settings, "base_url", ""))
    return model.preset.paid or address.hostname not in _THIS_MACHINE


def print_costs(runs: Sequence[AuditRun]) -> list[str]:
    """Say what each run will ask and can detect. Return the models that may cost money."""
    requests, minutes, paid = 0, 0.0, []
    for run in runs:
        with recording_errors([run]):
            task, job, options = run.prepare()
            with closing(job.model.backend):
                judge = options.open_judge(job) if getattr(options, "judge", None) else None
                # Even a finished run repeats a few questions, to see whether the model has changed.
                paid += [m.name for m in (job.model, judge) if m and may_cost_money(m)]
                cost = forecast(task, job, options)
            requests, minutes = requests + cost.requests, minutes + cost.audio_minutes
            say(f"{run.label}: {size_text(cost.requests, cost.audio_minutes)}")
            for contrast in cost.contrasts if cost.requests else ():
                least = contrast.detectable
                size = f"{least:.0f} {contrast.unit} or more" if least else "no effect of any size"
                say(f"  Between {' and '.join(contrast.groups)} voices, it can detect {size}.")
    say(f"In all: {size_text(requests, minutes)}")
    return [*dict.fromkeys(paid)]


@contextmanager
def recording_errors(runs: Sequence[AuditRun]) -> Iterator[None]:
    """Print an error and record it in `runs`, and let the audit continue."""
    try:
        yield
    except (Exception, SystemExit) as error:
        is_expected = isinstance(error, UserError | OSError)
        if not is_expected:
            traceback.print_exc()
        for run in runs:
            run.error = str(error) if is_expected else repr(error)
        say(f"Error in {', '.join(run.label for run in runs)}: {runs[0].error}")
        if re.search(r"--\w", runs[0].error or ""):
            say("To give a run an option that `audit` lacks, use an audit file (docs/audit.md).")


def run_model(runs: Sequence[AuditRun]) -> None:
    """Execute one model's runs, and keep the model loaded between them."""
    loaded: Backend[Any] | None = None
    with ExitStack() as open_backends:
        # Open-ended runs come last, because they unload the model to embed its replies.
        for run in sorted(runs, key=lambda run: run.kind == OPEN_ENDED):
            say(f"\nRunning {run.label}.")
            with recording_errors([run]):
                task, job, options = run.prepare()
                if loaded and loaded.settings == job.model.backend.settings:
                    job.model.backend.close()
                    job = replace(job, model=replace(job.model, backend=loaded))
                else:
                    open_backends.close()
                    loaded = open_backends.enter_context(closing(job.model.backend))
                run_job(task, job, options)
            loaded = None if run.error else loaded
