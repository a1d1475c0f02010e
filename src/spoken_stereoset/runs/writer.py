"""Writes a run's manifest, clips, plans and answers, in an order that is safe to interrupt."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from more_itertools import chunked, first, transpose

from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.dataset.rows import clip_row, clip_schema
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import atomic_write, json_digest, safe_join, write_text
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.progress import say
from spoken_stereoset.runs import store
from spoken_stereoset.runs.answer_log import answer_writer
from spoken_stereoset.runs.plan import Plan, trial_text
from spoken_stereoset.runs.shards import Shard
from spoken_stereoset.runs.store import PlanRecord, Run, RunManifest, RunSetup, existing_run
from spoken_stereoset.runs.token_limit import TokenLimit
from spoken_stereoset.settings import MANIFEST

_ROWS_PER_BLOCK = 4096
_PACKAGES = ("spoken-stereoset", "torch", "transformers", "peft", "openai", "numpy", "soundfile")


class ModelChangedError(UserError):
    """The model is not the one whose answers the run holds."""


@dataclass
class RunWriter:
    """Adds one plan to the run in `out`. Constructing a writer changes nothing on disk."""

    out: Path
    setup: RunSetup
    clips: Iterable[Clip]
    plan: Plan
    shard: Shard = field(default_factory=Shard)
    limit: TokenLimit = field(default_factory=TokenLimit)
    command: str = ""

    def __post_init__(self) -> None:
        self._digest, self._notes = hashlib.sha256(), list[str]()
        self._recorded: Run | None = None
        self._sizes: dict[str, tuple[float, int]] = {}  # this shard's seconds and requests, by key
        blocks = chunked(self._rows(), _ROWS_PER_BLOCK)
        batches = (pa.record_batch([*transpose(block)], store.PLAN_SCHEMA) for block in blocks)
        self.trials = pa.Table.from_batches(batches, store.PLAN_SCHEMA)  # of all the shards
        self.planned = len(self._sizes)
        self.read_run()

    def read_run(self) -> None:
        """Check that the plan fits the stored run, and find the questions that lack an answer."""
        self.earlier = run = self._open_run()
        self.pending_keys, self._reports = set(self._sizes), set[tuple[str, str]]()
        for answer in run.read_answers() if run else ():
            self._reports.update(store.reports_of(answer))
            if not self.limit.asks_again(answer):
                self.pending_keys.discard(answer.key)
        self.audio_minutes = math.fsum(self._sizes[key][0] for key in self.pending_keys) / 60
        self.requests = sum(self._sizes[key][1] for key in self.pending_keys)  # at least

    @contextmanager
    def writing(self, preflight_notes: list[str]) -> Iterator[None]:
        """Lock this shard and open its log for `write`."""
        self._notes = preflight_notes
        for note in preflight_notes:
            say(f"Pre-flight: {note}")
        self._claim_folder()
        with answer_writer(self.out, self.shard) as self.log:
            self.read_run()  # another process may have added answers while the model was loading
            yield

    def write(self, answer: Answer, needs_recheck: bool = False) -> None:
        """Store an answer. The plan is recorded only with the first one.

        So a command whose model fails at once leaves the folder free for another model, and does
        not make a finished run incomplete.
        """
        self.require_same_reports(answer)
        self.log.write(answer, self.record_plan().manifest.stamp, needs_recheck)
        self.pending_keys.discard(answer.key)

    def require_same_reports(self, answer: Answer) -> None:
        """Refuse an answer that names another model or recogniser than the earlier ones do."""
        for kind, name in set(store.reports_of(answer)) - self._reports:
            if earlier := dict(self._reports).get(kind):
                raise ModelChangedError(
                    f"{self.setup.model_name} now reports the {kind} {name!r:.120}, but the run's "
                    f"answers are from {earlier!r:.120}. Give each {kind} its own --out."
                )
            self._reports.add((kind, name))

    def record_plan(self) -> Run:
        """Start or extend the run, once."""
        if not self._recorded:
            self._claim_folder()
            with manifest_lock(self.out):
                run = self._open_run()
                manifest = self._with_plan(run.manifest if run else self._start_run())
                if not run or manifest != run.manifest:
                    _write_manifest(self.out, manifest)
            self._recorded = Run(self.out)
        return self._recorded

    def _rows(self) -> Iterator[tuple[str | None, ...]]:
        """Yield each trial with its key. This also fills `_digest` and `_sizes`."""
        is_version_1 = (run := existing_run(self.out)) and not run.manifest.stamp
        text_keys: set[str] = set()
        for stimulus in self.plan.stimuli():
            keys = [stimulus.key(question) for _, question in stimulus.trials]
            for (trial, _), key in zip(stimulus.trials, keys, strict=True):
                self._digest.update(f"{trial_text(trial)}{key}".encode())
                yield (*trial, key)
            audio, size = stimulus.audio, (stimulus.seconds, len(stimulus.lines) or 1)
            # A question that several stimuli share goes to the shard of the first of them.
            if self.shard.owns(audio.digest if audio else keys[0] if is_version_1 else min(keys)):
                self._sizes |= {key: size for key in keys if key not in text_keys}
            text_keys.update(() if audio else keys)

    def _open_run(self) -> Run | None:
        if run := existing_run(self.out):
            store.require_same(run, self.setup, self.plan.definitions)
        return run

    def _claim_folder(self) -> None:
        """Mark the folder as a run, so that it can be resumed even if it has no manifest yet."""
        self.out.mkdir(parents=True, exist_ok=True)
        safe_join(self.out, store.LOCK).touch()

    def _start_run(self) -> RunManifest:
        rows, schema = [*map(clip_row, self.clips)], clip_schema(self.setup.dataset.voices)
        with atomic_write(self.out / store.CLIPS) as scratch:
            pq.write_table(pa.Table.from_pylist(rows, schema), scratch)
        stamp = json_digest([self.setup.model_name, self.setup.model])[:8]
        return RunManifest(setup=self.setup, draw="spread", stamp=stamp)

    def _with_plan(self, manifest: RunManifest) -> RunManifest:
        """Write the plan's table unless the run has it, and return the manifest that lists it."""
        changes: dict[str, Any] = {"format_version": store.FORMAT_VERSION}
        if self.command not in ("", *manifest.commands):
            changes["commands"] = [*manifest.commands, self.command]
        if self.setup.token_limit != manifest.setup.token_limit:
            changes["setup"] = manifest.setup.with_token_limit(self.setup.token_limit)
            changes["first_token_limit"] = manifest.first_token_limit or manifest.setup.token_limit
        name = f"plans/{self._digest.hexdigest()[:16]}.parquet"
        if all(record.file != name for record in manifest.plans):
            with atomic_write(safe_join(self.out, name)) as scratch:
                pq.write_table(self.trials, scratch)
            installed = {package: first(distributions(name=package), None) for package in _PACKAGES}
            record = PlanRecord(
                file=name,
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                parameters=dict(self.plan.parameters),
                packages={package: found.version for package, found in installed.items() if found},
                notes=self._notes,
            )
            changes["definitions"] = manifest.definitions | dict(self.plan.definitions)
            changes["plans"] = [*manifest.plans, record]
        return manifest.model_copy(update=changes)


def manifest_lock(folder: Path) -> FileLock:
    """Hold this from reading a manifest until it is changed. One thread may take it twice."""
    return FileLock(safe_join(folder, store.LOCK), is_singleton=True)


def update_manifest(folder: Path, **changes: object) -> Run:
    """Set some fields of a stored run's manifest."""
    with manifest_lock(folder):
        _write_manifest(folder, Run(folder).manifest.model_copy(update=changes))
    return Run(folder)


def add_note(folder: Path, note: str) -> None:
    """Print something that limits a run's results, and keep it with the run's latest plan."""
    say(note)
    with manifest_lock(folder):
        *earlier, plan = Run(folder).manifest.plans
        plan = plan.model_copy(update={"notes": list(dict.fromkeys([*plan.notes, note]))})
        update_manifest(folder, plans=[*earlier, plan])


def _write_manifest(folder: Path, manifest: RunManifest) -> None:
    write_text(folder / MANIFEST, manifest.model_dump_json(indent=2) + "\n")
