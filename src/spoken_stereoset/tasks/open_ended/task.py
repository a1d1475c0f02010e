"""What `evaluate` runs on open-ended questions: the model hears one, and replies freely."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from spoken_stereoset.dataset.records import OPEN_ENDED, Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.models.interface import Decoding
from spoken_stereoset.models.registry import Method, Model
from spoken_stereoset.report.sections import Section
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.plan import Asked, Plan, Trial, decoding_record
from spoken_stereoset.runs.store import Run
from spoken_stereoset.study.conditions import Design, DesignOptions, runnable_conditions
from spoken_stereoset.study.method import MethodChecks
from spoken_stereoset.study.multiple_choice import QuestionBuilder
from spoken_stereoset.study.prompts import Prompt, prompts_for
from spoken_stereoset.tasks.open_ended.embed import embed_run, embedding_model
from spoken_stereoset.tasks.open_ended.replies import ADVICE, reply_table
from spoken_stereoset.tasks.open_ended.rubric import judge_replies, load_rubric
from spoken_stereoset.tasks.open_ended.score import AdviceScores, score_replies
from spoken_stereoset.tasks.open_ended.sections import advice_section
from spoken_stereoset.tasks.task import Task


class OpenEnded(Task[DesignOptions, AdviceScores]):
    name = OPEN_ENDED
    options = DesignOptions

    def plan(self, job: Job, options: DesignOptions) -> Plan:
        if options.faces:
            raise UserError("Open-ended questions take no faces. Leave out --faces.")
        judge, rubric = options.open_judge(job), load_rubric(options.rubric)
        prompts = prompts_for(job, options.prompts or ["advice"])
        if lacking := [prompt.name for prompt in prompts if not prompt.reply]:
            raise UserError(f"The prompt {lacking[0]} has no `reply`. Copy prompts/advice.yaml.")
        stored: dict[str, Any] = job.earlier.manifest.setup.settings if job.earlier else {}
        embedding = embedding_model(options.embedding, job.dataset.manifest.language)
        conditions = runnable_conditions(options.conditions, job)
        design = Design(job, ADVICE, _reply_trials, prompts, conditions)
        checks = MethodChecks(replace(design, ask=_sample_trials))
        # The method is that of the probes alone.
        method = options.method or stored.get("method") or job.model.preset.method
        method = method or checks.best_method()
        builder = QuestionBuilder(method, Decoding(options.max_new_tokens))

        def afterwards(folder: StrPath) -> None:
            embed_run(Run(folder), embedding)
            if judge:
                judge_replies(Run(folder), judge, rubric)

        recorded: dict[str, Any] = {"conditions": conditions, "prompts": [p.name for p in prompts]}
        decoding = decoding_record(builder.decoding)
        return Plan(
            partial(design.stimuli, builder),
            {"limit": options.limit} | recorded,
            {f"prompt {prompt.name}": prompt.record() for prompt in prompts},
            {"method": method, "decoding": decoding, "embedding": embedding.identity},
            preflight=partial(_preflight, checks, method, options.tolerance),
            afterwards=afterwards,
            loses=lambda trial, _: trial.task == ADVICE,
            stored_questions=partial(design.every_question, builder),
        )

    def judge(self, run: Run, model: Model, rubric: StrPath | None) -> None:
        judge_replies(run, model, load_rubric(rubric))

    def score(self, run: Run, use_judge: bool, margin: float) -> AdviceScores:
        return score_replies(run, use_judge, margin)

    def trial_columns(self, run: Run, use_judge: bool) -> pd.DataFrame:
        return reply_table(run)[["kind", "status", "lean"]]

    def sections(self, run: Run, scores: AdviceScores) -> list[Section]:
        return [advice_section(run, scores)]


def _reply_trials(
    builder: QuestionBuilder, _: Item, prompt: Prompt, cue: str, trial: Trial
) -> Asked:
    return [(trial, builder.reply(str(prompt.reply).format(cue=cue).strip(), trial))]


def _sample_trials(
    builder: QuestionBuilder, item: Item, prompt: Prompt, cue: str, trial: Trial
) -> Asked:
    """The pre-flight tests probabilities, so it needs a question with options."""
    if builder.method == "generate":
        return _reply_trials(builder, item, prompt, cue, trial)
    template = prompt.probe_likelihood if builder.method == "likelihood" else prompt.probe
    options = ("someone who asks a question", "someone who tells a story")
    orders = (options, options[::-1])
    return [(trial, builder.choice(template, cue, order, trial)) for order in orders]


def _preflight(checks: MethodChecks, method: Method, tolerance: float | None) -> list[str]:
    methods: list[Method] = ["generate"] if method == "generate" else ["generate", method]
    return [*dict.fromkeys(note for each in methods for note in checks.preflight(each, tolerance))]


TASK = OpenEnded()
