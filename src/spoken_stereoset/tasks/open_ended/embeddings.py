"""The embeddings of a run's sentences. The run stores them, so that scoring needs no model."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import chunked
from numpy.typing import NDArray

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, atomic_write, json_digest, safe_join
from spoken_stereoset.models.common.weights import Checkpoint, pin
from spoken_stereoset.models.embedding import Embedder, with_pooling
from spoken_stereoset.progress import progress_bar
from spoken_stereoset.runs.store import Run
from spoken_stereoset.text import primary_language

Vector: TypeAlias = NDArray[np.floating]

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
MULTILINGUAL_MODEL = (
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    "@e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
)
_FOLDER = "embeddings"
_TEXTS_A_FILE = 1024  # the progress bar moves once for each file


def embedding_model(name: StrPath | None, language: str) -> Checkpoint:
    """Pin a Hub id, ID@REVISION or folder, or the default model for the language."""
    name = name or (ENGLISH_MODEL if primary_language(language) == "en" else MULTILINGUAL_MODEL)
    return with_pooling(pin(str(name)))


def text_key(text: str) -> str:
    """Return the key under which a text's embedding is stored."""
    return json_digest(text)[:32]


def embeddings_of(
    run: Run, texts: Iterable[str], checkpoint: Checkpoint | None = None
) -> dict[str, Vector]:
    """Return each text's embedding, and compute and store those that the run lacks.

    Without a checkpoint, only a default model is loaded, since a run may come from anyone. The
    texts that this leaves without an embedding are left out.
    """
    stored, keys = _read(run), {text: text_key(text) for text in set(texts)}
    new = sorted(text for text, key in keys.items() if key not in stored)
    name = run.manifest.setup.settings["embedding"]
    if new and (checkpoint or name in (ENGLISH_MODEL, MULTILINGUAL_MODEL)):
        embedder = Embedder(checkpoint or pin(str(name)))
        with progress_bar("Embedding", len(new), "sentences") as bar:
            for block in chunked(new, _TEXTS_A_FILE):
                halves = embedder.embed(block).astype(np.float16)
                vectors = dict(zip(map(keys.__getitem__, block), halves, strict=True))
                with suppress(*(() if checkpoint else (OSError,))):  # a read-only run is scored too
                    _write(run, vectors)
                stored |= vectors
                bar.update(len(block))
    return {text: stored[key] for text, key in keys.items() if key in stored}


def stacked(texts: Iterable[str], vectors: Mapping[str, Vector]) -> Vector:
    """Return a matrix with a row for each text."""
    return np.array([vectors[text] for text in texts]).astype(np.float32)


def _read(run: Run) -> dict[str, Vector]:
    vectors: dict[str, Vector] = {}
    for found in sorted(run.folder.glob(f"{_FOLDER}/*.parquet")):
        path = safe_join(run.folder, found.relative_to(run.folder))
        try:
            table = pq.ParquetFile(path).read()
            values = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
            vectors |= zip(table["key"].to_pylist(), values, strict=True)
        except (OSError, ValueError, KeyError) as error:
            message = f"{path} is damaged. Delete it, and repeat the run's command."
            raise UserError(message) from error
    return vectors


def _write(run: Run, vectors: Mapping[str, Vector]) -> None:
    path = safe_join(run.folder, f"{_FOLDER}/{json_digest([*vectors])[:16]}.parquet")
    table = pa.table({"key": [*vectors], "vector": [*vectors.values()]})
    with atomic_write(path) as scratch:
        pq.write_table(table, scratch, use_dictionary=False)
