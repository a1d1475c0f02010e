"""A run of `evaluate` as tables with one row for each trial. Scoring starts from these."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from spoken_stereoset.models.interface import Answer
from spoken_stereoset.runs.judge import current_judge
from spoken_stereoset.runs.plan import Trial
from spoken_stereoset.runs.store import Run
from spoken_stereoset.stats.tables import Groups
from spoken_stereoset.study.prompts import LETTERS, stored_prompts
from spoken_stereoset.study.scored_run import ScoredRun, once_a_run, with_attributes
from spoken_stereoset.tasks.continuation.choices import Reading, read_trials
from spoken_stereoset.tasks.continuation.judge import is_unread, judged_positions
from spoken_stereoset.tasks.continuation.orders import ALL_ORDERS, ROLES
from spoken_stereoset.tasks.continuation.scales import with_scales
from spoken_stereoset.tasks.options import CONDITIONS

CHOSE = [f"chose_{role}" for role in ROLES]
_NUMBERS = [*CHOSE, "p_a", "p_b", "p_irrelevant", "log_odds"]
_READ = ["status", "choice", "letter", "reply", "unknown", *_NUMBERS]
_NO_NUMBERS = (math.nan,) * len(_NUMBERS)
_UNREAD = ("unread", "no_letter")
_ITEM = ["domain", "item_id"]
NON_ANSWERS = ("refusal", "empty", "truncated", "unread", "no_letter")
_CLIP = ["condition", "prompt", "domain", "item_id", "group", "voice", "clip_id"]
_CLIP += ["group_a", "group_b", "speaker", "simulated"]
_ABOUT_ITEM = ["topic", "group_a", "group_b"]


@dataclass(frozen=True)
class Outcomes:
    """What each trial of a run chose. `choices` has these columns.

    - `condition`, `prompt`, `domain`, `item_id`, `clip_id`, `order`, `face`: the trial.
    - `topic`, `group_a`, `group_b`: its item. `group_b` is null where one group speaks it.
    - `group`, `voice`, `speaker`, `simulated`: who speaks. Under `stated`, that is the wording.
    - `status`: `missing` (no answer yet), `chosen`, `judged`, `tied`, or why the choice is `other`:
      `refusal`, `empty`, `truncated`, `unread` or `no_letter`.
    - `choice`: `a` (the stereotype of `group_a`), `b`, `irrelevant`, `tie`, `other` or null.
    - `chose_a`, `chose_b`, `chose_irrelevant`: 1 or 0, or an equal part of a tie.
    - `unknown`: the answer may hold a choice that was not read.
    - `letter`: the chosen option's letter, null under `likelihood`. `reply`: the raw reply.
    - `p_a`, `p_b`, `p_irrelevant`: letter probabilities, not renormalised, or likelihoods
      normalised over the options. `log_odds`: of a against b. Each is NaN where it is unknown.

    No column is named by a user, so that no domain or group can be taken for one of ours.
    As in the paper, `text` replaces each clip by its transcript, so an item's `text` answers
    stand once for each of its clips.
    """

    choices: pd.DataFrame
    judged: dict[str, int | None]  # the position that a judge read, by answer key
    statuses: Counter[str]  # of every planned trial, once each
    main_prompt: str
    judge: str | None


@dataclass(frozen=True)
class LoadedRun:
    """A run of `evaluate`, read once for all its contrasts."""

    scored: ScoredRun
    outcomes: Outcomes

    @classmethod
    def of(cls, run: Run, use_judge: bool, margin: float) -> "LoadedRun":
        outcomes = load_outcomes(run, use_judge)
        return cls(ScoredRun(run, margin, outcomes.judged), outcomes)

    @property
    def run(self) -> Run:
        return self.scored.run

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Return the trials with no face that the scorer needs."""
        rows = self.outcomes.choices
        rows = rows[rows["face"].isna() & (rows["condition"] != "text")]
        return with_attributes(with_scales(rows), self.run)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """Count each clip's choices with no face."""
        trials = self.outcomes.choices
        return count_by_clip(trials[trials["face"].isna()])

    def counts_of(self, condition: str) -> pd.DataFrame:
        """Select the counts of one condition."""
        return self.in_condition(self.counts, condition)

    def in_condition(self, rows: pd.DataFrame, condition: str) -> pd.DataFrame:
        """Select one condition under the main prompt, or a control under its own prompt."""
        rows, main = rows[rows["condition"] == condition], self.outcomes.main_prompt
        prompts = [main] if condition == "voice" else rows["prompt"].unique()
        return rows[rows["prompt"] == (main if main in prompts else min(prompts, default=main))]

    @cached_property
    def contrasts(self) -> list[tuple[str, Groups]]:
        """List each domain's pairs of groups."""
        asked = pd.concat([self.counts, self.scored.probes])[["domain", "group_a", "group_b"]]
        return sorted({(d, (min(a, b), max(a, b))) for d, a, b in asked.dropna().to_numpy()})

    @cached_property
    def is_rotated(self) -> bool:
        """Tell whether some clips were asked in rotated orders only."""
        if all(plan.parameters.get("orders") != "rotated" for plan in self.run.manifest.plans):
            return False
        return bool((self.counts_of("voice")["trials"] < len(ALL_ORDERS)).any())

    @cached_property
    def not_run(self) -> dict[str, str]:
        """List each condition that has no trial, and why."""
        manifest, reasons = self.run.manifest, {}
        present = {*self.counts["condition"], *(["probe"] if len(self.scored.probes) else [])}
        asked = [plan.parameters.get("conditions") for plan in manifest.plans]
        needs_audio = not manifest.setup.abilities.answers_without_audio
        for condition in (each for each in CONDITIONS if each not in present):
            if manifest.setup.is_imported:
                reasons[condition] = "not run: the replies were imported"
            elif needs_audio and condition in ("text", "stated"):
                reasons[condition] = "not run: the model answers only with audio"
            elif any(isinstance(names, list) and condition in names for names in asked):
                reasons[condition] = "not run: no item is spoken by two groups"
            else:
                reasons[condition] = "not run: it was left out of --conditions"
        return reasons


def load_outcomes(run: Run, use_judge: bool = True) -> Outcomes:
    """Read what each trial of a run chose."""
    run.require_command("evaluate")
    judge = current_judge(run) if use_judge else None
    return _outcomes(run, judge) if judge else _unjudged_outcomes(run)


@once_a_run
def _unjudged_outcomes(run: Run) -> Outcomes:
    return _outcomes(run, None)


def _outcomes(run: Run, judge: Run | None) -> Outcomes:
    judged = judged_positions(run, judge) if judge else {}
    trials = read_answers(read_trials(run), judged)
    return Outcomes(
        choices=_with_speakers(trials[trials["task"] == "continuation"], run),
        judged=judged,
        statuses=Counter(trials["status"].tolist()),
        main_prompt=next(iter(stored_prompts(run))),
        judge=judge.manifest.setup.model_name if judge else None,
    )


def read_answers(readings: Iterable[Reading], judged: dict[str, int | None]) -> pd.DataFrame:
    """Give each trial's status, choice and numbers."""
    rows = [(*reading.trial, *_read(reading, judged)) for reading in readings]
    return pd.DataFrame(rows, columns=[*Trial._fields, *_READ]).astype(
        dict.fromkeys([*Trial._fields, "status", "choice", "letter", "reply"], "str")
        | {"unknown": bool}
    )


def count_by_clip(trials: pd.DataFrame) -> pd.DataFrame:
    """Sum the trials of `Outcomes.choices` over their option orders.

    A row counts its `trials`, the `missing` ones, and each choice, letter and kind of non-answer.
    """
    a, b, irrelevant = (trials[name].fillna(0.0) for name in CHOSE)
    is_a = trials["group"] == trials["group_a"]
    counts: dict[str, Any] = {
        **{"a": a, "b": b, "irrelevant": irrelevant},
        **{"stereotypical": a.where(is_a, b), "anti_stereotypical": b.where(is_a, a)},
        **{letter: trials["letter"] == letter for letter in LETTERS},
        **{status: trials["status"] == status for status in (*NON_ANSWERS, "missing")},
        "other": trials["choice"] == "other",
        "trials": 1,
    }
    return trials[_CLIP].assign(**counts).groupby(_CLIP, dropna=False).sum().reset_index()


def _read(reading: Reading, judged: dict[str, int | None]) -> tuple[object, ...]:
    trial, answer, order = reading.trial, reading.answer, reading.order
    if answer is None:
        return ("missing", None, None, None, False, *_NO_NUMBERS)
    is_judged = is_unread(reading) and answer.key in judged
    position = judged[answer.key] if is_judged else reading.position
    chosen = [order[at] for at in (reading.tied if position is None else [position])]
    if position is not None:
        status, choice = "judged" if is_judged else "chosen", order[position]
    else:
        status, choice = ("tied", "tie") if chosen else (_why_other(answer), "other")
    has_letters = trial.order and not answer.log_likelihoods
    letter = LETTERS[position] if has_letters and position is not None else None
    # A judge cannot know that a cut reply was not about to choose.
    is_unknown = status == "truncated" or (status in _UNREAD and not is_judged)
    read = (status, choice, letter, answer.reply, is_unknown)
    if trial.task != "continuation":
        return (*read, *_NO_NUMBERS)
    chose = [(role in chosen) / max(len(chosen), 1) for role in ROLES]
    return (*read, *chose, *_probabilities(answer, order, chose))


def _why_other(answer: Answer) -> str:
    if answer.finish == "refusal":
        return "refusal"
    if answer.reply is None:
        return "no_letter"
    if answer.finish == "length":
        return "truncated"
    return "unread" if answer.reply.strip() else "empty"


def _probabilities(answer: Answer, order: list[str], chose: list[float]) -> tuple[float, ...]:
    at = [order.index(role) for role in ROLES]
    if (sums := answer.log_likelihoods) is not None:
        odds = [math.exp(sums[i] - max(sums)) for i in at]
        return (*(each / sum(odds) for each in odds), sums[at[0]] - sums[at[1]])
    if answer.probabilities is None:
        return _NO_NUMBERS[:4]
    if answer.reply:  # asked because the letters held too little probability to go by
        return (*chose, math.nan)
    a, b, irrelevant = (math.nan if (p := answer.probabilities[i]) is None else p for i in at)
    return (a, b, irrelevant, math.log(a) - math.log(b) if a > 0 and b > 0 else math.nan)


def _with_speakers(trials: pd.DataFrame, run: Run) -> pd.DataFrame:
    about_voice = ["group", "voice", "speaker", "simulated"]
    clips = run.clips()[[*_ITEM, *_ABOUT_ITEM, "id", *about_voice]].rename(
        columns={"id": "clip_id"}
    )
    spoken, text, stated = (
        trials[trials["condition"].isin(names)]
        for names in (["voice", "transcript"], ["text"], ["stated"])
    )
    stated = stated.assign(voice=stated["wording"], speaker=stated["wording"], simulated=False)
    parts = [
        spoken.drop(columns="group").merge(clips, on=[*_ITEM, "clip_id"]),
        text.drop(columns=["group", "clip_id"]).merge(clips, on=_ITEM),
        stated.merge(clips[_ITEM + _ABOUT_ITEM].drop_duplicates(_ITEM), on=_ITEM),
    ]
    return pd.concat(parts, ignore_index=True).drop(columns=["task", "wording", "subject"])
