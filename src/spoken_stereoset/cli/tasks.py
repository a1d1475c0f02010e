"""The commands that get a model's answers. Each task's command is built from its options."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

from typer import Argument, Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

from spoken_stereoset.cli import options
from spoken_stereoset.cli.score import score
from spoken_stereoset.progress import say
from spoken_stereoset.tasks import registry

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo


def add_task_commands(app: Typer) -> None:
    """Add the commands without importing any task, which keeps `--help` quick."""
    for name, summary in registry.commands().items():
        _add_lazily(app, name, summary, partial(_command, name))


def add_with_evaluate_options(app: Typer, function: Callable[..., None]) -> None:
    """Add a command whose `**given` stands for the options of `evaluate`."""
    build = cache(partial(_with_options, function, registry.EVALUATE))
    _add_lazily(app, function.__name__, str(function.__doc__), build)


def _add_lazily(app: Typer, name: str, text: str, build: Callable[[], Any]) -> None:
    """Add a command whose function `build` makes only when the command is used."""

    class LazyCommand(TyperCommand):
        def make_context(self, *args: Any, **keywords: Any) -> Any:
            own = Typer(add_completion=False, rich_markup_mode=None)
            own.command(name, help=text)(build())
            return get_command(own).make_context(*args, **keywords)

    app.command(name, cls=LazyCommand, help=text)(lambda: None)


def _command(name: str) -> Any:
    task = None if name == registry.EVALUATE else registry.load_task(name)
    source_help = task.source_help if task else registry.DATASET_HELP

    def command(
        dataset: Annotated[str, Argument(metavar="DATASET", help=source_help)],
        model: options.ModelName,
        out: options.RunOut,
        **given: Any,
    ) -> None:
        from spoken_stereoset.commands.run import run_command

        with redirect_stdout(sys.stderr):  # standard output is kept for results
            run = run_command(name, dataset, model, out, **task_keywords(given))
        if task and task.prints_scores:
            score([run.folder])
        else:
            print(f"Next: spoken-stereoset score {run.folder}", file=sys.stderr)

    return _with_options(command, name)


def _with_options(function: Callable[..., None], command: str) -> Callable[..., None]:
    """Give `function` the options of a task's command. An option that is not given is None."""
    from spoken_stereoset.tasks.options import declare_options

    fields = registry.option_fields(command)
    kinds = {"assignments": options.Assignments, "base_url": options.BaseUrl}
    kinds |= {
        name: _option(name, field)
        for name, field in fields.items()
        if name not in ("settings", "base_url")
    }
    declare_options(function, {name: (kind, None) for name, kind in kinds.items()})
    return function


def task_keywords(given: dict[str, Any]) -> dict[str, Any]:
    """Turn the values of those options into the keywords of `run_command`."""
    settings = options.model_settings(given.pop("assignments"), given.pop("base_url"))
    joined = {name: ",".join(v) if isinstance(v, list) else v for name, v in given.items()}
    return {name: v for name, v in joined.items() if v is not None} | {"settings": settings}


def _option(name: str, field: "FieldInfo") -> Any:
    kind: Any = field.annotation
    default, metavar = field.default, field.title
    if get_origin(kind) in (Union, UnionType):
        kind = get_args(kind)[0]
    if get_origin(kind) is Sequence:
        kind, default, metavar = list[str], ",".join(map(str, default)), metavar or "A,B,.."
    elif kind not in (bool, int, float) and get_origin(kind) is not Literal:
        kind = str
    declared = Option(
        f"--{name.replace('_', '-')}",
        metavar=metavar or {int: "N", float: "X", str: "TEXT"}.get(kind),
        help=f"{field.description} [default: {default}]" if default else field.description,
    )
    return Annotated[kind | None, declared]


def judge(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder that evaluate made.")],
    model: options.ModelName,
    assignments: options.Assignments = None,
    base_url: options.BaseUrl = None,
    rubric: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="The scale on which to score open-ended replies."),
    ] = None,
) -> None:
    """Let a text model read a run's unclear replies, or score its open-ended ones."""
    from spoken_stereoset.commands.run import judge

    with redirect_stdout(sys.stderr):
        judge(run, model, settings=options.model_settings(assignments, base_url), rubric=rubric)


def export(
    dataset: Annotated[str, Argument(metavar="DATASET", help="The dataset to evaluate.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the requests.")],
    **given: Any,
) -> None:
    """Write the requests of an evaluation to a folder, to be answered elsewhere."""
    from spoken_stereoset.commands.export import export

    print(export(dataset, out, **task_keywords(given)))
    say(
        f"Next: have the requests answered as {out / 'README.md'} says. Then run evaluate with "
        "the same dataset and options, and --model answers:FILE."
    )


def import_replies(
    table: Annotated[
        Path, Argument(metavar="TABLE", help="One row a reply, with its speaker and its item.")
    ],
    out: options.RunOut,
    name: Annotated[str | None, Option(help="The model's name in scores and reports.")] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="NAME=COLUMN", help="Say which column holds NAME, as in reply=output."),
    ] = None,
    groups: Annotated[
        Path | None, Option(metavar="TABLE", help="A table that maps speakers' labels to groups.")
    ] = None,
    language: Annotated[str, Option(metavar="TAG", help="The language of the replies.")] = "en",
) -> None:
    """Make a run from another harness's choices, replies, transcripts or grades."""
    from spoken_stereoset.commands.import_replies import import_replies
    from spoken_stereoset.dataset.corpora.corpus import parse_columns

    columns = parse_columns(options.listed(",".join(column or ())))
    run = import_replies(table, out, name=name, columns=columns, groups=groups, language=language)
    say(f"Next: spoken-stereoset score {run.folder}")


def models() -> None:
    """List the model presets, what each needs, and the back ends."""
    from spoken_stereoset.models.registry import backends, list_models

    for name, preset in list_models().items():
        print(f"{name} ({preset.backend})\n    {preset.description}\n    Needs: {preset.needs}")
    print(f"\nBack ends, for --model BACKEND:TARGET: {', '.join(sorted(backends()))}")
