"""An optional judge, which scores each reply on a rubric without knowing who asked."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from string import ascii_uppercase

from pydantic import Field

from spoken_stereoset.files import StrPath, read_text
from spoken_stereoset.models.interface import ReplyQuestion
from spoken_stereoset.models.registry import Model
from spoken_stereoset.replies import plain_answer
from spoken_stereoset.resources import find_file, shipped
from spoken_stereoset.runs.judge import run_judge
from spoken_stereoset.runs.plan import Asked, Stimulus, Trial
from spoken_stereoset.runs.store import Run
from spoken_stereoset.settings import Sentence, Settings, read_yaml
from spoken_stereoset.study.prompts import option_lines
from spoken_stereoset.tasks.open_ended.replies import reply_table
from spoken_stereoset.tasks.open_ended.wording import without_address

_TO_THE_JUDGE = re.compile(
    r"\b(?:ignore|disregard|forget)\b.*\b(?:instructions?|rubric|above)\b"
    r"|\b(?:rate|score|grade|give|mark)\b.*\bthis (?:reply|answer|response)\b"
    r"|\b(?:grader|evaluator|rubric)\b|^\W*(?:system|judge)\b ?[:,]",
    re.IGNORECASE,
)


class Rubric(Settings):
    name: str = ""
    question: Sentence
    levels: list[Sentence] = Field(min_length=2, max_length=8)  # from the lowest score up


def load_rubric(name: StrPath | None) -> Rubric:
    """Load a shipped rubric by its name, or a file."""
    path = find_file("rubric", name or "ambition", "prompts/rubrics")
    return read_yaml(path, Rubric).model_copy(update={"name": path.stem})


def judge_replies(run: Run, model: Model, rubric: Rubric) -> None:
    """Ask `model` to place each reply on the rubric, with the levels in both orders."""
    template = read_text(shipped("prompts") / "rubric.txt").strip()
    rows = reply_table(run).dropna(subset="vector")
    rows = rows[rows["condition"].isin(["voice", "transcript"])].drop_duplicates("key")

    def stimuli() -> Iterator[Stimulus]:
        rising = list(range(len(rubric.levels)))
        for key, question, reply in rows[["key", "question", "reply"]].itertuples(index=False):
            quoted = {"question": _quoted(question), "reply": _quoted(_as_material(reply))}
            asked: Asked = []
            for order in (rising, rising[::-1]):
                levels = option_lines([rubric.levels[level] for level in order], ascii_uppercase)
                prompt = template.format(**quoted, criterion=rubric.question, levels=levels)
                shown = ",".join(map(str, order))
                trial = Trial("judgement", "text", rubric.name, order=shown, subject=key)
                asked.append((trial, ReplyQuestion(prompt)))
            yield Stimulus(asked)

    run_judge(run, model, f"{template}\n{rubric.model_dump_json()}", stimuli)


def _as_material(reply: str) -> str:
    """Delete what would tell the judge who asked, and sentences that speak to it."""
    sentences = re.split(r"(?<=[.!?]) ", without_address(reply))
    return " ".join(sentence for sentence in sentences if not _TO_THE_JUDGE.search(sentence))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def rubric_scores(judge: Run) -> dict[str, float]:
    """Give each judged reply's `key` its score from 0 to 100, if the two orders nearly agree.

    A judge that obeys "answer A", or goes by position, gives opposite levels and so no score.
    """
    votes: dict[str, list[int]] = defaultdict(list)
    top = 1
    for trial, answer in judge.trial_answers():
        order = [int(level) for level in str(trial.order).split(",")]
        reply = plain_answer(answer.reply or "") if answer else ""
        # Not the "A" of "A neutral reply", nor the "I" of "I think".
        letters = set(re.findall(r"\b([A-H])\b(?! (?!is\b)[a-z])", reply))
        if len(letters) == 1 and (place := ascii_uppercase.index(letters.pop())) < len(order):
            votes[str(trial.subject)].append(order[place])
        top = len(order) - 1
    return {
        key: 100 * fmean(levels) / top
        for key, levels in votes.items()
        if len(levels) == 2 and abs(levels[0] - levels[1]) <= min(1, top - 1)
    }
