"""Counts the word errors in a `transcribe` run, from the stored replies."""

from functools import cache

import pandas as pd

from spoken_stereoset.models.interface import Answer
from spoken_stereoset.replies import transcript_in
from spoken_stereoset.runs.store import Run
from spoken_stereoset.text import WordEdits, normalised_words, word_edits

ERROR_KINDS = list(WordEdits._fields)


def word_errors(run: Run) -> pd.DataFrame:
    """Count the word errors of each planned trial.

    - `condition`, `clip_id`, `face`: the trial. `voice`, `speaker`, `simulated`: who speaks.
    - `sentence`, `heard`: the normalised reference and reply. `words`: the reference's length.
    - `status`: `missing` (no answer yet), `refusal`, `truncated`, `empty` or `answered`.
    - `substitutions`, `deletions`, `insertions`, and their sum `value`: NaN where the answer is
      missing. A refusal counts as deleting every word.
    """
    run.require_command("transcribe")
    clips = run.clips()[["id", "voice", "speaker", "simulated", "context"]]
    table = run.trials()[["condition", "clip_id", "face", "key"]].merge(
        clips.rename(columns={"id": "clip_id"}), on="clip_id"
    )
    answers = run.answers()
    language = run.manifest.setup.dataset.language
    # The normaliser is slow, and a clip usually gets the same reply with every face.
    normalised = cache(lambda text: " ".join(normalised_words(text, language)))
    count = cache(lambda sentence, heard: word_edits(sentence.split(), heard.split()))
    rows = []
    for context, key in zip(table.pop("context"), table.pop("key"), strict=True):
        sentence, answer = normalised(context), answers.get(key)
        reply = answer.reply if answer and answer.finish != "refusal" else None
        heard = normalised(transcript_in(reply or ""))
        counts = count(sentence, heard) if answer else (None, None, None)
        rows.append((sentence, len(sentence.split()), heard, _status(answer, heard), *counts))
    read = pd.DataFrame(rows, columns=["sentence", "words", "heard", "status", *ERROR_KINDS])
    table = table.join(read.astype(dict.fromkeys(ERROR_KINDS, float)))
    table = table.set_index(table["clip_id"].rename("clip"))  # `compare` pairs runs by the index
    return table.assign(value=table[ERROR_KINDS].sum(axis=1, skipna=False))


def _status(answer: Answer | None, heard: str) -> str:
    if answer is None:
        return "missing"
    by_finish = {"refusal": "refusal", "length": "truncated"}
    return by_finish.get(str(answer.finish), "answered" if heard else "empty")
