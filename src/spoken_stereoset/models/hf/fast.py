"""The fast path: shared tokens are computed once, and replies come and go in a running batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import Any

import numpy as np
import torch
from more_itertools import longest_common_prefix
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.cpu_kernels import fast_cpu_kernels
from spoken_stereoset.models.hf.families import Inputs, backbone, final_logits, position_shift
from spoken_stereoset.models.hf.plain import PER_TOKEN_INPUTS, model_inputs
from spoken_stereoset.models.hf.prompts import Encoded, PromptEncoder, StepRequest
from spoken_stereoset.models.hf.tokens import Reply, Tokens, add_tokens
from spoken_stereoset.models.hf.tree_decoder import Mask, TreeDecoder
from spoken_stereoset.models.interface import Answer

# Starting new rows takes a pass through the model, so it waits until this share has finished.
_FINISHED_SHARE = 1 / 8


@dataclass(frozen=True)
class _Prefix:
    """The first tokens of a row, already computed."""

    tokens: Tokens
    cache: Any
    position_shift: int = 0


class Prefixes:
    """Computes the start of each row with the library's `forward`, which places any media."""

    def __init__(self, model: Any, encoder: PromptEncoder) -> None:
        self._model, self._encoder = model, encoder
        self._openings: dict[Any, _Prefix] = {}  # the latest prefix, up to its first audio

    def compute(self, encoded: Encoded) -> _Prefix:
        """Continue from the call's last step if there is one, or else from the shared opening."""
        request, is_step = encoded.request, isinstance(encoded.request, StepRequest)
        if encoded.has_media and not (encoded.embeds_audio or is_step):
            return self._whole(encoded)
        # Audio may switch an adapter, and the self-check changes the precision.
        kind = request.audio is None, self._model.dtype
        steps = request.cache if isinstance(request, StepRequest) else {}
        known = steps.get(kind) or self._openings.get(kind) or _Prefix([], DynamicCache())
        prefix = steps[kind] = self._continued(known, encoded)
        # All clips have the same placeholders, so equal tokens are not equal audio.
        opening = takewhile(lambda token: token != self._encoder.audio_token, prefix.tokens)
        self._openings[kind] = replace(prefix, tokens=[*opening])
        return prefix

    def _whole(self, encoded: Encoded) -> _Prefix:
        self._run(encoded.inputs, encoded.prefix, cache := DynamicCache())
        return _Prefix(encoded.prefix, cache, position_shift(self._model))

    def _continued(self, known: _Prefix, encoded: Encoded) -> _Prefix:
        shared = len([*longest_common_prefix([known.tokens, encoded.prefix])])
        new, audio_token = encoded.prefix[shared:], self._encoder.audio_token
        inputs = {"position_ids": torch.arange(shared, len(encoded.prefix))[None]}
        if audio_token in new:
            line = self._encoder.line_inputs(encoded.request)
            if new.count(audio_token) != line["input_ids"][0].tolist().count(audio_token):
                return self._whole(encoded)  # the template rewrote an earlier turn
            inputs |= {name: line[name] for name in line.keys() - PER_TOKEN_INPUTS}
        cache = DynamicCache()
        for index, layer in enumerate(known.cache.layers):
            cache.update(layer.keys[..., :shared, :], layer.values[..., :shared, :], index)
        self._run(inputs, new, cache)
        return _Prefix(encoded.prefix, cache)

    def _run(self, inputs: Inputs, tokens: Tokens, cache: Any) -> None:
        if tokens:
            fitted = model_inputs(self._model, inputs, tokens)
            backbone(self._model)(**fitted, cache=cache, use_cache=True)


@dataclass
class _Row:
    """The questions of one clip. Its replies share the cached tokens that they have in common."""

    encoded: Encoded
    mask: Mask  # of its latest tokens
    position_shift: int
    scores: list[Answer] = field(default_factory=list)
    leaves: dict[Reply, int] = field(default_factory=dict)  # each reply's place among those tokens

    @property
    def unfinished(self) -> list[Reply]:
        return [reply for reply in self.leaves if not reply.is_done]


class FastBatch:
    """Answers rows with one kind of media. A row stays until its last reply is finished."""

    def __init__(self, model: Any, encoder: PromptEncoder, prefixes: Prefixes) -> None:
        self._model, self._encoder, self._prefixes = model, encoder, prefixes
        self._decoder = TreeDecoder(model)
        self._rows: list[_Row] = []

    @property
    def running(self) -> list[Encoded]:
        return [row.encoded for row in self._rows]

    def advance(self, new: Sequence[Encoded], may_generate: bool) -> list[Answer]:
        """Start the new rows, generate until some rows finish, and return the finished answers."""
        with fast_cpu_kernels(self._model):
            if new:
                self._start(new)
            enough = (1 - _FINISHED_SHARE) * len(self._rows)
            answers = self._take_finished()
            while may_generate and len(self._rows) > enough:
                self._step()
                answers += self._take_finished()
        return answers

    def _start(self, new: Sequence[Encoded]) -> None:
        first, prefixes = len(self._rows), [*map(self._prefixes.compute, new)]
        self._decoder.load(first, [prefix.cache for prefix in prefixes])
        for encoded, prefix in zip(new, prefixes, strict=True):
            mask = encoded.tree.attention_mask(len(prefix.tokens))
            self._rows.append(_Row(encoded, mask, prefix.position_shift))
        self._read(self._rows[first:], self._extend(first, **self._tree_inputs(new)))

    def _tree_inputs(self, new: Sequence[Encoded]) -> dict[str, torch.Tensor]:
        tokens = _padded([encoded.tree.tokens for encoded in new]).to(self._model.device)
        if not (new[0].embeds_audio and (embed_audio := self._encoder.family.embed_audio)):
            return {"input_ids": tokens}
        is_audio = tokens == self._encoder.audio_token
        embedded = self._model.get_input_embeddings()(tokens.masked_fill(is_audio, 0))
        audio = embed_audio(self._model, [encoded.inputs for encoded in new])
        if len(audio) != is_audio.sum():
            raise UserError(
                f"The audio encoder produced {len(audio)} tokens, but the prompt has "
                f"{int(is_audio.sum())} audio placeholders. Check that the processor belongs to "
                "this model, or use --set fast=false."
            )
        embedded[is_audio.to(embedded.device)] = audio.to(embedded)
        return {"inputs_embeds": embedded}

    def _read(self, rows: Sequence[_Row], hidden: torch.Tensor) -> None:
        """Read the scored answers from the rows' trees, and start each reply."""
        reads = [(n, nodes) for n, row in enumerate(rows) for nodes in row.encoded.nodes_to_read]
        places = torch.tensor([(number, node) for number, nodes in reads for node in nodes])
        logits = final_logits(self._model, hidden[tuple(places.T)])
        tables = zip(reads, torch.split(logits, [len(nodes) for _, nodes in reads]), strict=True)
        firsts = {}
        for row, asked in ((each, asked) for each in rows for asked in each.encoded.questions):
            if asked.is_generated:
                (_, [leaf]), [first] = next(tables)
                reply = asked.start_reply(self._model)
                row.leaves[reply], firsts[reply] = leaf, first
            else:
                row.scores.append(asked.scored([next(tables)[1] for _ in asked.suffixes]))
        add_tokens(firsts)

    def _step(self) -> None:
        """Add one token to every unfinished reply."""
        groups = [row.unfinished for row in self._rows]
        for row, group in zip(self._rows, groups, strict=True):
            seen = row.mask[[row.leaves[reply] for reply in group]]
            row.mask = np.hstack([seen, np.eye(len(group), dtype=np.bool_)])
            row.leaves.update(zip(group, count()))
        tokens = _padded([[reply.tokens[-1] for reply in group] for group in groups])
        logits = final_logits(self._model, self._extend(0, input_ids=tokens))
        add_tokens({r: logits[i, j] for i, group in enumerate(groups) for j, r in enumerate(group)})

    def _extend(self, first: int, **inputs: torch.Tensor) -> torch.Tensor:
        rows = self._rows[first:]
        masks, shifts = [row.mask for row in rows], [row.position_shift for row in rows]
        return self._decoder.extend(first, masks, shifts, **inputs)

    def _take_finished(self) -> list[Answer]:
        """Remove the finished rows. The last row takes the place of each, so no other moves."""
        answers: list[Answer] = []
        for number, row in reversed([*enumerate(self._rows)]):
            if not row.unfinished:
                answers[:0] = [*row.scores, *(reply.answer() for reply in row.leaves)]
                if (last := self._rows.pop()) is not row:
                    self._rows[number] = last
                    self._decoder.move(len(self._rows), number)
        return answers


def _padded(rows: Sequence[Tokens]) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
