"""Asks a judge about a run's replies, and stores its answers as a run inside that run.

The judge is asked about each reply several times, with the possible verdicts in different orders.
A reply gets a verdict only if these votes agree.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from more_itertools import map_reduce

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest, read_text, safe_join, write_text
from spoken_stereoset.models.interface import ReplyQuestion
from spoken_stereoset.models.registry import Model
from spoken_stereoset.replies import plain_answer
from spoken_stereoset.runs.ask import using
from spoken_stereoset.runs.plan import Plan, Stimulus, Trial
from spoken_stereoset.runs.runner import run_plan
from spoken_stereoset.runs.store import Run
from spoken_stereoset.runs.writer import ModelChangedError, RunWriter

Verdict = TypeVar("Verdict")
ReplyPrompts: TypeAlias = tuple[str, dict[tuple[str, ...], str]]
"""The key of a reply to judge, and a prompt for each order of the possible verdicts."""
Prompts: TypeAlias = Callable[[], Iterable[ReplyPrompts]]

PROMPT_DEFINITION = "judge prompt"
_CURRENT = "current"  # lists the folders of the judges that scores use, the latest last
_UNFINISHED = "unfinished"  # lists the rubrics whose latest judge has not finished
_ENOUGH_REPLIES = 10  # among fewer, a good judge can disagree with itself on half by chance


class Judgement(NamedTuple, Generic[Verdict]):
    """What a judge said about one reply."""

    verdict: Verdict | None  # None if the votes do not agree
    answers: int
    unreadable: list[str]  # the answers that name no verdict


@dataclass(frozen=True)
class Voting(Generic[Verdict]):
    """How a judge's answers become verdicts."""

    # Given the judge's answer and the order of the possible verdicts, returns the one it names.
    read_vote: Callable[[str, list[str]], str | None]
    # Given one reply's votes and the number of possible verdicts, returns what they agree on.
    combine: Callable[[list[str | None], int], Verdict | None]

    def judgements(self, judge: Run) -> dict[str, Judgement[Verdict]]:
        """Read the judge's answers about each reply for which it has given them all."""
        found = {}
        for key, asked in map_reduce(
            judge.trial_answers(with_probes=True), lambda pair: pair[0].subject
        ).items():
            orders = [str(trial.order).split(",") for trial, _ in asked]
            texts = [plain_answer(answer.reply or "") for _, answer in asked if answer]
            if len(texts) == len(orders):
                votes = list(map(self.read_vote, texts, orders))
                unreadable = [text for text, vote in zip(texts, votes, strict=True) if not vote]
                verdict = self.combine(votes, len(orders[0]))
                found[str(key)] = Judgement(verdict, len(votes), unreadable)
        return found


def run_judge(
    run: Run,
    model: Model,
    template: str,
    prompts: Prompts,
    voting: Voting[Verdict],
    rubric: str | None = None,
) -> None:
    """Ask `model` the `prompts`, which were made from `template`, and make it the current judge.

    A run has one current judge for each rubric. If `model` fails, the earlier judge stays.
    """
    judges, unfinished = current_judges(run), unfinished_rubrics(run)
    if rubric:
        _write_list(run, _UNFINISHED, [*unfinished, rubric])
    try:
        judge = _ask_judge(run, model, template, partial(judge_stimuli, prompts, rubric))
        judgements = voting.judgements(judge)
        _require_usable(model.name, [judgements[key] for key, _ in prompts()])
    except UserError:
        if rubric and rubric in judges:
            _write_list(run, _UNFINISHED, unfinished)
        raise
    others = [other for name, other in judges.items() if name != rubric]
    _write_list(run, _CURRENT, [each.folder.name for each in (*others, judge)])
    _write_list(run, _UNFINISHED, [name for name in unfinished if name != rubric])


def current_judges(run: Run) -> dict[str | None, Run]:
    """Open the run's judges by rubric, the latest last. A multiple-choice judge has no rubric."""
    judges = [Run(safe_join(run.folder, f"judges/{name}")) for name in _read_list(run, _CURRENT)]
    return {next(iter(judge.trials()["prompt"].dropna()), None): judge for judge in judges}


def current_judge(run: Run) -> Run | None:
    """Open the run's latest judge, if it has one."""
    return next(reversed(current_judges(run).values()), None)


def unfinished_rubrics(run: Run) -> list[str]:
    """List the rubrics whose latest judge was stopped, or whose only judge failed."""
    return _read_list(run, _UNFINISHED)


def judge_stimuli(prompts: Prompts, rubric: str | None = None) -> Iterator[Stimulus]:
    """Turn `prompts` into text-only trials, whose `subject` is the key of the judged reply."""
    for key, by_order in prompts():
        trial = Trial("judgement", "text", rubric, subject=key)
        yield Stimulus(
            [
                (trial._replace(order=",".join(order)), ReplyQuestion(prompt))
                for order, prompt in by_order.items()
            ]
        )


def _ask_judge(
    run: Run, model: Model, template: str, stimuli: Callable[[], Iterator[Stimulus]]
) -> Run:
    with using(model):
        identity, can = model.identity(), model.backend.abilities()
        if not (can.replies and can.answers_without_audio and can.follows_prompts):
            raise UserError(f"{model.name} cannot answer text prompts, so it cannot be a judge.")
        own = {"model_name": model.name, "model": identity, "abilities": can, "settings": {}}
        setup = run.manifest.setup.model_copy(update={"command": "judge", **own})
        plan = Plan(stimuli, definitions={PROMPT_DEFINITION: template})
        digest, versions = json_digest([identity, template])[:12], count(1)
        folder = safe_join(run.folder, f"judges/{digest}")
        while folder.exists():
            with suppress(ModelChangedError):  # a judge that has changed starts in a new folder
                return run_plan(RunWriter(folder, setup, [], plan), model, is_quick=True)
            folder = safe_join(run.folder, f"judges/{digest}-{next(versions)}")
        return run_plan(RunWriter(folder, setup, [], plan), model)


def _require_usable(name: str, judgements: Sequence[Judgement[Verdict]]) -> None:
    unreadable = [text for each in judgements for text in each.unreadable]
    answers = sum(each.answers for each in judgements)
    undecided = sum(each.verdict is None for each in judgements)
    if 2 * len(unreadable) > answers:
        problem = (
            f"names no verdict in {len(unreadable):,} of its {answers:,} answers, such as "
            f"{unreadable[0]!r:.120}"
        )
    elif len(judgements) >= _ENOUGH_REPLIES and 2 * undecided > len(judgements):
        problem = (
            f"changes its verdict with the order of the choices, on {undecided:,} of "
            f"{len(judgements):,} replies"
        )
    else:
        return
    raise UserError(
        f"The judge {name} {problem}. Scores will not use this judge, and any earlier judge stays. "
        "Check that the judge works, or choose another."
    )


def _read_list(run: Run, name: str) -> list[str]:
    path = safe_join(run.folder, f"judges/{name}")
    return read_text(path).splitlines() if path.is_file() else []


def _write_list(run: Run, name: str, lines: Iterable[str]) -> None:
    write_text(safe_join(run.folder, f"judges/{name}"), "\n".join(dict.fromkeys(lines)))
