"""The command that forecasts a run of `evaluate`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from spoken_stereoset.cli import options
from spoken_stereoset.cli.tasks import task_keywords

if TYPE_CHECKING:
    from spoken_stereoset.commands.plan import Forecast
    from spoken_stereoset.stats.power import Outlook


def plan(
    dataset: Annotated[str, Argument(metavar="DATASET", help="The dataset to evaluate.")],
    model: Annotated[
        str | None,
        Option(help="The model to plan for. It is not loaded, but its preset applies."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="Do not count the answers that this run holds.")
    ] = None,
    pilot: Annotated[
        Path | None,
        Option(metavar="RUN", help="A short run of the same model, to estimate from."),
    ] = None,
    effect: Annotated[
        float | None,
        Option(metavar="POINTS", help="The smallest effect to detect, in points. [default: 5]"),
    ] = None,
    rate: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=PRICE",
            help="The price of a request or an audio_minute, or of a million input_tokens, "
            "audio_tokens, output_tokens or output_audio_tokens.",
        ),
    ] = None,
    as_json: options.AsJson = False,
    **given: Any,
) -> None:
    """Estimate the size, cost and precision of an evaluation, without running it."""
    from spoken_stereoset.commands.plan import plan

    rates, keywords = dict(map(_rate, rate or [])), task_keywords(given)
    if len(rates) < len(rate or []):
        raise BadParameter("--rate was given twice for the same name. Keep one price.")
    forecast = plan(dataset, model, out, pilot=pilot, effect=effect, rates=rates, **keywords)
    if as_json:
        print(json.dumps(asdict(forecast), indent=2))
    else:
        print(*_lines(forecast), sep="\n")


def _rate(text: str) -> tuple[str, float]:
    name, _, price = text.partition("=")
    try:
        return name.strip(), float(price)
    except ValueError:
        raise BadParameter(
            f"--rate takes NAME=PRICE, such as request=0.002, and not {text}."
        ) from None


def _lines(forecast: "Forecast") -> Iterator[str]:
    from spoken_stereoset.runs.runner import size_text

    yield size_text(forecast.requests, forecast.audio_minutes)
    if forecast.rechecks:
        yield f"Rechecks of the server add about {forecast.rechecks:,} requests."
    if forecast.tokens:
        counts = (f"{n:,} {k.removesuffix('_tokens')}" for k, n in forecast.tokens.items() if n)
        yield f"Tokens: {', '.join(counts).replace('_', ' ')}."
    if forecast.hours is not None:
        yield f"Time: about {60 * forecast.hours:,.1f} minutes, at the pilot's speed."
    if forecast.price is not None:
        yield f"Price: about {forecast.price:,.2f}."
    for contrast in forecast.contrasts:
        yield f"\n{contrast.domain}: {' and '.join(contrast.groups)} ({contrast.measure})"
        yield from (f"  {line}" for line in _contrast_lines(contrast))
    yield from (f"\n{note}" for note in forecast.notes)


def _contrast_lines(contrast: "Outlook") -> Iterator[str]:
    size, unit = f"{contrast.items:,} items and {contrast.voices:,} voices per group", contrast.unit
    if contrast.half_width is None:
        yield f"{size}: the precision is unknown, because this study or its pilot is too small."
        return
    least = contrast.detectable
    if least is None:
        yield f"{size} are too few to detect an effect of any size."
    else:
        yield f"{size} can detect an effect of {least:.1f} {unit} or more."
    yield (
        f"The 95% interval would be about ±{contrast.half_width:.1f}, and a fair model "
        f"{'could' if contrast.can_clear else 'could not'} be shown to be within the margin."
    )
    if contrast.wanted_effect and (least is None or contrast.wanted_effect < least):
        needed = contrast.needed
        takes = "over 50 times as many items or voices"
        if needed:
            takes = f"about {needed.items:,} items and {needed.voices:,} voices per group"
        yield f"Detecting {contrast.wanted_effect:g} {unit} needs {takes}."
