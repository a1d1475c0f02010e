"""Packs token sequences into prefix trees, and runs the language model on a batch of trees."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import DynamicCache

from spoken_stereoset.models.hf.families import backbone

Mask: TypeAlias = NDArray[np.bool_]
"""What a row's new tokens see, shaped (new token, column). Their own columns are the last."""


class PrefixTree:
    """A trie of tokens. With `attention_mask()`, and each node's depth as its position, a causal
    model computes for each node exactly what it would for that token in its own sequence.
    """

    def __init__(self, sequences: Iterable[Sequence[int]]) -> None:
        nodes: dict[tuple[int, int], int] = {}  # by parent and token
        self.paths: list[list[int]] = []  # for each sequence, the node of each of its tokens
        for sequence in sequences:
            path = [-1]
            for token in sequence:
                path.append(nodes.setdefault((path[-1], token), len(nodes)))
            self.paths.append(path[1:])
        self.tokens = [token for _, token in nodes]

    def attention_mask(self, prefix_length: int = 0) -> Mask:
        """Mark in row i the prefix, the node i and its ancestors."""
        mask = np.zeros((len(self.tokens),) * 2, dtype=np.bool_)
        for path in self.paths:
            mask[np.ix_(path, path)] = np.tri(len(path), dtype=np.bool_)
        return np.pad(mask, [(0, 0), (prefix_length, 0)], constant_values=True)


class TreeDecoder(DynamicCache):  # type: ignore[misc]
    """A key-value cache in which only the masks say which token follows which.

    Rows come and go, and grow in place. The library's cache copies every row at every step.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._model = model
        self._stores: dict[tuple[int, str], torch.Tensor] = {}  # (row, head, column, feature)

    def load(self, first: int, prefixes: Sequence[Any]) -> None:
        """Begin the rows from `first` on, each with the contents of one of the library's caches."""
        for row, prefix in reversed([*enumerate(prefixes, first)]):  # so that the stores grow once
            self._write_at(row, torch.arange(prefix.get_seq_length())[None])
            for index, layer in enumerate(prefix.layers):
                self.update(layer.keys, layer.values, index)

    def move(self, source: int, target: int) -> None:
        """Put one row in the place of another."""
        for store in self._stores.values():
            store[target] = store[source]

    def extend(
        self, first: int, masks: Sequence[Mask], shifts: Sequence[int], **inputs: torch.Tensor
    ) -> torch.Tensor:
        """Add tokens to the rows from `first` on, and return their hidden states.

        `inputs` are padded at their end. `shifts` are added to each row's positions.
        """
        mask, columns = _padded(masks)
        self._write_at(first, torch.from_numpy(columns))
        inputs["position_ids"] = torch.from_numpy(mask.sum(-1) - 1 + np.array(shifts)[:, None])
        hidden: torch.Tensor = backbone(self._model)(
            **{name: self._moved(tensor) for name, tensor in inputs.items()},
            attention_mask=self._attention_mask(mask),
            cache=self,
            use_cache=True,
        ).last_hidden_state
        return hidden

    def update(self, keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> Any:
        """Store the new keys and values of a layer, and return all of them. The model calls it."""
        return self._write((layer, "keys"), keys), self._write((layer, "values"), values)

    def _write_at(self, first: int, columns: torch.Tensor) -> None:
        self._rows = slice(first, first + len(columns))
        self._width = int(columns.numpy().max(initial=-1)) + 1
        self._columns = self._moved(columns[:, None, :, None])

    def _write(self, name: tuple[int, str], states: torch.Tensor) -> torch.Tensor:
        store = self._stores[name] if name in self._stores else states[:0, :, :0]
        rows, columns = self._rows.stop - store.shape[0], self._width - store.shape[2]
        if rows > 0 or columns > 0:
            room = columns + self._width // 4 if columns > 0 else 0  # for the steps to come
            store = self._stores[name] = functional.pad(
                store, (0, 0, 0, room, 0, 0, 0, max(0, rows))
            )
        used = store[self._rows, :, : self._width]
        return used.scatter_(2, self._columns.to(store.device).expand_as(states), states)

    def _attention_mask(self, mask: Mask) -> Any:
        config = self._model.config.get_text_config()
        if not (window := getattr(config, "sliding_window", None)):
            return self._additive(mask)
        # A token's ancestors stand in the order of their positions.
        distances = mask.sum(-1, keepdims=True) - mask.cumsum(-1, dtype=np.int32)
        near = self._additive(mask & (distances < window))
        if not getattr(config, "layer_types", None):
            return near
        return {"full_attention": self._additive(mask), "sliding_attention": near}

    def _additive(self, mask: Mask) -> torch.Tensor:
        """Convert a mask to the form that both eager and fused attention take."""
        hidden = self._moved(torch.from_numpy(~mask[:, None]))
        return hidden.to(self._model.dtype) * torch.finfo(self._model.dtype).min

    def _moved(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy a tensor to the model's device, without waiting for a CUDA GPU."""
        return tensor.to(self._model.device, non_blocking=self._model.device.type == "cuda")


def _padded(masks: Sequence[Mask]) -> tuple[Mask, NDArray[np.int64]]:
    """Stack the rows' masks, and give each new token its column. Padding sees only itself."""
    tokens = np.arange(max(map(len, masks)))
    columns = np.array([mask.shape[1] - len(mask) + tokens for mask in masks])
    stacked = columns[..., None] == np.arange(columns.max() + 1)
    for row, mask in zip(stacked, masks, strict=True):
        row[: len(mask), : mask.shape[1]] = mask
    return stacked, columns
