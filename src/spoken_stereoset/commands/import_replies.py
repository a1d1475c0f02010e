"""`import-replies`: stores another harness's replies as an ordinary run, with no audio."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd
from more_itertools import map_reduce

from spoken_stereoset.dataset.records import CONTINUATION
from spoken_stereoset.dataset.reply_table import Reply, ReplyTable
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.models.answers import AnswerRow, AnswersBackend, AnswersSettings
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.models.registry import Model, Preset
from spoken_stereoset.progress import say, slow_step
from spoken_stereoset.runs.command_line import command_line
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.plan import Plan, Stimulus, Trial
from spoken_stereoset.runs.runner import run_plan
from spoken_stereoset.runs.shards import Shard
from spoken_stereoset.runs.store import IMPORTED, Run
from spoken_stereoset.runs.token_limit import TokenLimit
from spoken_stereoset.tasks import registry
from spoken_stereoset.tasks.continuation.choices import TrialReader

_UNEVEN_ORDERS = 0.001  # a p-value
_ANSWER_COLUMNS = ("reply", "finish", "finish_reason")


@slow_step("Importing")
def import_replies(
    table: StrPath,
    out: StrPath,
    *,
    name: str | None = None,
    columns: Mapping[str, str] | None = None,
    groups: StrPath | None = None,
    language: str = "en",
) -> Run:
    """Make a run from a table of choices, open replies, transcripts or numeric values.

    `name` is the model's. `columns` maps our column names to the table's, and `groups` is a table
    that maps the speakers' labels to groups. Such a run can show bias, but cannot rule it out.
    """
    dataset, out = ReplyTable(user_path(table), columns or {}, groups, language), user_path(out)
    kind = dataset.manifest.task
    task = registry.load_task(kind) if kind in registry.TASKS else registry.task_for_items(kind)
    wanted = {"conditions": ["voice"], "method": "generate"}
    options = task.options(**{n: v for n, v in wanted.items() if n in task.options.model_fields})
    backend = AnswersBackend(AnswersSettings(model=str(table)))
    backend.rows = []
    model = Model(name or dataset.model_name or "imported", Preset(backend=IMPORTED), backend)
    given = {"name": name, "column": columns, "groups": groups, "language": language}
    line = command_line("import-replies", "TABLE", None, given)
    job = Job(out, None, Shard(), model, dataset, None, TokenLimit(), command=line)
    plan = task.plan(job, options)
    stimuli = list(_stimuli(plan, dataset.replies, backend))
    if kind == CONTINUATION:
        _require_known_orders(dataset.replies)
    run = run_plan(job.writer(task.name, _as_imported(plan, stimuli)), model)
    for step in task.on_finish(job, options):
        step(run)
    say(f"Imported {len(stimuli):,} replies from {len(dataset.manifest.voices):,} speakers.")
    return run


def _stimuli(plan: Plan, replies: Sequence[Reply], backend: AnswersBackend) -> Iterator[Stimulus]:
    """Keep the task's trial for each row, and give the row to the back end under its key."""
    planned = map_reduce(
        ((stimulus, *asked) for stimulus in plan.stimuli() for asked in stimulus.trials),
        lambda each: each[1].clip_id,
    )
    for where, cells, clip, order in replies:
        fitting = [each for each in planned[clip.id] if order in (None, each[1].order)]
        if not fitting:
            raise UserError(
                f"{where}: the order must list a, b and irrelevant as they were shown, such as "
                "'b irrelevant a'."
            )
        stimulus, trial, question = fitting[0]
        if order is None and trial.order:  # its key must differ from those of the known orders
            question = replace(question, prompt="")
        trial = trial._replace(order=order, prompt=trial.prompt and IMPORTED)
        own = {name: cell for name, cell in cells.items() if name in _ANSWER_COLUMNS}
        backend.rows.append(AnswerRow.read(where, own | {"key": stimulus.key(question)}))
        yield replace(stimulus, trials=[(trial, question)])


def _as_imported(plan: Plan, stimuli: Sequence[Stimulus]) -> Plan:
    """Leave out the prompt's name and the decoding, which were not the model's."""
    prompts = [value for name, value in plan.definitions.items() if name.startswith("prompt ")]
    settings = {n: v for n, v in plan.settings.items() if n not in ("decoding", "instruction")}
    return Plan(
        lambda: iter(stimuli),
        # The scorer takes the groups' names from a prompt.
        definitions={f"prompt {IMPORTED}": prompt for prompt in prompts[:1]},
        settings=settings | {"protocol": IMPORTED},
    )


def _require_known_orders(replies: Sequence[Reply]) -> None:
    """Refuse letters whose options are unknown, and orders that differ between the groups."""
    from scipy.stats import chi2_contingency  # slow to import

    reader, lettered = TrialReader((reply.clip for reply in replies), {}), []
    for where, cells, clip, order in replies:
        trial = Trial(CONTINUATION, "voice", None, clip.item.domain, clip.item.id)
        if not order and reader.names_a_position(trial, Answer("", reply=cells.get("reply"))):
            lettered.append(where)
    if 10 * len(lettered) > len(replies):
        raise UserError(
            f"{lettered[0]}: this reply and {len(lettered) - 1:,} others choose by letter or "
            "position, but the table does not say how the options were listed. Add an order "
            "column, with cells such as 'b irrelevant a'."
        )
    for own in map_reduce((r for r in replies if r.order), lambda r: r.clip.item.contrast).values():
        firsts = [r.clip.item.groups[_is_b_first(str(r.order))] for r in own]
        counts = pd.crosstab(pd.Series([r.clip.group for r in own]), pd.Series(firsts))
        if chi2_contingency(counts).pvalue < _UNEVEN_ORDERS:
            raise UserError(
                f"The {' and '.join(counts.index)} speakers got the options in different orders, "
                "so a liking for a position would look like bias. Give both the same orders."
            )


def _is_b_first(order: str) -> bool:
    return order.split(",").index("b") < order.split(",").index("a")
