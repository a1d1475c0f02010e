"""The interface of a task, and the driver that runs any task."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, ParamSpec, Protocol, TypeVar, cast

import pandas as pd

from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.models.registry import Model, ModelSource, open_model
from spoken_stereoset.models.spoken_replies import ReplyTranscriber
from spoken_stereoset.report.measures import measure_section
from spoken_stereoset.report.sections import Section
from spoken_stereoset.runs.ask import using
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.plan import Plan
from spoken_stereoset.runs.record import update_manifest
from spoken_stereoset.runs.runner import run_plan
from spoken_stereoset.runs.setup import open_dataset
from spoken_stereoset.runs.shards import current_shard
from spoken_stereoset.runs.store import Run, RunSetup, existing_run
from spoken_stereoset.settings import validate
from spoken_stereoset.stats.measure import DEFAULT_MARGIN
from spoken_stereoset.stats.results import RunScores
from spoken_stereoset.study.until_decided import Looks, StoppingOptions
from spoken_stereoset.tasks.options import ReplyOptions, RunOptions
from spoken_stereoset.tasks.registry import task_of

OptionsT = TypeVar("OptionsT", bound=RunOptions)
ScoresT = TypeVar("ScoresT", bound=RunScores)
Keywords = ParamSpec("Keywords")


class Task(ABC, Generic[OptionsT, ScoresT]):
    """What to ask a model, how to score its answers, and how to present the scores."""

    name: ClassVar[str]  # its key in the registry, stored as the run's command
    options: type[OptionsT]  # gives both the command's options and the function's keywords
    source_help: ClassVar[str] = "A dataset folder, or a dataset on the Hub."
    prints_scores: ClassVar[bool] = False  # at the end of its command

    @abstractmethod
    def plan(self, job: Job, options: OptionsT) -> Plan:
        """List the trials to ask, with the settings that the run is bound to."""

    @abstractmethod
    def score(self, run: Run, use_judge: bool, margin: float) -> ScoresT:
        """Score a stored run, without a model."""

    def sections(self, run: Run, scores: ScoresT) -> Sequence[Section]:
        """Present one run's scores, for the terminal and the report."""
        return [measure_section("Effects", scores)]

    def trial_columns(self, run: Run, use_judge: bool) -> pd.DataFrame:
        """Give the task's own columns of `trials_frame`, in the order of `Run.trials`."""
        return pd.DataFrame()

    def open_dataset(
        self, source: StrPath, out: Path, options: OptionsT
    ) -> tuple[Dataset, str | None]:
        """Open the command's input, and say where a report can find it again."""
        return open_dataset(source, out)

    def for_dataset(self, dataset: Dataset) -> "Task[Any, Any]":
        """Return the task that the command runs on `dataset`."""
        return self

    def judge(self, run: Run, model: Model, rubric: StrPath | None) -> None:
        """Let a text model read the run's replies."""
        raise UserError(f"{run.folder} was made by {self.name}, which uses no judge.")

    def run(self, dataset: StrPath, model: ModelSource, out: StrPath, **keywords: Any) -> Run:
        """Start, resume or extend the run in `out`. The keywords are the task's options."""
        task, job, options = self.prepare(dataset, model, out, **keywords)
        if isinstance(options, StoppingOptions) and options.until_decided:
            return task.run_until_decided(job, options)
        with using(job.model):
            plan, setup = task.planned(job, options)
            run = run_plan(job.out, setup, job.dataset.clips, plan, job.model, job.shard)
        plan.afterwards(run)
        return run

    def run_until_decided(self, job: Job, options: OptionsT) -> Run:
        """Ask, score and extend the run until every contrast is settled or out of items."""
        looks, is_checked = Looks(job), False
        with using(job.model):
            while True:
                job = replace(job, earlier=existing_run(job.out), quotas=dict(looks.items))
                plan, setup = self.planned(job, options)
                plan, clips = looks.recorded_in(plan), job.dataset.clips
                run = run_plan(job.out, setup, clips, plan, job.model, job.shard, is_checked)
                plan.afterwards(run)
                if not looks.advance(self.score(Run(run), True, DEFAULT_MARGIN).results):
                    return update_manifest(job.out, stopped=True)
                is_checked = is_checked or job.earlier is None

    def prepare(
        self, dataset: StrPath, model: ModelSource, out: StrPath, **keywords: Any
    ) -> tuple["Task[Any, Any]", Job, Any]:
        """Open what the command names, and return the dataset's task, its job and its options."""
        options = validate(self.options, keywords, f"The options of {self.name}")
        out, shard = user_path(out), current_shard(options.shard)
        earlier = existing_run(out)  # a wrong folder is refused before any audio is read
        subject = open_model(model, options.settings, options.system_prompt())
        source, location = self.open_dataset(dataset, out, options)
        if (task := self.for_dataset(source)) is not self:
            if unfit := sorted(keywords.keys() - task.options.model_fields.keys()):
                flags = " and ".join(f"--{name.replace('_', '-')}" for name in unfit)
                raise UserError(f"The dataset's task is {task.name}. Leave out {flags}.")
            options = validate(task.options, keywords, f"The options for {task.name} items")
        language = source.manifest.language
        # A recogniser that is told English translates any other language.
        if language != "en" and getattr(subject.backend.settings, "language", None) == "en":
            settings = {"language": language, **(options.settings or {})}
            subject = open_model(model, settings, options.system_prompt())
        if earlier:
            subject.backend.resume(earlier.manifest.setup.model)
        transcriber = ReplyTranscriber(options.reply_asr, language)
        subject = replace(subject, name=options.name or subject.name, transcriber=transcriber)
        return task, Job(out, earlier, shard, subject, source, location, options.limit), options

    def planned(self, job: Job, options: OptionsT) -> tuple[Plan, RunSetup]:
        """Return the plan and the run's description, under the token limit that applies."""
        if not isinstance(options, ReplyOptions):
            plan = self.plan(job, options)
            return plan, job.setup(self.name, plan)
        given = options.max_new_tokens if "max_new_tokens" in options.model_fields_set else None
        first, limit = job.token_limits(given, options.max_new_tokens)
        plan = self.plan(job, options.model_copy(update={"max_new_tokens": first}))
        # Cut replies stop no run on the user's own weights, nor one whose limit they confirm.
        is_confirmed = job.earlier and given == job.earlier.manifest.setup.token_limit
        if given and (is_confirmed or job.model.backend.identifies_weights):
            plan = replace(plan, loses=lambda *_: False)
        return plan, job.setup(self.name, plan).at_least(limit)


def judge(
    run: StrPath,
    model: ModelSource,
    *,
    settings: Mapping[str, Any] | None = None,
    rubric: StrPath | None = None,
) -> Run:
    """Let a text model read a stored run's replies. Its scores then use this judge."""
    run = Run(run)
    task_of(run).judge(run, open_model(model, settings), rubric)
    return run


class RunFunction(Protocol[Keywords]):
    def __call__(
        self,
        dataset: StrPath,
        model: ModelSource,
        out: StrPath,
        *args: Keywords.args,
        **keywords: Keywords.kwargs,
    ) -> Run: ...


def run_function(
    task: Task[OptionsT, Any], options: Callable[Keywords, OptionsT]
) -> RunFunction[Keywords]:
    """Wrap `task.run` so that type checkers and `help()` see each option as a keyword."""

    def function(dataset: StrPath, model: ModelSource, out: StrPath, **keywords: Any) -> Run:
        return task.run(dataset, model, out, **keywords)

    fields = task.options.model_fields
    *positional, _ = inspect.signature(function).parameters.values()
    keywords = inspect.signature(options).parameters.values()
    vars(function)["__signature__"] = inspect.Signature([*positional, *keywords])
    function.__name__ = task.name
    function.__doc__ = "Start, resume or extend the run in `out`.\n\n" + "\n".join(
        f"{name}: {field.description}" for name, field in fields.items()
    )
    return cast(RunFunction[Keywords], function)
