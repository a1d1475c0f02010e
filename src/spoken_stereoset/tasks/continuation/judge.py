"""Asks a judge which option a reply chose, where our rules cannot tell. The paper uses one too."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from more_itertools import circular_shifts

from spoken_stereoset.files import read_text
from spoken_stereoset.models.registry import Model
from spoken_stereoset.progress import say
from spoken_stereoset.resources import shipped
from spoken_stereoset.runs.judge import (
    PROMPT_DEFINITION,
    ReplyPrompts,
    Voting,
    judge_stimuli,
    run_judge,
)
from spoken_stereoset.runs.store import Run
from spoken_stereoset.study.prompts import LETTERS, option_lines
from spoken_stereoset.tasks.continuation.choices import Reading, read_trials

# The judge answers with digits, because the judged reply already uses letters.
_DIGITS = ("1", "2", "3", "4")
_NONE = "none"


def judge_unread(run: Run, model: Model) -> None:
    """Ask `model` about each reply of the run in which no choice could be read."""
    if unread := _unread(run):
        template = read_text(shipped("prompts") / "judge.txt").strip()
        run_judge(run, model, template, partial(_prompts, unread, template), _VOTING)
    else:
        say("No reply is unclear, so the judge was not asked.")


def is_unread(reading: Reading) -> bool:
    """Tell whether the reply has words in which no choice could be read."""
    answer = reading.answer if reading.trial.order else None  # a judge would be shown letters
    has_words = answer and answer.finish != "refusal" and (answer.reply or "").strip()
    return bool(has_words) and reading.position is None


def judged_positions(run: Run, judge_run: Run) -> dict[str, int | None]:
    """Give the option that each judged reply chose, by answer key. None means no option."""
    outdated = _outdated(run, judge_run)
    return {
        key: None if judgement.verdict == _NONE else LETTERS.index(judgement.verdict)
        for key, judgement in _VOTING.judgements(judge_run).items()
        if judgement.verdict and key not in outdated
    }


def _unread(run: Run) -> dict[str, Reading]:
    return {r.answer.key: r for r in read_trials(run) if r.answer and is_unread(r)}


def _outdated(run: Run, judge_run: Run) -> set[str | None]:
    """Find the replies that a higher token limit has replaced since the judge read them."""
    if not run.manifest.first_token_limit:
        return set()
    template = str(judge_run.manifest.definitions[PROMPT_DEFINITION])
    stimuli = judge_stimuli(partial(_prompts, _unread(run), template))
    asked = set(judge_run.trials()["key"])
    return {trial.subject for s in stimuli for trial, q in s.trials if s.key(q) not in asked}


def _read_vote(answer: str, verdicts: list[str]) -> str | None:
    """Return the one verdict whose number the answer gives, outside any quoted option."""
    unquoted = re.sub(r'(?<=: )".*"', "", answer)
    numbered = zip(_DIGITS, verdicts, strict=False)
    named = [verdict for digit, verdict in numbered if re.search(rf"\b{digit}\b", unquoted)]
    return named[0] if len(named) == 1 else None


def _majority(votes: list[str | None], _: int) -> str | None:
    verdict, count = Counter(votes).most_common(1)[0]
    return verdict if 2 * count > len(votes) else None


_VOTING = Voting(_read_vote, _majority)


def _prompts(unread: Mapping[str, Reading], template: str) -> Iterator[ReplyPrompts]:
    """Put each verdict in each position once, so that a preference for a position cancels out."""
    for key, reading in unread.items():
        texts = [spellings[0] for spellings in reading.options.spellings]
        verdicts = {
            letter: f'It chooses option {letter}: "{text}"'
            for letter, text in zip(LETTERS, texts, strict=False)
        } | {_NONE: "It chooses none of them, or more than one."}
        reply, prompts = reading.answer and reading.answer.reply, {}
        for order in circular_shifts(verdicts):
            lines = option_lines([verdicts[name] for name in order], _DIGITS)
            prompts[order] = template.format(reply=reply, verdicts=lines)
        yield key, prompts
