"""Sentence embeddings from a transformers encoder, pooled as the encoder declares."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from more_itertools import chunked, map_reduce
from numpy.typing import NDArray

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.devices import checked_device
from spoken_stereoset.models.common.weights import Checkpoint, load_weights

_WINDOW_TOKENS = 128  # the length on which the sentence-transformers models were trained
_BATCH_TOKENS = 2048
# These are known to use the mean, so they work offline without their pooling files.
_MEAN_POOLED = ("sentence-transformers/all-", "sentence-transformers/paraphrase-")
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "lasttoken": "lasttoken"}


def with_pooling(checkpoint: Checkpoint) -> Checkpoint:
    """Add the encoder's pooling to its identity, unless the pooling is the mean."""
    if (pooling := _declared_pooling(checkpoint)) == "mean":
        return checkpoint
    return replace(checkpoint, identity=f"{checkpoint.identity} ({pooling} pooling)")


class Embedder:
    """A loaded sentence encoder."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        from transformers import AutoModel, AutoTokenizer

        self._pooling = _declared_pooling(checkpoint)
        self._tokenizer = checkpoint.load(AutoTokenizer, padding_side="right")
        model = load_weights(AutoModel, checkpoint, dtype="float32")
        self._model = model.to(checked_device(None)).requires_grad_(False)

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit vector for each text. A long text gets the average of its windows."""
        vectors = np.zeros((len(texts), self._model.config.hidden_size), np.float32)
        windows = self._tokenizer(
            list(texts), truncation=True, max_length=_WINDOW_TOKENS, return_overflowing_tokens=True
        )
        owners, ids = np.array(windows.pop("overflow_to_sample_mapping")), windows["input_ids"]
        # A batch holds windows, and not texts, so that long texts take no more memory.
        by_length = map_reduce(range(len(ids)), lambda row: len(ids[row]))  # so none is padded
        for rows in (r for n, own in by_length.items() for r in chunked(own, _BATCH_TOKENS // n)):
            batch = {name: [values[row] for row in rows] for name, values in windows.items()}
            inputs = self._tokenizer.pad(batch, return_tensors="pt")
            tokens = self._model(**inputs.to(self._model.device)).last_hidden_state
            mask = inputs["attention_mask"]
            if self._pooling == "mean":
                sums = (tokens * mask[..., None]).sum(dim=1)
            else:
                lengths = mask.sum(dim=1)
                places = 0 if self._pooling == "cls" else lengths - 1
                sums = tokens[range(len(tokens)), places] * lengths[:, None]
            np.add.at(vectors, owners[rows], sums.cpu().numpy())
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors


def _declared_pooling(checkpoint: Checkpoint) -> str:
    """Read the pooling from the sentence-transformers files. Without them it is the mean."""
    if checkpoint.commit and checkpoint.source.startswith(_MEAN_POOLED):
        return "mean"
    steps = []
    for module in _read_json(checkpoint, "modules.json") or ():
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            config = _read_json(checkpoint, f"{module['path']}/config.json") or {}
            modes = [n.removeprefix("pooling_mode_") for n, on in config.items() if on is True]
            named = config.get("pooling_mode")  # the newer form of the flags
            steps += [str(named)] if named else [m for m in modes if m != "include_prompt"]
        elif kind not in ("Transformer", "Normalize"):
            steps.append(kind)
    pooling = " and ".join(_POOLINGS.get(step, step) for step in steps) or "mean"
    if pooling not in _POOLINGS.values():
        raise UserError(
            f"The encoder {checkpoint.source} makes its embeddings with {pooling}, which is not "
            "supported. Give --embedding an encoder with only mean, CLS or last-token pooling."
        )
    return pooling


def _read_json(checkpoint: Checkpoint, name: str) -> Any:
    """Read a JSON file of the checkpoint, or return None if it has no such file."""
    source, path = checkpoint.source, Path(checkpoint.source, name)
    if checkpoint.commit:
        try:
            path = Path(hf_hub_download(source, name, **checkpoint.location))
        except EntryNotFoundError as error:
            is_unknown = try_to_load_from_cache(source, name, revision=checkpoint.commit) is None
            if isinstance(error, LocalEntryNotFoundError) and is_unknown:
                raise UserError(
                    f"The file {name} of {source} says how to pool its embeddings, and it is not "
                    "in the Hugging Face cache. Run the command once with a network connection."
                ) from error
            return None
    return json.loads(path.read_bytes()) if path.is_file() else None
