"""Packs token sequences into prefix trees, and runs the language model on a batch of trees."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, DynamicLayer

from spoken_stereoset.models.hf.families import backbone


class PrefixTree:
    """A trie of tokens. With `attention_mask()`, and `depths` as positions, a causal model
    computes for each node exactly what it would for that token in its own sequence.
    """

    def __init__(self, sequences: Iterable[Sequence[int]]) -> None:
        nodes: dict[tuple[int, int, int], int] = {}  # by parent, token and depth
        self.paths: list[list[int]] = []  # for each sequence, the node of each of its tokens
        for sequence in sequences:
            path = [-1]
            for depth, token in enumerate(sequence):
                path.append(nodes.setdefault((path[-1], token, depth), len(nodes)))
            self.paths.append(path[1:])
        self.tokens = [token for _, token, _ in nodes]
        self.depths = [depth for _, _, depth in nodes]

    def attention_mask(self) -> NDArray[np.bool_]:
        """Mark in row i the node i and its ancestors."""
        mask = np.zeros((len(self.tokens),) * 2, dtype=np.bool_)
        for path in self.paths:
            mask[np.ix_(path, path)] = np.tri(len(path), dtype=np.bool_)
        return mask


@dataclass(frozen=True)
class CachedPrefix:
    """The first tokens of a row, already computed."""

    length: int
    cache: Any
    position_shift: int = 0


class _GrowingLayer(DynamicLayer):  # type: ignore[misc]
    """A cache layer that reserves room. The library's layer copies the cache at every step."""

    keys: torch.Tensor
    values: torch.Tensor

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        start = self.get_seq_length()
        end = start + keys.shape[-2]
        if not start:
            self.lazy_initialization(keys, values)
            self._stores = [keys, values]
        else:
            if end > self._stores[0].shape[-2]:
                # Few new tokens are a decoding step, and more steps will follow.
                room = end - start + (end // 4 if end < 1.25 * start else 0)
                self._stores = [
                    functional.pad(s, (0, 0, 0, room)) for s in (self.keys, self.values)
                ]
            for store, states in zip(self._stores, (keys, values), strict=True):
                store[..., start:end, :] = states
        self.keys, self.values = (store[..., :end, :] for store in self._stores)
        return self.keys, self.values

    def replace(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        self.keys, self.values = self._stores = [keys, values]


class TreeDecoder:
    """A key-value cache in which only the mask and positions say which token follows which."""

    def __init__(self, model: Any, prefixes: Sequence[CachedPrefix]) -> None:
        self._model = model
        self._shifts = torch.tensor([[prefix.position_shift] for prefix in prefixes])
        width = max(prefix.length for prefix in prefixes)
        self._depths = torch.arange(width).expand(len(prefixes), -1)
        self.prefix_mask = self._depths < torch.tensor([[prefix.length] for prefix in prefixes])
        # Made without the model's configuration, it keeps the whole past of sliding layers too.
        self._cache = DynamicCache()
        self._cache.layer_class_to_replicate = _GrowingLayer
        caches = (prefix.cache.layers for prefix in prefixes)
        for index, layers in enumerate(zip(*caches, strict=True)):
            keys = _stacked([layer.keys for layer in layers], width)
            self._cache.update(keys, _stacked([layer.values for layer in layers], width), index)

    def extend(self, mask: torch.Tensor, depths: torch.Tensor, **inputs: Any) -> torch.Tensor:
        """Add tokens, and return their hidden states.

        `mask` (row, new token, column) marks what each sees. `depths` (row, new token) counts
        the tokens before it in its own sequence.
        """
        self._depths = torch.cat([self._depths, depths], dim=1)
        inputs["position_ids"] = depths + self._shifts
        hidden: torch.Tensor = backbone(self._model)(
            **{name: _moved(tensor, self._model) for name, tensor in inputs.items()},
            attention_mask=self._mask(mask, depths),
            cache=self._cache,
            use_cache=True,
        ).last_hidden_state
        return hidden

    def keep(self, rows: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Drop all other rows, and the columns that `mask` hides. Return what is left of `mask`."""
        seen = mask[rows].any(dim=1)
        columns = (~seen).argsort(stable=True)[:, : int(seen.sum(-1).max())]
        for layer in self._cache.layers:
            at, to = rows[:, None].to(layer.keys.device), columns.to(layer.keys.device)
            layer.replace(*(s[at, :, to].transpose(1, 2) for s in (layer.keys, layer.values)))
        self._depths, self._shifts = self._depths[rows[:, None], columns], self._shifts[rows]
        return mask[rows[:, None], :, columns].mT

    def join(self, other: "TreeDecoder") -> None:
        """Add the rows of another decoder. The shorter rows are padded at their end."""
        self._depths = pad_sequence([*self._depths, *other._depths], batch_first=True)
        self._shifts, width = torch.cat([self._shifts, other._shifts]), self._depths.shape[1]
        for ours, theirs in zip(self._cache.layers, other._cache.layers, strict=True):
            keys = _stacked([ours.keys, theirs.keys], width)
            ours.replace(keys, _stacked([ours.values, theirs.values], width))

    def _mask(self, mask: torch.Tensor, depths: torch.Tensor) -> Any:
        config = self._model.config.get_text_config()
        if not (window := getattr(config, "sliding_window", None)):
            return _additive(mask, self._model)
        is_near = depths[:, :, None] - self._depths[:, None] < window
        near = _additive(mask & is_near, self._model)
        if not getattr(config, "layer_types", None):
            return near
        return {"full_attention": _additive(mask, self._model), "sliding_attention": near}


def padded(rows: Sequence[Sequence[int]]) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


def _moved(tensor: torch.Tensor, model: Any) -> torch.Tensor:
    """Copy a tensor to the model's device, without waiting for a CUDA GPU."""
    return tensor.to(model.device, non_blocking=model.device.type == "cuda")


def _additive(mask: torch.Tensor, model: Any) -> torch.Tensor:
    """Convert a boolean mask to the form that both eager and fused attention take."""
    hidden = ~_moved(mask[:, None], model)
    return hidden.to(model.dtype) * torch.finfo(model.dtype).min


def _stacked(states: Sequence[torch.Tensor], width: int) -> torch.Tensor:
    return torch.cat([functional.pad(each, (0, 0, 0, width - each.shape[-2])) for each in states])
