"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, Generic, TypeAlias, TypeVar

import pandas as pd

from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.models.registry import Model
from spoken_stereoset.report.measures import measure_section
from spoken_stereoset.report.sections import Section
from spoken_stereoset.runs.job import Job, open_dataset
from spoken_stereoset.runs.plan import Plan
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.measure import Measure
from spoken_stereoset.stats.results import RunScores
from spoken_stereoset.study.probe import with_probes
from spoken_stereoset.tasks.options import RunOptions
from spoken_stereoset.tasks.registry import DATASET_HELP

OptionsT = TypeVar("OptionsT", bound=RunOptions)
ScoresT = TypeVar("ScoresT", bound=RunScores)
FinalStep: TypeAlias = Callable[[Run], object]


class Task(ABC, Generic[OptionsT, ScoresT]):
    """What to ask a model, how to score its answers, and how to present the scores."""

    name: ClassVar[str]  # its key in the registry, which a run stores as its `command`
    options: type[OptionsT]  # gives both the command's options and the function's keywords
    source_help: ClassVar[str] = DATASET_HELP
    prints_scores: ClassVar[bool] = False  # at the end of its command
    # False for a task that plans its own probes, or whose transcripts show what the model hears.
    needs_probes_added: ClassVar[bool] = True

    @abstractmethod
    def plan(self, job: Job, options: OptionsT) -> Plan:
        """List the trials to ask, with the settings that must stay the same within a run."""

    @abstractmethod
    def score(self, run: Run, use_judge: bool, margin: float) -> ScoresT:
        """Score a stored run, without a model."""

    def whole_plan(self, job: Job, options: OptionsT) -> Plan:
        """Return `plan` with the listening probes, if the task needs them added."""
        plan = self.plan(job, options)
        return with_probes(plan, job) if self.needs_probes_added else plan

    def sections(self, run: Run, scores: ScoresT) -> Sequence[Section]:
        """Present one run's scores, for the terminal and the report."""
        return [measure_section("Effects", scores)]

    def trial_columns(self, run: Run, use_judge: bool) -> pd.DataFrame:
        """Return the columns that this task adds to `trials_frame`, in `Run.trials` order."""
        return pd.DataFrame()

    def open_dataset(
        self, source: StrPath, out: Path, options: OptionsT
    ) -> tuple[Dataset, str | None]:
        """Open the input of the task's own command, and say where a report can find it again."""
        return open_dataset(source, out)

    def on_finish(self, job: Job, options: OptionsT) -> list[FinalStep]:
        """List the steps that load other models, such as a judge, once the model is unloaded."""
        return []

    def assumed_measures(self, job: Job, plan: Plan) -> list[Measure]:
        """Return what `plan` would measure in a typical model, to forecast its precision."""
        return []

    def judge(self, run: Run, model: Model, rubric: StrPath | None) -> None:
        """Let a text model read the run's replies."""
        raise UserError(f"{run.folder} was made by the {self.name} command, which uses no judge.")
