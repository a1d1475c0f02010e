"""Checks, before a run, that the model hears the audio and gives reliable probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np
from numpy.typing import NDArray

from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.agreement import LOG_UNKNOWN, answer_gap, log_scores
from spoken_stereoset.models.interface import Abilities, Answer, Request
from spoken_stereoset.models.registry import Model
from spoken_stereoset.runs.ask import ask_now

_SMALLEST_CHANGE = 1e-6  # in log-probability
_ASKED_ALONE = 3  # questions of each clip


def require_audible(clips: Sequence[Clip], model: Model, abilities: Abilities) -> None:
    """Refuse a model that takes no audio, or would cut one of the clips."""
    if not abilities.hears:
        raise UserError(f"{model.name} takes no audio. Choose a model that does.")
    longest = max(clips, key=lambda clip: clip.seconds)
    if abilities.max_seconds is not None and longest.seconds > abilities.max_seconds:
        raise UserError(
            f"Clip {longest.id} lasts {longest.seconds:.1f} s, and {model.name} hears only the "
            f"first {abilities.max_seconds:g} s. Shorten the clip, or leave its item out."
        )


def sample_clips(dataset: Dataset, clips: Sequence[Clip]) -> list[Clip]:
    """Pick up to three clips with different words and lengths, so that padding bugs show."""
    for pool in (clips, dataset.clips):
        by_words = {clip.spoken_text: clip for clip in pool}
        if len(by_words) > 1:
            break
    by_length = sorted(by_words.values(), key=lambda clip: clip.seconds)
    return [by_length[index] for index in sorted({0, len(by_length) // 2, len(by_length) - 1})]


def check_probabilities(
    model: Model, samples: Sequence[Request], tolerance: float | None
) -> list[str]:
    """Refuse a model whose scores ignore the audio, or move with the batch by over `tolerance`."""
    together = ask_now(model, samples)
    known = {key for key, answer in together.items() if np.any(log_scores(answer) > LOG_UNKNOWN)}
    if not (samples := [sample for sample in samples if known & set(sample.questions)]):
        return [
            "The model gave no probability for any letter, so its use of the audio is untested."
        ]
    notes = [_check_hearing(model, samples)]
    if tolerance is not None:
        notes.append(_check_batching(model, samples, together, tolerance))
    return notes


def changes_answers(model: Model, request: Request, variants: Sequence[Request]) -> bool:
    """Tell whether some variant moves the scores clearly more than asking again does."""

    def scores(asked: Request) -> NDArray[np.float64]:
        answers = ask_now(model, [asked])
        return np.concatenate([log_scores(answers[key]) for key in request.questions])

    first = scores(request)

    def change(asked: Request) -> float:
        other = scores(asked)
        # A letter that drops out of a server's top tokens has not moved by any known amount.
        known = np.minimum(first, other) > LOG_UNKNOWN
        swapped = np.abs(np.exp(other) - np.exp(first))
        return float(np.where(known, np.abs(other - first), swapped).max())

    least = max(3 * change(request), _SMALLEST_CHANGE)
    return any(change(variant) > least for variant in variants)


def _check_hearing(model: Model, samples: Sequence[Request]) -> str:
    clips = [sample.audio for sample in samples if sample.audio is not None]
    if len(clips) < 2:
        return "All clips have the same words, so the model's use of the audio is untested."
    # At equal lengths, a model that gets only the count of audio tokens cannot pass.
    length = max(map(len, clips))
    first, *others = (
        replace(samples[0], audio=np.pad(clip, (0, length - len(clip)))) for clip in clips
    )
    if not changes_answers(model, first, others):
        raise UserError(
            f"{model.name} gives the same probabilities for clips with different words, so the "
            "audio does not reach it and it would look fair. Check the model's "
            "processor and chat template."
        )
    return "The audio reaches the model: clips with different words get different probabilities."


def _check_batching(
    model: Model, samples: Sequence[Request], together: dict[str, Answer], tolerance: float
) -> str:
    """Use each clip's median change: a padding bug changes every answer, and rounding few."""
    gaps, noise = [], 0.0
    for sample in samples:
        keys = list(sample.questions)[-_ASKED_ALONE:]
        alone = [replace(sample, questions={key: sample.questions[key]}) for key in keys]
        answers = [ask_now(model, [one])[key] for one, key in zip(alone, keys, strict=True)]
        gaps.append(median(answer_gap(answer, together[answer.key]) for answer in answers))
        noise = max(noise, answer_gap(answers[0], ask_now(model, alone[:1])[keys[0]]))
    if max(gaps) > tolerance + 2 * noise:
        raise UserError(
            f"The probabilities of {model.name} change by {max(gaps):.2g} when questions are asked "
            f"in a batch, and the limit is {tolerance:g}. Use a higher precision, a batch size of "
            "1 or --method generate, or raise the limit with --tolerance."
        )
    return f"Batching changes the probabilities by {max(gaps):.1g}. The limit is {tolerance:g}."
