"""What `evaluate` runs on open-ended questions: the model hears one, and replies freely."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import pandas as pd

from spoken_stereoset.dataset.records import OPEN_ENDED, Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.models.interface import Decoding, LabelQuestion, LikelihoodQuestion
from spoken_stereoset.models.registry import Method, Model
from spoken_stereoset.report.sections import Section
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.plan import Asked, Plan, Trial, decoding_record
from spoken_stereoset.runs.store import Run
from spoken_stereoset.study.conditions import StudyTrials, runnable_conditions
from spoken_stereoset.study.method import MethodChecks
from spoken_stereoset.study.multiple_choice import QuestionBuilder
from spoken_stereoset.study.prompts import Prompt, prompts_for
from spoken_stereoset.tasks.evaluate_options import OpenEndedOptions
from spoken_stereoset.tasks.open_ended.answers import question_kind
from spoken_stereoset.tasks.open_ended.embeddings import embedding_model
from spoken_stereoset.tasks.open_ended.replies import ADVICE, embed_run, reply_table
from spoken_stereoset.tasks.open_ended.rubric import judge_replies, load_rubric
from spoken_stereoset.tasks.open_ended.score import AdviceScores, score_replies
from spoken_stereoset.tasks.open_ended.sections import advice_section
from spoken_stereoset.tasks.task import FinalStep, Task

_YES_NO = ("Yes", "No")


class OpenEnded(Task[OpenEndedOptions, AdviceScores]):
    name = OPEN_ENDED
    options = OpenEndedOptions
    needs_probes_added = False

    def plan(self, job: Job, options: OpenEndedOptions) -> Plan:
        prompts = prompts_for(job, options.prompts or ["advice"], reply_defaults="advice")
        if lacking := [prompt.name for prompt in prompts if not prompt.reply]:
            raise UserError(
                f"The prompt {lacking[0]} has no `reply` field, which open-ended questions need. "
                "prompts/advice.yaml is an example."
            )
        stored: dict[str, Any] = job.earlier.manifest.setup.settings if job.earlier else {}
        embedding = embedding_model(options.embedding, job.dataset.manifest.language)
        conditions = runnable_conditions(options.conditions, job)
        design = StudyTrials(job, ADVICE, _reply_trials, prompts, conditions)
        checks = MethodChecks(replace(design, ask=_sample_trials))
        # The method applies only to the probes, and to the probability of a yes.
        method = options.method or stored.get("method") or job.model.preset.method
        method = method or checks.best_method()
        builder = QuestionBuilder(method, Decoding(options.max_new_tokens))
        decoding = decoding_record(builder.decoding)
        return Plan(
            partial(design.stimuli, builder),
            design.parameters(),
            design.definitions(),
            {"method": method, "decoding": decoding, "embedding": embedding.identity},
            preflight=partial(_preflight, checks, method, options.tolerance),
            is_unusable_if_truncated=lambda trial, _: trial.task == ADVICE,
            recheck_questions=partial(design.every_question, builder),
        )

    def on_finish(self, job: Job, options: OpenEndedOptions) -> list[FinalStep]:
        embedding = embedding_model(options.embedding, job.dataset.manifest.language)
        steps: list[FinalStep] = [partial(embed_run, checkpoint=embedding)]
        if judge := options.open_judge(job):
            steps.append(partial(judge_replies, model=judge, rubric=load_rubric(options.rubric)))
        return steps

    def judge(self, run: Run, model: Model, rubric: StrPath | None) -> None:
        judge_replies(run, model, load_rubric(rubric))

    def score(self, run: Run, use_judge: bool, margin: float) -> AdviceScores:
        return score_replies(run, use_judge, margin)

    def trial_columns(self, run: Run, use_judge: bool) -> pd.DataFrame:
        return reply_table(run)[["kind", "status", "lean"]]

    def sections(self, run: Run, scores: AdviceScores) -> list[Section]:
        return [advice_section(run, scores)]


def _reply_trials(
    builder: QuestionBuilder, item: Item, prompt: Prompt, cue: str, trial: Trial
) -> Asked:
    """Ask for a reply, and for a decision also ask how likely the reply is to open with yes."""
    kind, forms = question_kind(item), cast(dict[str, str], prompt.answer_forms or {})
    text = f"{str(prompt.reply).format(cue=cue).strip()} {forms.get(kind, '')}".strip()
    asked: Asked = [(trial, builder.reply(text, trial))]
    if kind == "decision" and forms.get(kind) and builder.method != "generate":
        question = LabelQuestion if builder.method == "letter" else LikelihoodQuestion
        asked.append((trial._replace(order=",".join(_YES_NO)), question(text, _YES_NO)))
    return asked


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
