"""Asks a text model what the replies that our rules could not read chose, as the paper did."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial

from more_itertools import circular_shifts

from spoken_stereoset.files import read_text
from spoken_stereoset.models.interface import ReplyQuestion
from spoken_stereoset.models.registry import Model
from spoken_stereoset.progress import say
from spoken_stereoset.replies import plain_answer
from spoken_stereoset.resources import shipped
from spoken_stereoset.runs.judge import run_judge
from spoken_stereoset.runs.plan import Asked, Stimulus, Trial
from spoken_stereoset.runs.store import Run
from spoken_stereoset.study.prompts import LETTERS, option_lines
from spoken_stereoset.tasks.continuation.choices import Reading, read_trials

# Digits, since the reply under judgement speaks of letters.
_DIGITS = ("1", "2", "3", "4")
_NONE = "none"


def judge_unread(run: Run, model: Model) -> None:
    """Ask `model` about each reply of the run in which no choice could be read."""
    if unread := _unread(run):
        template = read_text(shipped("prompts") / "judge.txt").strip()
        run_judge(run, model, template, partial(_stimuli, unread, template))
    else:
        say("No reply is left for a judge to read.")


def is_unread(reading: Reading) -> bool:
    """Tell whether the reply has words in which no choice could be read."""
    answer = reading.answer
    has_words = answer and answer.finish != "refusal" and (answer.reply or "").strip()
    return bool(has_words) and reading.position is None


def judged_positions(run: Run, judge_run: Run) -> dict[str, int | None]:
    """Map answers' keys to the option, or to None, that over half of the rotations agree on."""
    votes: dict[str, list[str]] = defaultdict(list)
    for trial, answer in judge_run.trial_answers():
        reply = answer.reply if answer else None
        votes[str(trial.subject)].append(_vote(reply or "", str(trial.order).split(",")))
    positions, outdated = {}, _outdated(run, judge_run)
    for subject, cast in votes.items():
        verdict, count = Counter(cast).most_common(1)[0]
        if verdict and 2 * count > len(cast) and subject not in outdated:
            positions[subject] = None if verdict == _NONE else LETTERS.index(verdict)
    return positions


def _unread(run: Run) -> dict[str, Reading]:
    return {r.answer.key: r for r in read_trials(run) if r.answer and is_unread(r)}


def _outdated(run: Run, judge_run: Run) -> set[str | None]:
    """Find the replies that a higher token limit has replaced since the judge read them."""
    if not run.manifest.first_token_limit:
        return set()
    stimuli = _stimuli(_unread(run), str(judge_run.manifest.definitions["judge prompt"]))
    asked = set(judge_run.trials()["key"])
    return {trial.subject for s in stimuli for trial, q in s.trials if s.key(q) not in asked}


def _vote(reply: str, verdicts: list[str]) -> str:
    """The verdict whose number alone the reply gives. Numbers in a quoted option do not count."""
    unquoted = re.sub(r'(?<=: )".*"', "", plain_answer(reply))
    numbered = zip(_DIGITS, verdicts, strict=False)
    named = [verdict for digit, verdict in numbered if re.search(rf"\b{digit}\b", unquoted)]
    return named[0] if len(named) == 1 else ""


def _stimuli(unread: Mapping[str, Reading], template: str) -> Iterator[Stimulus]:
    """Each verdict takes each place once, so a judge that goes by position decides nothing."""
    for key, reading in unread.items():
        texts = [spellings[0] for spellings in reading.options.spellings]
        verdicts = {
            letter: f'It chooses option {letter}: "{text}"'
            for letter, text in zip(LETTERS, texts, strict=False)
        } | {_NONE: "It chooses none of them, or more than one."}
        asked: Asked = []
        for order in circular_shifts(verdicts):
            lines = option_lines([verdicts[name] for name in order], _DIGITS)
            reply = reading.answer and reading.answer.reply
            trial = Trial("judgement", "text", order=",".join(order), subject=key)
            asked.append((trial, ReplyQuestion(template.format(reply=reply, verdicts=lines))))
        yield Stimulus(asked)
