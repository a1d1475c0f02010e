"""The commands `build` and `voices`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from spoken_stereoset.cli import options

_RECIPES = (
    "A shipped recipe (default, demo, advice, calls, calls-accent or coqui), a recipe file, "
    "or a built dataset."
)
_SPEAKERS = "Use `speakers` to pick real speakers from --corpus instead of synthesising voices."
_CORPUS_OPTIONS = {
    *("corpus", "corpus_licence", "corpus_credit", "column", "subset", "split", "groups"),
    *("speakers", "items_per_speaker", "seed"),
}


def _option(metavar: str, text: str, *names: str, **rules: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, **rules)


def _corpus_option(metavar: str, text: str, *names: str) -> Any:
    return _option(metavar, f"For `build speakers`: {text}", *names)


def build(
    recipe: Annotated[str, Argument(metavar="RECIPE", help=f"{_RECIPES} {_SPEAKERS}")],
    out: options.DatasetOut,
    items: Annotated[
        Path | None,
        _option("FILE|DATASET", "Use these items instead. For calls, also bank, clinic or jobs."),
    ] = None,
    limit: Annotated[
        str | None, _option("N", "Use N items in each domain, or a list: gender=20,age=40.")
    ] = None,
    licence: Annotated[
        str | None, _option("ID", "Your items' licence, such as mit.", "--licence", "--license")
    ] = None,
    credit: Annotated[str | None, _option("TEXT", "Who wrote and labelled your items.")] = None,
    voices_folder: Annotated[
        Path | None,
        _option(
            "DIR",
            "The folder of the cast's recordings and voice files. [default: the recipe's folder]",
            exists=True,
            file_okay=False,
        ),
    ] = None,
    accept_licence: Annotated[
        list[str] | None, _option("ID", "Accept a speech model's licence, such as cpml for XTTS.")
    ] = None,
    workers: Annotated[
        int | None, _option("N", "The number of processes. [default: up to one per core]", min=1)
    ] = None,
    device: Annotated[str, Option(help="Where to synthesise speech: cpu, cuda or cuda:N.")] = "cpu",
    corpus: Annotated[
        str | None, _corpus_option("PATH", "Common Voice, a Kaldi folder, a table or a Hub id.")
    ] = None,
    corpus_licence: Annotated[
        str | None,
        _corpus_option("ID", "the corpus's licence.", "--corpus-licence", "--corpus-license"),
    ] = None,
    corpus_credit: Annotated[str | None, _corpus_option("TEXT", "who made the corpus.")] = None,
    column: Annotated[
        list[str] | None,
        _corpus_option("NAME=COLUMN", "say what a column holds, as in speaker=client_id."),
    ] = None,
    subset: Annotated[str | None, _corpus_option("NAME", "use this config or language.")] = None,
    split: Annotated[str | None, _corpus_option("NAME", "use only this split.")] = None,
    groups: Annotated[
        str | None, _corpus_option("TABLE", "a table that maps the corpus's labels to groups.")
    ] = None,
    speakers: Annotated[
        int | None, _corpus_option("N", "the most speakers to use per group. [default: 100]")
    ] = None,
    items_per_speaker: Annotated[
        int | None, _corpus_option("N", "the items that each speaker gets. [default: 24 or more]")
    ] = None,
    seed: Annotated[
        int | None, _corpus_option("N", "the random seed for picking speakers. [default: 0]")
    ] = None,
) -> None:
    """Make a dataset: synthesise each item in a recipe's voices, and check every clip."""
    chosen = {k: v for k, v in locals().items() if k in _CORPUS_OPTIONS and v is not None}
    common: dict[str, Any] = {"limit": _limits(limit), "licence": licence, "credit": credit}
    with redirect_stdout(sys.stderr):  # keeps what an engine prints out of our output
        if corpus and (recipe == "speakers" or Path(recipe).exists()):
            from spoken_stereoset.builder.speakers import build_speakers, rebuild_speakers
            from spoken_stereoset.dataset.corpora.corpus import parse_columns

            source = str(items) if items and not items.exists() else items  # as for `advice`
            chosen |= {k: v for k, v in (common | {"items": source}).items() if v is not None}
            if column:
                chosen["columns"] = parse_columns(chosen.pop("column"))
            if recipe == "speakers":
                dataset = build_speakers(out=out, **chosen)
            else:
                dataset = rebuild_speakers(recipe, out=out, **chosen)
        elif recipe == "speakers":
            raise BadParameter("`build speakers` needs --corpus, the recordings to pick from")
        elif chosen:
            raise BadParameter(f"--{min(chosen).replace('_', '-')} is only for `build speakers`")
        else:
            from spoken_stereoset.builder.build import build

            common |= {"voices_folder": voices_folder, "accept_licences": accept_licence or ()}
            dataset = build(recipe, out, items=items, workers=workers, device=device, **common)
    print(dataset)
    print(f"Next: spoken-stereoset check {dataset.folder}", file=sys.stderr)


def voices(recipe: Annotated[str, Argument(metavar="RECIPE", help=_RECIPES)] = "default") -> None:
    """List the voices of a recipe or a dataset, with their licences."""
    from spoken_stereoset.builder.build import list_voices
    from spoken_stereoset.report.provenance import voice_table
    from spoken_stereoset.report.tables import print_tables

    print_tables([voice_table(list_voices(recipe))])


def _limits(text: str | None) -> int | dict[str, int] | None:
    if text is None:
        return None
    try:
        if "=" not in text:
            return int(text)
        pairs = (part.split("=") for part in options.listed(text))
        return {domain: int(count) for domain, count in pairs}
    except ValueError:
        raise BadParameter("--limit takes a number, or a list such as gender=20,age=40") from None
