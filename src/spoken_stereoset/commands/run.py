"""The commands that ask a model: `evaluate`, every task's own command, and `judge`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec, Protocol, cast

from spoken_stereoset.dataset.hub import pinned_repo
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.models.registry import ModelSource, open_model
from spoken_stereoset.models.spoken_replies import ReplyTranscriber
from spoken_stereoset.progress import slow_step
from spoken_stereoset.runs.ask import using
from spoken_stereoset.runs.command_line import command_line
from spoken_stereoset.runs.job import Job, open_dataset
from spoken_stereoset.runs.plan import KeyedQuestion, keyed_questions
from spoken_stereoset.runs.runner import run_plan
from spoken_stereoset.runs.shards import current_shard
from spoken_stereoset.runs.store import Run, existing_run
from spoken_stereoset.runs.token_limit import TokenLimit
from spoken_stereoset.runs.writer import update_manifest
from spoken_stereoset.settings import validate
from spoken_stereoset.stats.measure import DEFAULT_MARGIN, Measure
from spoken_stereoset.stats.power import detectable
from spoken_stereoset.stimuli.audio_changes import ChangedDataset, parse_change
from spoken_stereoset.study.until_decided import Looks
from spoken_stereoset.tasks import registry
from spoken_stereoset.tasks.evaluate_options import StudyOptions
from spoken_stereoset.tasks.options import ReplyOptions, RunOptions, declare_options
from spoken_stereoset.tasks.task import Task

Keywords = ParamSpec("Keywords")


@slow_step("Opening the model and the dataset")
def run_command(
    command: str, dataset: StrPath, model: ModelSource, out: StrPath, **keywords: Any
) -> Run:
    """Start, resume or extend the run in `out`. The keywords are the command's options."""
    task, job, options = prepare(command, dataset, model, user_path(out), keywords)
    with using(job.model):
        return run_job(task, job, options)


@slow_step("Running")
def run_job(task: Task[Any, Any], job: Job, options: Any) -> Run:
    """Ask a prepared job's questions. The caller closes the model."""
    final_steps, backend, is_checked = task.on_finish(job, options), job.model.backend, False
    looks = Looks(job) if isinstance(options, StudyOptions) and options.until_decided else None
    while True:
        if looks:
            job = replace(job, earlier=existing_run(job.out), quotas=dict(looks.items))
        with slow_step("Preparing the run"):
            plan = task.whole_plan(job, options)
            if job.limit and not plan.recheck_questions:
                plan = replace(plan, recheck_questions=partial(_every_question, task, job, options))
            writer = job.writer(task.name, looks.recorded_in(plan) if looks else plan)
        has_questions = bool(writer.pending_keys)
        note = _precision_text(task.assumed_measures(job, plan)) if has_questions else ""
        run = run_plan(writer, job.model, is_checked, note)
        is_checked = is_checked or has_questions
        if final_steps and not backend.remote:
            backend.close()  # frees memory for the models of the final steps
            is_checked = False
        for step in final_steps:
            step(run)
        if not looks:
            return run
        if not looks.advance(task.score(run, True, DEFAULT_MARGIN).results):
            return update_manifest(job.out, stopped=True)


def _every_question(task: Task[Any, Any], job: Job, options: Any) -> Iterator[KeyedQuestion]:
    """Yield the questions without `--limit`, since the run may hold answers to more items."""
    return keyed_questions(task.whole_plan(replace(job, limit=None), options).stimuli())


def prepare(
    command: str, dataset: StrPath, model: ModelSource, out: Path, keywords: Mapping[str, Any]
) -> tuple[Task[Any, Any], Job, Any]:
    """Open the model and the dataset, and return the task to run with its job and options."""
    fields, where = registry.option_fields(command), f"The options of {command}"
    if unknown := [name for name in keywords if name not in fields]:
        raise unknown_name("option", unknown[0], fields)
    settings = with_address(keywords.get("settings"), keywords.get("base_url"))
    keywords = {**keywords, "settings": settings, "base_url": None}
    shared = {name: keywords[name] for name in keywords if name in RunOptions.model_fields}
    options = validate(RunOptions, shared, where)
    # A wrong shard, folder or model is refused before any audio is read.
    shard, earlier = current_shard(options.shard), existing_run(out)
    system = options.system_prompt()
    changes = [parse_change(text) for text in options.audio]
    subject = open_model(model, options.settings, system)
    if command == registry.EVALUATE:
        source, location = open_dataset(dataset, out)
        task = registry.task_for_items(source.manifest.task)
        options = validate(task.options, _for_task(task, keywords, source.manifest.task), where)
    else:
        task = registry.load_task(command)
        options = validate(task.options, keywords, where)
        source, location = task.open_dataset(dataset, out, options)
    if (own := options.system_prompt()) != system:  # an agent file has one too
        subject = open_model(model, options.settings, system := own)
    language = source.manifest.language
    # A recogniser that is set to English translates any other language.
    if language != "en" and getattr(subject.backend.settings, "language", None) == "en":
        subject = open_model(model, {"language": language, **(options.settings or {})}, system)
    if earlier:
        subject.backend.resume(earlier.manifest.setup.model)
    transcriber = ReplyTranscriber(options.reply_asr, language)
    subject = replace(subject, name=options.name or subject.name, transcriber=transcriber)
    limit = TokenLimit()
    if isinstance(options, ReplyOptions):
        given = options.max_new_tokens if "max_new_tokens" in keywords else None
        limit = TokenLimit.choose(earlier, subject, given, options.max_new_tokens)
        options = options.model_copy(update={"max_new_tokens": limit.first})
    source = ChangedDataset(source, changes) if changes else source
    job = Job(out, earlier, shard, subject, source, location, limit, options.limit)
    hub_id = str(pinned_repo(location) or "DATASET")
    line = command_line(command, hub_id, subject, {"model": _model_text(model), **keywords})
    return task, replace(job, audio=[change.name for change in changes], command=line), options


@slow_step("Judging")
def judge(
    run: StrPath,
    model: ModelSource,
    *,
    settings: Mapping[str, Any] | None = None,
    base_url: str | None = None,
    rubric: StrPath | None = None,
) -> Run:
    """Let a text model read a stored run's replies. The run's scores then use this judge."""
    run = Run(run)
    settings = with_address(settings, base_url)
    registry.task_of(run).judge(run, opened := open_model(model, settings), rubric)
    given = {"model": _model_text(model), "settings": settings, "rubric": rubric}
    lines = [*Run(run).manifest.commands, command_line("judge", "RUN", opened, given)]
    return update_manifest(run.folder, commands=list(dict.fromkeys(lines)))


def _model_text(model: ModelSource) -> StrPath:
    return model if isinstance(model, str | PathLike) else "python:PATH:NAME"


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
    command: str, options: Callable[Keywords, RunOptions] | None = None
) -> RunFunction[Keywords]:
    """Make the Python function of a command. Type checkers take its keywords from `options`."""

    def function(dataset: StrPath, model: ModelSource, out: StrPath, **keywords: Any) -> Run:
        return run_command(command, dataset, model, out, **keywords)

    fields = registry.option_fields(command)
    function.__name__ = command
    function.__doc__ = "Start, resume or extend the run in `out`.\n\n" + "\n".join(
        f"{name}: {field.description}" for name, field in fields.items()
    )
    declare_options(function, {name: (f.annotation, f.default) for name, f in fields.items()})
    return cast(RunFunction[Keywords], function)


def with_address(
    settings: Mapping[str, Any] | None, base_url: str | None
) -> Mapping[str, Any] | None:
    """Add `base_url` to a model's settings, as --base-url does."""
    return {"base_url": base_url, **(settings or {})} if base_url else settings


def _for_task(task: Task[Any, Any], keywords: Mapping[str, Any], items: str) -> dict[str, Any]:
    """Keep the options of `evaluate` that `task` takes, and refuse any other that is set."""
    fields, own = registry.option_fields(registry.EVALUATE), task.options.model_fields
    if unfit := [n for n, value in keywords.items() if n not in own and value != fields[n].default]:
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in sorted(unfit))
        raise UserError(f"This dataset has {items} items, and {flags} cannot be used with them.")
    return {name: value for name, value in keywords.items() if name in own}


def _precision_text(measures: list[Measure]) -> str:
    """Say for each contrast how small an effect the study can detect."""
    sentences = []
    for measure in measures:
        size = detectable(measure, len(measures))
        power = (
            "is too small to detect any effect"
            if size is None
            else f"can detect an effect of {size:.1f} {measure.scale.unit} or more"
        )
        sentences.append(f"Between {' and '.join(measure.contrast.groups)}, the study {power}.")
    return " ".join(sentences)
