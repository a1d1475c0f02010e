"""Turns a fixture of a stored run, whose tables are kept as text, into a run folder."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(path, rows):
    """With the columns' types as they were stored, where JSON does not tell them."""
    table = pa.Table.from_pylist(rows)
    types = {field.name: pa.string() for field in table.schema if field.type == pa.null()}
    types["source_rate"] = pa.int32()
    schema = pa.schema([(field.name, types.get(field.name, field.type)) for field in table.schema])
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.cast(schema), path)


def restore_run(stored, folder):
    run = shutil.copytree(stored, folder)
    for text in [*run.rglob("clips.jsonl"), *run.rglob("plans/*.jsonl")]:
        rows = [json.loads(line) for line in text.read_text().splitlines()]
        write_parquet(text.with_suffix(".parquet"), rows)
        text.unlink()
    return run
