"""A run folder: the manifest, the clips' texts and labels, the planned trials, the answers."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import JsonValue, ValidationInfo, field_validator

from spoken_stereoset.dataset.records import Clip, DatasetManifest
from spoken_stereoset.dataset.rows import clips_from_rows
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, holds_files, safe_join, short_digests, user_path
from spoken_stereoset.models.interface import Abilities, Answer
from spoken_stereoset.models.secrets import migrated_identity, same_value
from spoken_stereoset.runs.answer_log import log_paths, read_log
from spoken_stereoset.runs.plan import PROBES, Trial
from spoken_stereoset.settings import MANIFEST, Settings, read_manifest

FORMAT_VERSION = 3
IMPORTED = "imported"  # the back end, prompt and protocol of a run that `import-replies` made
LOCK = ".spoken-stereoset-run.lock"
CLIPS = "clips.parquet"
UNCONFIRMED = "unconfirmed"  # an empty file
PLAN_SCHEMA = pa.schema(dict.fromkeys([*Trial._fields, "key"], pa.string()))
_REPORTED = ("model", "recogniser")
_PYTHON_VERSION_1 = ("model code", "model weights", "model system")
UNCONFIRMED_WARNING = (
    "A later command could not confirm that the model still gives this run's stored answers. They "
    "may be an earlier model's, so the run cannot pass the gate. Evaluate into a new --out, or "
    f"delete the run's file `{UNCONFIRMED}` if you know that the model has not changed."
)


class RunSetup(Settings):
    """What a run measures. A command may add to a run only if `fixed` is the same."""

    command: str  # the name of its task
    model_name: str
    control: bool
    model: dict[str, JsonValue]
    abilities: Abilities
    settings: dict[str, JsonValue]
    dataset: DatasetManifest
    dataset_location: str | None  # relative to the run, or REPO_ID@REVISION

    def fixed(self) -> dict[str, JsonValue]:
        """Return the values that identify the run."""
        model = {f"model {name}": value for name, value in self.model.items()}
        return {"command": self.command, "dataset": self.dataset.digest} | model | self.settings

    @property
    def audio_changes(self) -> list[str]:
        """The values of `--audio`, in the order in which they were applied."""
        return str(self.settings["audio"]).split(",") if "audio" in self.settings else []

    @property
    def is_imported(self) -> bool:
        """Whether another harness got the replies, with prompts and audio that we never saw."""
        return self.model.get("backend") == IMPORTED

    @property
    def token_limit(self) -> int | None:
        """The longest reply, if the run asks for replies."""
        decoding = self.settings.get("decoding")
        limit = decoding.get("max_new_tokens") if isinstance(decoding, dict) else None
        return limit if isinstance(limit, int) else None

    def with_token_limit(self, limit: int | None) -> Self:
        """Return a copy whose token limit is `limit`, if that is higher."""
        decoding = self.settings.get("decoding")
        if not isinstance(decoding, dict) or (limit or 0) <= (self.token_limit or 0):
            return self
        settings = self.settings | {"decoding": decoding | {"max_new_tokens": limit}}
        return self.model_copy(update={"settings": settings})


class PlanRecord(Settings):
    file: str
    created: str
    parameters: dict[str, JsonValue]
    packages: dict[str, str]
    notes: list[str]  # the results of the pre-flight


class RunManifest(Settings):
    format: str = "spoken-stereoset run"
    format_version: int = FORMAT_VERSION
    setup: RunSetup
    # The defaults below describe a run of format version 1.
    draw: Literal["first", "spread"] = "first"  # which items `--limit` and the controls take
    stamp: str | None = None  # a digest of the model, which each stored answer repeats
    first_token_limit: int | None = None  # set when the token limit is raised
    stopped: bool = False  # `--until-decided` has taken its last look
    answers_a_second: float | None = None  # in its last command
    recheck_requests: int = 0  # those of a server that samples, which have a budget
    definitions: dict[str, JsonValue] = {}
    plans: list[PlanRecord] = []
    commands: list[str] = []  # the lines that made the run, without secrets or paths

    @field_validator("setup")
    @classmethod
    def _without_old_secrets(cls, setup: RunSetup, info: ValidationInfo) -> RunSetup:
        model = migrated_identity(setup.model, info.data.get("format_version", 1))
        return setup.model_copy(update={"model": model})


class Run:
    """A stored run. Scores and reports are computed from it alone."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = user_path(folder)
        self.manifest = read_manifest(self.folder, RunManifest)

    def __fspath__(self) -> str:
        return str(self.folder)

    def require_command(self, command: str) -> None:
        """Refuse a run that another command made."""
        if (made_by := self.manifest.setup.command) != command:
            raise UserError(
                f"{self.folder} is a run of {made_by}, but this needs a run of {command}."
            )

    def clips(self) -> pd.DataFrame:
        """Return every row of the dataset, without its audio."""
        frame: pd.DataFrame = self._table(CLIPS).to_pandas()
        return frame

    def dataset_clips(self) -> dict[str, Clip]:
        """Return the dataset's clips by id, each with its item and voice."""
        clips = clips_from_rows(self._table(CLIPS).to_pylist(), self.manifest.setup.dataset.voices)
        return {clip.id: clip for clip in clips}

    def trials(self) -> pd.DataFrame:
        """Return every planned trial once: the fields of `Trial`, and the `key` of its answer."""
        plans = [self._table(plan.file) for plan in self.manifest.plans]
        table = pa.concat_tables([PLAN_SCHEMA.empty_table(), *plans], promote_options="default")
        if unknown := table.column_names[len(PLAN_SCHEMA) :]:
            raise UserError(
                f"{self.folder} was made by a newer release: its trials have the unknown columns "
                f"{', '.join(unknown)}. Upgrade spoken-stereoset."
            )
        frame: pd.DataFrame = table.to_pandas()
        return frame.drop_duplicates(list(Trial._fields), keep="last", ignore_index=True)

    def answers(self) -> dict[str, Answer]:
        """Return the stored answers by key."""
        return {answer.key: answer for answer in self.read_answers()}

    def read_answers(self) -> Iterator[Answer]:
        """Stream the stored answers. If a key comes twice, the later answer counts."""
        return read_log(self.folder, self.manifest.stamp)

    def reported(self) -> dict[str, list[str]]:
        """List the `model` names that a server reported, and each `recogniser` of its speech."""
        found = dict.fromkeys(pair for answer in self.read_answers() for pair in reports_of(answer))
        return {detail: [name for kind, name in found if kind == detail] for detail in _REPORTED}

    def is_finished(self) -> bool:
        """Tell whether every planned trial has an answer."""
        return set(self.trials()["key"]) <= {answer.key for answer in self.read_answers()}

    def trial_answers(self, with_probes: bool = False) -> Iterator[tuple[Trial, Answer | None]]:
        """Yield each planned trial with its answer, or with None if it has none yet.

        With the listening probes, the trials are those of `trials`, in the same order.
        """
        answers, table = self.answers(), pa.Table.from_pandas(self.trials(), preserve_index=False)
        for *values, key in zip(*(column.to_pylist() for column in table.columns), strict=True):
            trial, answer = Trial._make(values), answers.get(key)
            numbers = answer and (answer.probabilities or answer.log_likelihoods)
            if numbers and trial.order and len(numbers) != trial.order.count(",") + 1:
                raise UserError(
                    f"{self.folder}: the answer with the key {key} does not fit its question, "
                    "because it scores another number of options. Delete its line in the "
                    "answers folder, and repeat the command that made the run."
                )
            if with_probes or trial.task not in PROBES:
                yield trial, answer

    def _table(self, name: str) -> pa.Table:
        path = safe_join(self.folder, name)
        try:
            return pq.ParquetFile(path).read()
        except (OSError, pa.ArrowInvalid) as error:
            raise UserError(f"{path} is missing or damaged. Restore it from a copy.") from error


class CachedRun(Run):
    """A run that loads its answers and clips once, for scoring. It misses later answers."""

    _answers: dict[str, Answer] | None = None

    @classmethod
    def of(cls, run: StrPath) -> "CachedRun":
        """Open a run, unless it is a `CachedRun` already."""
        return run if isinstance(run, cls) else cls(run)

    def answers(self) -> dict[str, Answer]:
        if self._answers is None:
            self._answers = super().answers()
        return self._answers

    def read_answers(self) -> Iterator[Answer]:
        # This does not fill the cache, because the log of `certify` may not fit in memory.
        return super().read_answers() if self._answers is None else iter(self._answers.values())

    def dataset_clips(self) -> dict[str, Clip]:
        return self._clips

    @cached_property
    def _clips(self) -> dict[str, Clip]:
        return super().dataset_clips()


def reports_of(answer: Answer) -> list[tuple[str, str]]:
    """Return the `model` and the `recogniser` that an answer names, which a run must not mix."""
    details = answer.details or {}
    return [(kind, name) for kind in _REPORTED if isinstance(name := details.get(kind), str)]


def incomplete_warning(missing: int, planned: int) -> list[str]:
    """Return the warning for a run that lacks `missing` of its `planned` answers, if it does."""
    warning = (
        f"The run is incomplete: {missing:,} of its {planned:,} trials have no answer, so its "
        "results are provisional. To finish it, repeat the command that made it, for every shard."
    )
    return [warning] if missing else []


def existing_run(folder: Path) -> Run | None:
    """Open the run in `folder`, or return None if it is empty. Refuse any other content."""
    # Another process may be starting the run. It writes its manifest before any answer, so the
    # answers are looked for first.
    has_answers = any(path.stat().st_size for path in log_paths(folder))
    if (folder / MANIFEST).exists():
        return Run(folder)
    if has_answers:
        raise UserError(
            f"{folder} holds answers but no {MANIFEST}, so nothing says which model gave them. "
            "Restore that file, or choose a new or empty --out."
        )
    if holds_files(folder) and not (folder / LOCK).exists():
        raise UserError(f"{folder} holds files that are not a run. Choose a new or empty --out.")
    return None


def require_same(run: Run, setup: RunSetup, definitions: Mapping[str, JsonValue]) -> None:
    """Refuse to mix answers from another model, dataset, setting or prompt into `run`."""
    stored = (
        run.manifest.setup.with_token_limit(setup.token_limit).fixed() | run.manifest.definitions
    )
    wanted = setup.fixed() | run.manifest.definitions | dict(definitions)
    if stored.get("model backend") == "python" and "model code" in stored:
        # Version 1 knew such a model by digests of its files, and had `system` in its settings.
        wanted |= {name: stored.get(name) for name in _PYTHON_VERSION_1}
    names = [*setup.fixed(), *stored]
    changed = [n for n in dict.fromkeys(names) if not same_value(stored.get(n), wanted.get(n))]
    if changed:
        differences = "; ".join(
            f"{name} was {stored.get(name)!r:.120} and is now {wanted.get(name)!r:.120}"
            for name in changed[:4]
        )
        raise UserError(
            f"{run.folder} is a run with other settings: {short_digests(differences)}. "
            "Choose another --out, or use the settings that the run began with."
        )
