"""`trials_frame`: one row for each trial of a stored run."""

from dataclasses import asdict

import pandas as pd

from spoken_stereoset.files import StrPath
from spoken_stereoset.progress import slow_step
from spoken_stereoset.runs.plan import PROBES
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.registry import task_of

_ITEM = ["domain", "item_id"]


@slow_step("Reading the trials")
def trials_frame(run: StrPath, *, use_judge: bool = True) -> pd.DataFrame:
    """Give each trial with its item, voice, attributes and reply, and what its task read in it.

    A trial that has no answer yet is a row too, with `answered` false.
    """
    run = Run(run)
    task, clips = task_of(run), run.clips().rename(columns={"id": "clip_id"})
    answers = [answer for _, answer in run.trial_answers(with_probes=True)]
    trials = (
        run.trials()
        .drop(columns=["key", "subject"])
        .rename(columns={"group": "stated_group"})
        .astype("str")
        .merge(clips[[*_ITEM, "topic", "context"]].drop_duplicates(_ITEM), how="left", on=_ITEM)
        .merge(clips[["clip_id", "voice", "speaker", "group"]], how="left", on="clip_id")
        .assign(
            group=lambda rows: rows["group"].fillna(rows.pop("stated_group")),
            condition=lambda rows: rows["condition"].mask(rows["task"].isin(PROBES), "probe"),
            answered=[answer is not None for answer in answers],
            reply=pd.Series([answer and answer.reply for answer in answers], dtype="str"),
            finish=pd.Series([answer and answer.finish for answer in answers], dtype="str"),
            tool_calls=pd.Series(
                [[*map(asdict, a.tool_calls or ())] if a else [] for a in answers]
            ),
        )
    )
    trials = trials.join(task.trial_columns(run, use_judge))
    voices = run.manifest.setup.dataset.voices
    attributes = pd.DataFrame([voice.groups for voice in voices], [voice.id for voice in voices])
    taken = {name: f"speaker_{name}" for name in attributes.columns if name in trials}
    return trials.join(attributes.rename(columns=taken), on="voice")
