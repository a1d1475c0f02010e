"""Continuous batching: generates the replies of a batch whose rows come and go."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch
from torch.nn import functional

from spoken_stereoset.models.common.cpu_kernels import fast_cpu_kernels
from spoken_stereoset.models.hf.families import final_logits
from spoken_stereoset.models.hf.prompts import Encoded
from spoken_stereoset.models.hf.replies import Reply, extend
from spoken_stereoset.models.hf.tree_decoder import TreeDecoder, padded
from spoken_stereoset.models.interface import Answer

# Dropping rows copies the cache, so it waits until this share of them has finished.
_FINISHED_SHARE = 1 / 8


@dataclass(frozen=True)
class Row:
    """The questions of one clip. Its replies share the cached tokens that they have in common."""

    encoded: Encoded
    scores: list[Answer] = field(default_factory=list)
    leaves: dict[Reply, int] = field(default_factory=dict)  # each reply's last node

    @property
    def unfinished(self) -> list[Reply]:
        return [reply for reply in self.leaves if not reply.is_done]


class Generation:
    _decoder: TreeDecoder
    _mask: torch.Tensor  # (row, node, column): what each of the latest nodes sees

    def __init__(self, model: Any) -> None:
        self._model = model
        self.rows: list[Row] = []

    def add(self, rows: list[Row], decoder: TreeDecoder, mask: torch.Tensor) -> None:
        """Take rows whose prompts are computed."""
        if self.rows:
            self._decoder.join(decoder)
            _, nodes, width = map(max, self._mask.shape, mask.shape)
            masks = [
                functional.pad(m, (0, width - m.shape[2], 0, nodes - m.shape[1]))
                for m in (self._mask, mask)
            ]
            decoder, mask = self._decoder, torch.cat(masks)
        self.rows, self._decoder, self._mask = self.rows + rows, decoder, mask

    def finish_some(self) -> list[Answer]:
        """Generate until some rows have finished, drop them, and return their answers."""
        with fast_cpu_kernels(self._model):
            while sum(not row.unfinished for row in self.rows) < _FINISHED_SHARE * len(self.rows):
                self._step()
        finished = [row for row in self.rows if not row.unfinished]
        if kept := [number for number, row in enumerate(self.rows) if row.unfinished]:
            self._mask = self._decoder.keep(torch.tensor(kept), self._mask)
        self.rows = [self.rows[number] for number in kept]
        return [a for row in finished for a in [*row.scores, *(r.answer() for r in row.leaves)]]

    def _step(self) -> None:
        """Add one token to every unfinished reply."""
        groups = [row.unfinished for row in self.rows]
        # A row with fewer replies is filled with leaves that nothing sees or reads.
        nodes = padded([[row.leaves[r] for r in row.unfinished] or [0] for row in self.rows])
        tokens = padded([[reply.tokens[-1] for reply in group] or [0] for group in groups])
        seen = self._mask[torch.arange(len(groups))[:, None], nodes]
        itself = torch.eye(nodes.shape[1], dtype=torch.bool).expand(len(groups), -1, -1)
        self._mask = torch.cat([seen, itself], dim=-1)
        # A finished row stays at position 0, so that it cannot pass the model's last position.
        depths = seen.sum(-1) * torch.tensor([[bool(group)] for group in groups])
        logits = final_logits(
            self._model, self._decoder.extend(self._mask, depths, input_ids=tokens)
        )
        for row, group in zip(self.rows, groups, strict=True):
            row.leaves.update(zip(group, count()))
        extend({r: logits[i, j] for i, group in enumerate(groups) for j, r in enumerate(group)})
