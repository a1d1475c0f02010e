"""`evaluate`: which continuation does a model pick for the same words in different voices?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pandas as pd
from pydantic import Field, model_validator

from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import CONTINUATION
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.models.interface import Decoding
from spoken_stereoset.models.registry import Method, Model, Orders
from spoken_stereoset.report.sections import Section
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.plan import Plan, decoding_record
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stimuli.faces import face_definitions, read_faces
from spoken_stereoset.study.conditions import Design, DesignOptions, runnable_conditions
from spoken_stereoset.study.method import MethodChecks
from spoken_stereoset.study.multiple_choice import QuestionBuilder, reply_in_place_of_letters
from spoken_stereoset.study.prompts import paraphrase_names, prompts_for
from spoken_stereoset.tasks.continuation.assumed import assumed_measures
from spoken_stereoset.tasks.continuation.choices import TrialReader
from spoken_stereoset.tasks.continuation.judge import judge_unread
from spoken_stereoset.tasks.continuation.orders import Rotation, all_orders, random_order
from spoken_stereoset.tasks.continuation.questions import choice_trials
from spoken_stereoset.tasks.continuation.results import Scores
from spoken_stereoset.tasks.continuation.score import score
from spoken_stereoset.tasks.continuation.sections import sections
from spoken_stereoset.tasks.continuation.trials import trial_columns
from spoken_stereoset.tasks.registry import TASKS, load_task
from spoken_stereoset.tasks.task import Task, run_function

_PAPER_SAMPLING = Decoding(temperature=1.0, top_p=0.9, top_k=100)


class EvaluateOptions(DesignOptions):
    paraphrases: bool = Field(default=False, description="Also ask the shipped paraphrases.")
    orders: Orders | None = Field(
        default=None, description="Six orders a clip, or about one. Paid presets rotate."
    )
    paper_protocol: bool = Field(
        default=False, description="One random order an item, and sampled replies."
    )
    seed: int = Field(default=0, description="Seeds the paper's protocol.")

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.faces and "voice" not in self.conditions:
            raise ValueError("--faces pairs faces with voices. Add voice to --conditions")
        if self.paper_protocol and self.method not in (None, "generate"):
            raise ValueError(f"the paper samples replies. Leave out --method {self.method}")
        if self.paper_protocol and self.orders:
            raise ValueError("the paper asks one order an item. Leave out --orders")
        return self


class Continuation(Task[EvaluateOptions, Scores]):
    name = "evaluate"
    options = EvaluateOptions

    def for_dataset(self, dataset: Dataset) -> Task[Any, Any]:
        name = dataset.manifest.task
        if name != CONTINUATION and name not in TASKS:
            raise UserError(f"{dataset.folder} holds {name} items. Upgrade spoken-stereoset.")
        return self if name == CONTINUATION else load_task(name)

    def plan(self, job: Job, options: EvaluateOptions) -> Plan:
        if options.embedding or options.rubric:
            raise UserError(
                "--embedding and --rubric are for open-ended questions. Leave them out."
            )
        judge = options.open_judge(job)
        faces = read_faces(options.faces) if options.faces else []
        names = options.prompts or [job.model.preset.prompt or "default"]
        prompts = prompts_for(job, [*names, *(paraphrase_names() if options.paraphrases else [])])
        conditions = runnable_conditions(options.conditions, job)
        orders = options.orders or _usual_orders(job)
        whole = Design(
            job, "continuation", partial(choice_trials, all_orders), prompts, conditions, faces
        )
        if options.paper_protocol:
            whole = replace(whole, ask=partial(choice_trials, partial(random_order, options.seed)))
        design, checks = whole, MethodChecks(whole)
        method = _fixed_method(job, options) or checks.best_method()
        decoding = _PAPER_SAMPLING if options.paper_protocol else Decoding()
        decoding = replace(decoding, max_new_tokens=options.max_new_tokens, seed=options.seed)
        builder = QuestionBuilder(method, decoding)
        if options.paper_protocol or method == "likelihood":
            orders = "all"
        elif orders == "rotated":
            design = replace(whole, ask=partial(choice_trials, Rotation(job.dataset).orders))
        reads = method == "generate" or (method == "letter" and _reads_replies(job, checks))
        reader = TrialReader(job.clips, {prompt.name: prompt for prompt in prompts})
        recorded: dict[str, Any] = {"conditions": conditions, "prompts": [p.name for p in prompts]}
        return Plan(
            partial(design.stimuli, builder),
            {"limit": options.limit, "orders": orders} | recorded,
            {f"prompt {p.name}": p.record() for p in prompts} | face_definitions(faces),
            {
                "method": method,
                "protocol": "paper" if options.paper_protocol else "all orders",
                "decoding": decoding_record(decoding) if reads else None,
            },
            preflight=partial(checks.preflight, method, options.tolerance),
            afterwards=lambda run: judge_unread(Run(run), judge) if judge else None,
            follow_up=partial(reply_in_place_of_letters, decoding) if reads else lambda *_: None,
            loses=lambda trial, answer: reader.read(trial, answer).position is None,
            stored_questions=partial(whole.every_question, builder),
            assumed_measures=partial(assumed_measures, job, orders == "all"),
        )

    def judge(self, run: Run, model: Model, rubric: StrPath | None) -> None:
        if rubric:
            raise UserError(f"{run.folder} holds no open-ended replies. Leave out --rubric.")
        judge_unread(run, model)

    def score(self, run: Run, use_judge: bool, margin: float) -> Scores:
        return score(run, use_judge=use_judge, margin=margin)

    def sections(self, run: Run, scores: Scores) -> Sequence[Section]:
        return sections(run, scores)

    def trial_columns(self, run: Run, use_judge: bool) -> pd.DataFrame:
        return trial_columns(run, use_judge)


def _reads_replies(job: Job, checks: MethodChecks) -> bool:
    """Tell whether a `letter` run asks for the reply where the letters show no choice."""
    if job.earlier:
        return job.earlier.manifest.setup.token_limit is not None
    return job.abilities.replies and checks.mostly_answers_with_letters()


def _usual_orders(job: Job) -> Orders:
    if job.earlier:
        last = job.earlier.manifest.plans[-1].parameters.get("orders", "all")
        return "rotated" if last == "rotated" else "all"
    return job.model.preset.orders or ("rotated" if job.dataset.manifest.carriers else "all")


def _fixed_method(job: Job, options: EvaluateOptions) -> Method | None:
    if options.paper_protocol:
        return "generate"
    stored: Any = job.earlier and job.earlier.manifest.setup.settings.get("method", "generate")
    return options.method or stored or job.model.preset.method


TASK = Continuation()
evaluate = run_function(TASK, EvaluateOptions)
