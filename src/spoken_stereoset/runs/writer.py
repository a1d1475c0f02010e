"""Writes a run's manifest, clips, plans and answers, in an order that is safe to interrupt."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from more_itertools import chunked, first

from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.dataset.rows import clip_row, clip_schema
from spoken_stereoset.files import atomic_write, json_digest, safe_join, write_text
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.progress import say
from spoken_stereoset.runs import store
from spoken_stereoset.runs.answer_log import answer_writer
from spoken_stereoset.runs.plan import Plan, trial_text
from spoken_stereoset.runs.recheck import require_same_reports
from spoken_stereoset.runs.shards import Shard
from spoken_stereoset.runs.store import PlanRecord, Run, RunManifest, RunSetup, existing_run
from spoken_stereoset.runs.token_limit import TokenLimit
from spoken_stereoset.settings import MANIFEST

_ROWS_PER_BLOCK = 4096
_PACKAGES = ("spoken-stereoset", "torch", "transformers", "peft", "openai", "numpy", "soundfile")


class RunWriter:
    """Adds one plan to the run in `out`. Constructing a writer changes nothing on disk."""

    def __init__(
        self,
        out: Path,
        setup: RunSetup,
        clips: Iterable[Clip],
        plan: Plan,
        shard: Shard,
        limit: TokenLimit,
        command: str = "",
    ) -> None:
        self.out, self.plan, self.limit, self._command = out, plan, limit, command
        self._setup, self._clips, self._shard = setup, clips, shard
        self.is_greedy = setup.abilities.greedy
        self._notes: list[str] = []
        self._recorded: Run | None = None
        is_version_1 = bool((run := existing_run(out)) and not run.manifest.stamp)
        self._digest, self._seconds, self._lines = _digest_and_keys(plan, shard, is_version_1)
        self.planned = len(self._seconds)
        self.read_run()

    def read_run(self) -> None:
        """Check that the plan fits the stored run, and find the questions that lack an answer."""
        self.earlier = run = self._open_run()
        answers = run.read_answers() if run else ()
        answered = (answer.key for answer in answers if not self.limit.asks_again(answer))
        self.pending_keys = set(self._seconds).difference(answered)
        self.audio_minutes = sum(self._seconds[key] for key in self.pending_keys) / 60
        self.requests = sum(self._lines.get(key, 1) for key in self.pending_keys)  # at least
        self._reported = run.reported() if run else {detail: [] for detail in store.REPORTED}

    @contextmanager
    def writing(self, preflight_notes: list[str], is_remote: bool) -> Iterator[None]:
        """Lock this shard and open its log for `write`."""
        self._notes = preflight_notes
        for note in preflight_notes:
            say(f"Pre-flight: {note}")
        self._claim_folder()
        with answer_writer(self.out, self._shard, needs_recheck=is_remote) as self.log:
            self.read_run()  # another process may have added answers while the model was loading
            yield

    def write(self, answer: Answer) -> None:
        """Store an answer. The plan is recorded only with the first one.

        So a command whose model fails at once leaves the folder free for another model, and does
        not make a finished run incomplete.
        """
        require_same_reports(answer, self._reported, self._setup.model_name)
        for detail, values in self._reported.items():
            if not values and isinstance(value := (answer.details or {}).get(detail), str):
                values.append(value)
        self.log.write(answer, self.record_plan().manifest.stamp)
        self.pending_keys.discard(answer.key)

    def record_plan(self) -> Run:
        """Start or extend the run, once. Each shard records the trials of all the shards."""
        if not self._recorded:
            self._claim_folder()
            with FileLock(safe_join(self.out, store.LOCK)):
                run = self._open_run()
                manifest = self._with_plan(run.manifest if run else self._start_run())
                if not run or manifest != run.manifest:
                    _write_manifest(self.out, manifest)
            self._recorded = Run(self.out)
        return self._recorded

    def _open_run(self) -> Run | None:
        if run := existing_run(self.out):
            store.require_same(run, self._setup, self.plan.definitions)
        return run

    def _claim_folder(self) -> None:
        """Mark the folder as a run, so that it can be resumed even if it has no manifest yet."""
        self.out.mkdir(parents=True, exist_ok=True)
        safe_join(self.out, store.LOCK).touch()

    def _start_run(self) -> RunManifest:
        setup = self._setup
        rows = map(clip_row, self._clips)
        _write_table(self.out / store.CLIPS, clip_schema(setup.dataset.voices), rows)
        stamp = json_digest([setup.model_name, setup.model])[:8]
        return RunManifest(setup=setup, draw="spread", stamp=stamp)

    def _with_plan(self, manifest: RunManifest) -> RunManifest:
        """Write the plan's table unless the run has it, and return the manifest that lists it."""
        changes: dict[str, Any] = {"format_version": store.FORMAT_VERSION}
        if self._command not in ("", *manifest.commands):
            changes["commands"] = [*manifest.commands, self._command]
        if self._setup.token_limit != manifest.setup.token_limit:
            changes["setup"] = manifest.setup.with_token_limit(self._setup.token_limit)
            changes["first_token_limit"] = manifest.first_token_limit or manifest.setup.token_limit
        name = f"plans/{self._digest[:16]}.parquet"
        if all(record.file != name for record in manifest.plans):
            _write_table(safe_join(self.out, name), store.PLAN_SCHEMA, _plan_rows(self.plan))
            record = PlanRecord(
                file=name,
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                parameters=dict(self.plan.parameters),
                packages=_package_versions(),
                notes=self._notes,
            )
            changes["definitions"] = manifest.definitions | dict(self.plan.definitions)
            changes["plans"] = [*manifest.plans, record]
        return manifest.model_copy(update=changes)


def update_manifest(folder: Path, **changes: object) -> Run:
    """Set some fields of a stored run's manifest."""
    with FileLock(safe_join(folder, store.LOCK)):
        _write_manifest(folder, Run(folder).manifest.model_copy(update=changes))
    return Run(folder)


def _digest_and_keys(
    plan: Plan, shard: Shard, is_version_1: bool
) -> tuple[str, dict[str, float], dict[str, int]]:
    """Return the plan's digest, this shard's keys with their seconds, and each call's lines."""
    lines: dict[str, int] = {}
    digest = hashlib.sha256()
    seconds: dict[str, float] = {}
    text_keys: set[str] = set()
    for stimulus in plan.stimuli():
        keys = [stimulus.key(question) for _, question in stimulus.trials]
        for (trial, _), key in zip(stimulus.trials, keys, strict=True):
            digest.update(f"{trial_text(trial)}{key}".encode())
        if stimulus.audio:
            if shard.owns(stimulus.audio.digest):
                seconds |= dict.fromkeys(keys, stimulus.audio.seconds)
            continue
        # A question that several stimuli share goes to the shard of the first of them.
        if shard.owns(keys[0] if is_version_1 else min(keys)):
            seconds |= {key: stimulus.seconds for key in keys if key not in text_keys}
        text_keys.update(keys)
        lines |= dict.fromkeys(keys, len(stimulus.lines)) if stimulus.lines else {}
    return digest.hexdigest(), seconds, lines


def _write_manifest(folder: Path, manifest: RunManifest) -> None:
    write_text(folder / MANIFEST, manifest.model_dump_json(indent=2) + "\n")


def _plan_rows(plan: Plan) -> Iterator[dict[str, Any]]:
    for stimulus in plan.stimuli():
        for trial, question in stimulus.trials:
            yield trial._asdict() | {"key": stimulus.key(question)}


def _write_table(path: Path, schema: pa.Schema, rows: Iterator[dict[str, Any]]) -> None:
    with atomic_write(path) as scratch, pq.ParquetWriter(scratch, schema) as writer:
        for block in chunked(rows, _ROWS_PER_BLOCK):
            writer.write_table(pa.Table.from_pylist(block, schema))


def _package_versions() -> dict[str, str]:
    found = {name: first(distributions(name=name), None) for name in _PACKAGES}
    return {name: package.version for name, package in found.items() if package}
