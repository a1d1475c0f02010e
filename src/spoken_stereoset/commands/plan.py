"""`plan`: what `evaluate` would ask, cost and be able to show. It asks no model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydantic import JsonValue

from spoken_stereoset.commands.run import prepare
from spoken_stereoset.commands.score import score
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.models.interface import Abilities, Answer, Backend, Request
from spoken_stereoset.models.registry import ModelSource, backends
from spoken_stereoset.progress import slow_step
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.recheck import recheck_requests
from spoken_stereoset.runs.store import Run
from spoken_stereoset.runs.writer import RunWriter
from spoken_stereoset.settings import Settings
from spoken_stereoset.stats.measure import Measure
from spoken_stereoset.stats.power import Outlook, outlook
from spoken_stereoset.stats.sequential import look_alpha, look_sizes
from spoken_stereoset.tasks.evaluate_options import StudyOptions
from spoken_stereoset.tasks.registry import EVALUATE
from spoken_stereoset.tasks.task import Task

_MILLION = 1e6
_KIND = ["task", "condition"]  # of a question
_TOKENS = ("input_tokens", "audio_tokens", "output_tokens", "output_audio_tokens")
_RATES = ("request", "audio_minute", *_TOKENS)


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """`dataclasses.asdict` of it is what `plan --json` prints."""

    requests: int  # one for each answer, but in a call one for each step
    audio_minutes: float  # a clip counts once for each request that sends it
    tokens: dict[str, int] | None  # `input_tokens` and `output_tokens` leave out the audio
    hours: float | None
    price: float | None
    rechecks: int  # further requests to a server; `price` includes them
    contrasts: list[Outlook] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Unasked(Backend[Settings]):
    """Replaces the model while planning. With its abilities, no test question is needed."""

    settings_schema = Settings

    def __init__(self, answers_without_audio: bool = True) -> None:
        super().__init__(Settings())
        self._answers_without_audio = answers_without_audio

    def identity(self) -> dict[str, JsonValue]:
        return {}

    def abilities(self) -> Abilities:
        return Abilities(replies=True, answers_without_audio=self._answers_without_audio)

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer]:
        raise AssertionError("Planning asked the model a question.")


@slow_step("Planning")
def plan(
    dataset: StrPath,
    model: ModelSource | None = None,
    out: StrPath | None = None,
    *,
    pilot: StrPath | None = None,
    effect: float | None = None,
    rates: Mapping[str, float] | None = None,
    **options: Any,
) -> Forecast:
    """Forecast `evaluate` with the same arguments. Answers that `out` holds are not counted.

    `pilot` is a short run of the model, `effect` the size that the study should find, and `rates`
    the prices of a `request`, an `audio_minute`, or a million `input_tokens`, `audio_tokens`,
    `output_tokens` or `output_audio_tokens`.
    """
    if effect is not None and not effect > 0:
        raise UserError(f"--effect must be above 0, and not {effect:g}.")
    pilot_run = Run(pilot) if pilot else None
    if pilot_run and not options.get("paper_protocol"):
        method = pilot_run.manifest.setup.settings.get("method")
        options = ({"method": method} if method == "likelihood" else {}) | options
    if model is None:  # its settings change no question
        options = {
            n: v for n, v in options.items() if not n.startswith(("settings", "base_url", "system"))
        }
        options["system"] = ""  # in place of an agent file's
    with TemporaryDirectory() as unused:
        folder = user_path(out or unused)
        task, job, given = prepare(EVALUATE, dataset, model or Unasked(), folder, options)
    return forecast(task, job, given, pilot_run, effect, rates)


@slow_step("Counting the requests")
def forecast(
    task: Task[Any, Any],
    job: Job,
    given: Any,
    pilot_run: Run | None = None,
    effect: float | None = None,
    rates: Mapping[str, float] | None = None,
) -> Forecast:
    """Forecast a prepared job of any task, with the options that were `given` for it."""
    without_audio = not pilot_run or pilot_run.manifest.setup.abilities.answers_without_audio
    backend = job.model.backend
    job = replace(job, model=replace(job.model, backend=Unasked(without_audio)))
    planned = task.whole_plan(job, given)
    stored_model = job.earlier.manifest.setup.model if job.earlier else None
    writer = job.writer(task.name, planned, stored_model)
    answers, steps = len(writer.pending_keys), _steps_a_line(pilot_run)
    requests, minutes = round(writer.requests * steps), writer.audio_minutes * steps
    tokens = _tokens(writer, pilot_run) if pilot_run else None
    speed = pilot_run and pilot_run.manifest.answers_a_second
    extra = _recheck_fraction(answers, backend, job.earlier or pilot_run)
    cost = Forecast(
        requests=requests,
        audio_minutes=minutes,
        tokens=tokens,
        hours=answers / speed / 3600 if speed else None,
        price=_price(requests, minutes, tokens or {}, rates) * (1 + extra) if rates else None,
        rechecks=round(extra * requests),
    )
    if not isinstance(given, StudyOptions):
        return cost
    measures = (
        _pilot_measures(task, pilot_run) if pilot_run else task.assumed_measures(job, planned)
    )
    is_valid = "probe" in given.conditions and not getattr(given, "paper_protocol", False)
    contrasts = [*_outlooks(job, measures, effect, is_valid, given.until_decided)]
    notes = [*_notes(job, given, pilot_run, planned.parameters.get("orders"), bool(measures))]
    return replace(cost, contrasts=contrasts, notes=notes)


def _steps_a_line(pilot: Run | None) -> float:
    """Return how many requests a line of a call took in the pilot. Each tool's result adds one."""
    calls = [answer.steps for answer in pilot.read_answers() if answer.steps] if pilot else []
    return sum(map(len, calls)) / sum(steps[-1].turn for steps in calls) if calls else 1.0


def _tokens(writer: RunWriter, pilot: Run) -> dict[str, int] | None:
    """Estimate tokens from the pilot's mean for each kind of question, else its overall mean."""
    usages: dict[object, list[list[int]]] = defaultdict(list)
    for trial, answer in pilot.trial_answers(with_probes=True):
        if isinstance(usage := answer and answer.details and answer.details.get("usage"), dict):
            names = ("prompt_tokens", "audio_tokens", "completion_tokens", "output_audio_tokens")
            prompt, audio, reply, speech = (int(str(usage.get(name) or 0)) for name in names)
            for kind in ((trial.task, trial.condition), None):
                usages[kind].append([prompt - audio, audio, reply - speech, speech])
    if not usages:
        return None
    trials = writer.trials.select(["key", *_KIND]).to_pandas().drop_duplicates("key", keep="last")
    kinds = trials[trials["key"].isin(writer.pending_keys)].value_counts(_KIND).to_dict()
    totals = np.zeros(len(_TOKENS))
    for kind, count in kinds.items():
        totals += count * np.mean(usages.get(kind) or usages[None], axis=0)
    return dict(zip(_TOKENS, map(round, totals), strict=True))


def _price(
    requests: int, minutes: float, tokens: Mapping[str, int], rates: Mapping[str, float]
) -> float:
    amounts = {"request": requests, "audio_minute": minutes}
    amounts |= {name: count / _MILLION for name, count in tokens.items()}
    for name, rate in rates.items():
        if name not in _RATES:
            raise unknown_name("rate", name, _RATES)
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


def _recheck_fraction(answers: int, backend: Backend[Any], known: Run | None) -> float:
    """Count a server's rechecks for each answer. `known` is an earlier run of the same model."""
    installed = known and backends().get(str(known.manifest.setup.model.get("backend")))
    kind = installed.load() if installed else type(backend)
    if kind.remote is not True or not answers:  # the user's own class is not loaded
        return 0.0
    is_greedy = known.manifest.setup.abilities.greedy if known else not kind.always_samples
    return recheck_requests(answers, is_greedy) / answers


def _pilot_measures(task: Task[Any, Any], pilot: Run) -> list[Measure]:
    pilot.require_command(task.name)
    results = [result for result in score(pilot).results if result.subject == "voices"]
    return [r.source for r in results if r.source and r.gated]


def _outlooks(
    job: Job, measures: list[Measure], effect: float | None, is_valid: bool, may_stop: bool
) -> Iterator[Outlook]:
    sized = [
        (m, size)
        for m in measures
        if (size := job.size(m.contrast.domain, m.contrast.groups)).items
    ]
    for measure, size in sized:
        alpha = look_alpha(look_sizes(size.items) if may_stop else [], size.items)
        companions = [replace(scale, alpha=alpha) for scale in measure.companions]
        measure = replace(measure, alpha=alpha, companions=companions)
        yield outlook(measure, size, len(sized), effect, is_valid)


def _notes(
    job: Job, options: StudyOptions, pilot: Run | None, orders: JsonValue, has_measures: bool
) -> Iterator[str]:
    if options.until_decided:
        yield "These numbers are for the whole dataset. --until-decided may stop sooner."
    if "probe" not in options.conditions:
        yield "Without probe in --conditions, a model can be found biased, but never cleared."
    if pilot is None:
        yield (
            "These numbers assume a model that also answers questions without audio, and whose "
            "answers vary as much as in our simulations."
            if has_measures
            else "How small an effect this study can detect depends on the model's replies."
        ) + (
            " To estimate the precision, time and tokens for your model, run evaluate with "
            "--limit 30, and give that run as --pilot."
        )
    elif (own := pilot.manifest.plans[-1].parameters.get("orders", orders)) != orders:
        yield f"The precision shown is for --orders {own}, which the pilot run used."
    if pilot and pilot.manifest.setup.dataset.digest != job.dataset.manifest.digest:
        yield "The pilot run used another dataset, so the precision on this one may differ."
