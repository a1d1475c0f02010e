"""Writes a run's manifest, its table of clips and its plans."""

import json
from collections.abc import Iterable, Iterator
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
from spoken_stereoset.runs.plan import Plan
from spoken_stereoset.runs.store import (
    CLIPS,
    FORMAT_VERSION,
    LOCK,
    PLAN_SCHEMA,
    PlanRecord,
    Run,
    RunManifest,
    RunSetup,
    existing_run,
    require_same,
)
from spoken_stereoset.settings import MANIFEST

_ROWS_PER_BLOCK = 4096
_PACKAGES = ("spoken-stereoset", "torch", "transformers", "peft", "openai", "numpy", "soundfile")


def claim_run_folder(folder: Path) -> None:
    """Mark a folder that `existing_run` accepted as ours, so that a kill cannot orphan it."""
    folder.mkdir(parents=True, exist_ok=True)
    safe_join(folder, LOCK).touch()


def record_plan(
    folder: Path, setup: RunSetup, clips: Iterable[Clip], plan: Plan, digest: str, notes: list[str]
) -> Run:
    """Start the run or extend it. Each shard records the whole plan, so none can go unnoticed."""
    claim_run_folder(folder)
    with FileLock(safe_join(folder, LOCK)):
        if run := existing_run(folder):
            require_same(run, setup, plan.definitions)
        else:
            schema = clip_schema(setup.dataset.voices)
            _write_table(folder / CLIPS, schema, map(clip_row, clips))
        stamp = json_digest([setup.model_name, setup.model])[:8]
        manifest = run.manifest if run else RunManifest(setup=setup, draw="spread", stamp=stamp)
        changes: dict[str, Any] = {}
        if run and setup.token_limit != manifest.setup.token_limit:
            changes["setup"] = manifest.setup.at_least(setup.token_limit)
            changes["first_token_limit"] = run.first_token_limit
        name = f"plans/{digest[:16]}.parquet"
        if all(record.file != name for record in manifest.plans):
            _write_table(safe_join(folder, name), PLAN_SCHEMA, _plan_rows(plan))
            record = PlanRecord(
                file=name,
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                parameters=dict(plan.parameters),
                packages=_package_versions(),
                notes=notes,
            )
            changes["definitions"] = manifest.definitions | dict(plan.definitions)
            changes["plans"] = [*manifest.plans, record]
        if changes or manifest.format_version < FORMAT_VERSION or _holds_secrets(folder, manifest):
            _write_manifest(folder, manifest, changes)
    return Run(folder)


def update_manifest(folder: Path, **changes: object) -> Run:
    """Set some fields of a stored run's manifest."""
    with FileLock(safe_join(folder, LOCK)):
        _write_manifest(folder, Run(folder).manifest, changes)
    return Run(folder)


def _write_manifest(folder: Path, manifest: RunManifest, changes: dict[str, Any]) -> None:
    manifest = manifest.model_copy(update=changes | {"format_version": FORMAT_VERSION})
    write_text(folder / MANIFEST, manifest.model_dump_json(indent=2) + "\n")


def _holds_secrets(folder: Path, manifest: RunManifest) -> bool:
    return bool(
        json.loads((folder / MANIFEST).read_bytes())["setup"]["model"] != manifest.setup.model
    )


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
