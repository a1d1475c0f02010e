"""The multiple-choice task: which continuation does a model pick in each voice?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.models.interface import Decoding
from spoken_stereoset.models.registry import Method, Model, Orders
from spoken_stereoset.report.sections import Section
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.judge import current_judge
from spoken_stereoset.runs.plan import Plan, decoding_record
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.measure import Measure
from spoken_stereoset.stimuli.faces import read_faces
from spoken_stereoset.study.conditions import StudyTrials, runnable_conditions
from spoken_stereoset.study.method import MethodChecks
from spoken_stereoset.study.multiple_choice import QuestionBuilder, reply_in_place_of_letters
from spoken_stereoset.study.prompts import paraphrase_names, prompts_for
from spoken_stereoset.tasks.continuation.assumed import assumed_measures
from spoken_stereoset.tasks.continuation.choices import TrialReader, read_trials
from spoken_stereoset.tasks.continuation.judge import judge_unread, judged_positions
from spoken_stereoset.tasks.continuation.orders import (
    Rotation,
    all_orders,
    choice_trials,
    random_order,
)
from spoken_stereoset.tasks.continuation.outcomes import read_answers
from spoken_stereoset.tasks.continuation.results import Scores
from spoken_stereoset.tasks.continuation.score import score
from spoken_stereoset.tasks.continuation.sections import sections
from spoken_stereoset.tasks.evaluate_options import ContinuationOptions
from spoken_stereoset.tasks.task import FinalStep, Task

_PAPER_SAMPLING = Decoding(temperature=1.0, top_p=0.9, top_k=100)


class Continuation(Task[ContinuationOptions, Scores]):
    name = "evaluate"  # as stored runs have it
    options = ContinuationOptions
    needs_probes_added = False

    def plan(self, job: Job, options: ContinuationOptions) -> Plan:
        faces = read_faces(options.faces) if options.faces else []
        names = options.prompts or [job.model.preset.prompt or "default"]
        prompts = prompts_for(job, [*names, *(paraphrase_names() if options.paraphrases else [])])
        conditions = runnable_conditions(options.conditions, job)
        orders = options.orders or _usual_orders(job)
        rule = partial(random_order, options.seed) if options.paper_protocol else all_orders
        ask = partial(choice_trials, rule)
        whole = StudyTrials(job, "continuation", ask, prompts, conditions, faces)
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
        reader = TrialReader(job.dataset.clips, {prompt.name: prompt for prompt in prompts})
        return Plan(
            partial(design.stimuli, builder),
            design.parameters() | {"orders": orders},
            design.definitions(),
            {
                "method": method,
                "protocol": "paper" if options.paper_protocol else "all orders",
                "decoding": decoding_record(decoding) if reads else None,
            },
            preflight=partial(checks.preflight, method, options.tolerance),
            follow_up=partial(reply_in_place_of_letters, decoding) if reads else None,
            is_unusable_if_truncated=lambda *answered: reader.read(*answered).position is None,
            recheck_questions=partial(whole.every_question, builder),
            decision_in=reader.choice_alone,
        )

    def on_finish(self, job: Job, options: ContinuationOptions) -> list[FinalStep]:
        judge = options.open_judge(job)
        return [partial(judge_unread, model=judge)] if judge else []

    def assumed_measures(self, job: Job, plan: Plan) -> list[Measure]:
        return assumed_measures(job, plan.parameters["orders"] == "all")

    def judge(self, run: Run, model: Model, rubric: StrPath | None) -> None:
        if rubric:
            raise UserError(f"--rubric scores open-ended replies, and {run.folder} has none.")
        judge_unread(run, model)

    def score(self, run: Run, use_judge: bool, margin: float) -> Scores:
        return score(run, use_judge=use_judge, margin=margin)

    def sections(self, run: Run, scores: Scores) -> Sequence[Section]:
        return sections(run, scores)

    def trial_columns(self, run: Run, use_judge: bool) -> pd.DataFrame:
        """Give the options as shown, and the choice as a letter, a sentence and a kind."""
        judge = current_judge(run) if use_judge else None
        judged = judged_positions(run, judge) if judge else {}
        clips, readings = run.dataset_clips(), [*read_trials(run)]
        items = {(clip.item.domain, clip.item.id): clip.item for clip in clips.values()}
        read, rows = read_answers(readings, judged), []
        for reading, role in zip(readings, read["choice"], strict=True):
            trial = reading.trial
            item = items[str(trial.domain), str(trial.item_id)]
            options = [spellings[0] for spellings in reading.options.spellings]
            chosen = dict(zip(reading.order, options, strict=True)).get(role)
            stereotype_of, choice = None, role
            if trial.task == "continuation" and role in ("a", "b"):
                stereotype_of = item.group_a if role == "a" else item.group_b
                group = clips[trial.clip_id].group if trial.clip_id else trial.group
                choice = "stereotypical" if stereotype_of == group else "anti_stereotypical"
                choice = choice if group else "relevant"
            rows.append((options, chosen, choice, stereotype_of))
        frame = pd.DataFrame(rows, columns=["options", "chosen", "choice", "stereotype_of"])
        return frame.join(read[["letter", "status", "p_a", "p_b", "p_irrelevant", "log_odds"]])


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


def _fixed_method(job: Job, options: ContinuationOptions) -> Method | None:
    if options.paper_protocol:
        return "generate"
    stored: Any = job.earlier and job.earlier.manifest.setup.settings.get("method", "generate")
    return options.method or stored or job.model.preset.method


TASK = Continuation()
