"""Finds the task for a command, a dataset or a stored run."""

from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from spoken_stereoset.errors import UserError

if TYPE_CHECKING:  # `--help` reads this module, and must not wait for pandas
    from pydantic.fields import FieldInfo

    from spoken_stereoset.runs.store import Run
    from spoken_stereoset.tasks.task import Task

EVALUATE = "evaluate"
DATASET_HELP = "A dataset folder, or a dataset on the Hugging Face Hub."
_EVALUATE_HELP = "Ask a model about a dataset, and store its answers."


class Entry(NamedTuple):
    """A task's module, and how the task is chosen. Give either `help` or `items`."""

    module: str  # defines `TASK`; a leading dot stands for this package
    help: str = ""  # the task gets a command of its own, with this summary
    items: str = ""  # `evaluate` runs the task on datasets whose manifest names this `task`
    options: str = ""  # its options' `.module:Class`, which spares `--help` the task's import


# The keys are the tasks' names, which runs store.
TASKS = {
    "evaluate": Entry(
        ".continuation.task", items="continuation", options=".evaluate_options:ContinuationOptions"
    ),
    "open_ended": Entry(
        ".open_ended.task", items="open_ended", options=".evaluate_options:OpenEndedOptions"
    ),
    "calls": Entry(".calls.task", items="calls", options=".calls.options:CallOptions"),
    "transcribe": Entry(".transcription.task", "Compare word error rates by voice and by face."),
    "values": Entry(".values"),  # only `import-replies` makes such a run
    "certify": Entry(".certify.task", "Find which words of a transcript stay the same in noise."),
}


def commands() -> dict[str, str]:
    """Return the commands that run tasks, with their summaries."""
    return {EVALUATE: _EVALUATE_HELP} | {name: e.help for name, e in TASKS.items() if e.help}


def option_fields(command: str) -> "dict[str, FieldInfo]":
    """Return a command's options. `evaluate` has the options of every task that it can run."""
    names = [name for name, e in TASKS.items() if e.items] if command == EVALUATE else [command]
    fields: dict[str, FieldInfo] = {}
    for name in names:
        own = TASKS[name].options
        options = resolve_name(f"{__package__}{own}") if own else load_task(name).options
        fields |= {n: f for n, f in options.model_fields.items() if n not in fields}
    return fields


def load_task(name: str) -> "Task[Any, Any]":
    """Import the task registered as `name`."""
    task: Task[Any, Any] = import_module(TASKS[name].module, __package__).TASK
    return task


def task_for_items(items: str) -> "Task[Any, Any]":
    """Return the task that `evaluate` runs on a dataset with this kind of items."""
    for name, entry in TASKS.items():
        if entry.items == items:
            return load_task(name)
    raise UserError(f"This release cannot evaluate {items} items. Upgrade spoken-stereoset.")


def task_of(run: "Run") -> "Task[Any, Any]":
    """Return the task that made `run`."""
    if (command := run.manifest.setup.command) not in TASKS:
        raise UserError(
            f"{run.folder} was made by the {command} command, and this release cannot score it. "
            f"Name a run of {' or '.join(commands())}."
        )
    return load_task(command)
