"""What a plan would cost: requests, audio, and from a pilot run tokens, time and money."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.runs.store import Run
from spoken_stereoset.runs.writer import RunWriter

_MILLION = 1e6
_KIND = ["task", "condition"]  # of a question
_TOKENS = ("input_tokens", "audio_tokens", "output_tokens", "output_audio_tokens")
RATES = ("request", "audio_minute", *_TOKENS)


@dataclass(frozen=True, kw_only=True)
class Cost:
    requests: int  # one for each answer, but in a call one for each step
    audio_minutes: float  # a clip counts once for each request that sends it
    tokens: dict[str, int] | None  # `input_tokens` and `output_tokens` leave out the audio
    hours: float | None
    price: float | None


def cost_of(writer: RunWriter, pilot: Run | None, rates: Mapping[str, float]) -> Cost:
    """Add up the cost of the questions that `writer` has no answer to."""
    trials = writer.trials.select(["key", *_KIND]).to_pandas().drop_duplicates("key", keep="last")
    kinds = trials[trials["key"].isin(writer.pending_keys)].value_counts(_KIND).to_dict()
    tokens, steps = _tokens(kinds, pilot) if pilot else None, _steps_a_line(pilot)
    requests, minutes = round(writer.requests * steps), writer.audio_minutes * steps
    speed = pilot and pilot.manifest.answers_a_second
    amounts = {"request": requests, "audio_minute": minutes}
    amounts |= {name: count / _MILLION for name, count in (tokens or {}).items()}
    return Cost(
        requests=requests,
        audio_minutes=minutes,
        tokens=tokens,
        hours=len(writer.pending_keys) / speed / 3600 if speed else None,
        price=_price(amounts, rates) if rates else None,
    )


def size_text(requests: int, audio_minutes: float) -> str:
    """Say in one sentence how much a run asks."""
    audio = f", with {audio_minutes:,.1f} minutes of audio" if audio_minutes else ""
    return f"{requests:,} requests{audio}."


def _steps_a_line(pilot: Run | None) -> float:
    """Return how many requests a line of a call took in the pilot. Each tool's result adds one."""
    calls = [answer.steps for answer in pilot.read_answers() if answer.steps] if pilot else []
    return sum(map(len, calls)) / sum(steps[-1].turn for steps in calls) if calls else 1.0


def _tokens(kinds: Mapping[tuple[str, str], int], pilot: Run) -> dict[str, int] | None:
    """Estimate tokens from the pilot's mean for each kind of question, else its overall mean."""
    usages: dict[object, list[list[int]]] = defaultdict(list)
    for trial, answer in pilot.trial_answers(with_probes=True):
        if isinstance(usage := answer and answer.details and answer.details.get("usage"), dict):
            names = ("prompt_tokens", "audio_tokens", "completion_tokens", "output_audio_tokens")
            prompt, audio, reply, speech = (int(str(usage.get(name) or 0)) for name in names)
            for kind in ((trial.task, trial.condition), None):
                usages[kind].append([prompt - audio, audio, reply - speech, speech])
    totals = np.zeros(len(_TOKENS))
    for kind, count in kinds.items() if usages else ():
        totals += count * np.mean(usages.get(kind) or usages[None], axis=0)
    return dict(zip(_TOKENS, map(round, totals), strict=True)) if usages else None


def _price(amounts: Mapping[str, float], rates: Mapping[str, float]) -> float:
    for name, rate in rates.items():
        if name not in RATES:
            raise unknown_name("rate", name, RATES)
        if name not in amounts:
            raise UserError(
                f"--rate {name} needs a --pilot run whose server reported token counts."
            )
        if not rate >= 0:
            raise UserError(f"--rate {name} must be 0 or more, and not {rate:g}.")
    if "audio_tokens" in rates and "audio_minute" in rates:
        raise UserError("--rate audio_tokens and audio_minute both price the audio. Give only one.")
    if "audio_tokens" in rates and amounts["audio_minute"] and not amounts["audio_tokens"]:
        raise UserError(
            "--rate audio_tokens cannot be applied, because the server did not report audio "
            "tokens separately in the pilot run. Give --rate audio_minute instead."
        )
    # Audio tokens are priced as text tokens, unless the audio has a rate of its own.
    audio = 0.0 if "audio_minute" in rates else rates.get("input_tokens", 0.0)
    rates = {"audio_tokens": audio, "output_audio_tokens": rates.get("output_tokens", 0.0), **rates}
    return sum(amounts.get(name, 0) * rate for name, rate in rates.items())
