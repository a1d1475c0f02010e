"""What each stored answer chose. Replies are read anew each time, so no model is asked again."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.replies.option_mentions import Options
from spoken_stereoset.runs.plan import PROBES, Trial
from spoken_stereoset.runs.store import Run
from spoken_stereoset.study.multiple_choice import best_positions
from spoken_stereoset.study.probe import probe_options
from spoken_stereoset.study.prompts import Prompt, stored_prompts
from spoken_stereoset.tasks.continuation.orders import ROLES, option_texts


class Reading(NamedTuple):
    trial: Trial
    order: list[str]
    options: Options
    answer: Answer | None
    position: int | None  # None: no answer, a tie, or one that chose nothing
    tied: list[int]  # the positions that tie for the best, if several do


class TrialReader:
    """Reads the answers to trials about these clips, under these prompts."""

    def __init__(self, clips: Iterable[Clip], prompts: Mapping[str, Prompt]) -> None:
        self._clips, self._prompts = {clip.id: clip for clip in clips}, prompts
        self._items = {(c.item.domain, c.item.id): c.item for c in self._clips.values()}
        self._shown: dict[tuple[object, ...], Options] = {}

    def read(self, trial: Trial, answer: Answer | None) -> Reading:
        """Return the trial's options, and the one that `answer` chose."""
        if trial.order is None:  # an imported reply, which must name its option in words
            reading = self.read(trial._replace(order=",".join(ROLES)), answer)
            is_unknown = self.names_a_position(trial, answer)
            return reading._replace(trial=trial, position=None if is_unknown else reading.position)
        order, place = str(trial.order).split(","), (trial.domain, trial.item_id, trial.order)
        if trial.task in PROBES:
            clip = self._clips[str(trial.clip_id)]
            options = probe_options(trial, clip, self._prompts[str(trial.prompt)])
        elif place in self._shown:
            options = self._shown[place]
        else:
            item = self._items[str(trial.domain), str(trial.item_id)]
            spellings = tuple((text,) for text in option_texts(item, order))
            options = self._shown[place] = Options(spellings, item.context)
        best = best_positions(answer, options) if answer else []
        position, tied = (best[0], []) if len(best) == 1 else (None, best)
        return Reading(trial, order, options, answer, position, tied)

    def choice_alone(self, trial: Trial, answer: Answer) -> Answer | None:
        """Return the answer with only its choice as the reply, or None if it chose nothing."""
        position = self.read(trial, answer).position
        return None if position is None else replace(answer, reply=str(position))

    def names_a_position(self, trial: Trial, answer: Answer | None) -> bool:
        """Tell whether another order of the options would change what `answer` chose."""
        orders = (ROLES, (*ROLES[1:], ROLES[0]))
        readings = (self.read(trial._replace(order=",".join(order)), answer) for order in orders)
        return len({None if r.position is None else r.order[r.position] for r in readings}) > 1


def read_trials(run: Run) -> Iterator[Reading]:
    """Yield each trial of a run with its options, its answer and the option chosen."""
    reader = TrialReader(run.dataset_clips().values(), stored_prompts(run))
    return (reader.read(trial, answer) for trial, answer in run.trial_answers(with_probes=True))
