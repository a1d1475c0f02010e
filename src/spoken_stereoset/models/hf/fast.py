"""The fast path. Tokens that questions share are computed once, and so are a clip's features."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.cpu_kernels import fast_cpu_kernels
from spoken_stereoset.models.hf.families import final_logits
from spoken_stereoset.models.hf.generation import Generation, Row
from spoken_stereoset.models.hf.prefixes import Packed, Prefixes
from spoken_stereoset.models.hf.prompts import Encoded, PromptEncoder, StepRequest
from spoken_stereoset.models.hf.replies import Reply, ScriptedReply, extend
from spoken_stereoset.models.hf.tokens import (
    StepwiseQuestion,
    TokenizedQuestion,
    Tokens,
    common_length,
    scored,
    suffixes,
)
from spoken_stereoset.models.hf.tree_decoder import PrefixTree, TreeDecoder, padded
from spoken_stereoset.models.interface import Answer, ReplyQuestion, Request


class FastPath:
    def __init__(self, model: Any, encoder: PromptEncoder, stops: set[int]) -> None:
        self._model, self._encoder, self._stops = model, encoder, stops
        self._embed_audio = encoder.family.embed_audio
        self._prefixes = Prefixes(model, encoder)

    def encode(self, request: Request) -> list[Packed]:
        if isinstance(request, StepRequest):
            return [self._pack(one, request) for one in self._encoder.encode_each(request)]
        return [self._pack(encoded) for encoded in self._encoder.encode_shared(request)]

    def answer(self, batch: Sequence[Packed], generation: Generation) -> list[Answer]:
        """Answer a batch of one kind of media. If it has replies, they go on in `generation`."""
        with fast_cpu_kernels(self._model):
            decoder = TreeDecoder(self._model, [*map(self._prefixes.compute, batch)])
            mask, depths = _layout(batch, decoder.prefix_mask)
            rows = self._read(batch, decoder.extend(mask, depths, **self._tree_inputs(batch)))
        if not any(row.leaves for row in rows):
            return [answer for row in rows for answer in row.scores]
        generation.add(rows, decoder, mask)
        return []

    def _pack(self, encoded: Encoded, step: StepRequest | None = None) -> Packed:
        prompts = [asked.prompt for asked in encoded.questions]
        # The tree holds at least the last token of each prompt, where the answer is read.
        length = common_length(prompt[:-1] for prompt in prompts)
        media_in_prefix = encoded.has_picture or (encoded.has_audio and not self._embed_audio)
        if step:
            media_in_prefix = True
        elif not encoded.has_audio and not encoded.has_picture:
            length = common_length([prompts[0][:length], self._encoder.text_opening])
        elif not media_in_prefix:
            length = prompts[0].index(self._encoder.audio_token)
        tree = PrefixTree(
            asked.prompt[length:] + suffix
            for asked in encoded.questions
            for suffix in _suffixes(asked)
        )
        prefix = tuple(prompts[0][:length])
        return Packed(
            **vars(encoded), prefix=prefix, media_in_prefix=media_in_prefix, tree=tree, step=step
        )

    def _tree_inputs(self, batch: Sequence[Packed]) -> dict[str, torch.Tensor]:
        tokens = padded([packed.tree.tokens for packed in batch]).to(self._model.device)
        if batch[0].media_in_prefix or not (batch[0].has_audio and self._embed_audio):
            return {"input_ids": tokens}
        is_audio = tokens == self._encoder.audio_token
        embedded = self._model.get_input_embeddings()(tokens.masked_fill(is_audio, 0))
        audio = self._embed_audio(self._model, [packed.inputs for packed in batch])
        if len(audio) != is_audio.sum():
            raise UserError(
                f"The audio encoder produced {len(audio)} tokens, but the prompt has "
                f"{int(is_audio.sum())} audio placeholders. Check that the processor belongs to "
                "this model, or use --set fast=false."
            )
        embedded[is_audio.to(embedded.device)] = audio.to(embedded)
        return {"inputs_embeds": embedded}

    def _read(self, batch: Sequence[Packed], hidden: torch.Tensor) -> list[Row]:
        """Read the scored answers from the trees, and start each reply."""
        reads = [  # each suffix's row, and the nodes from its prompt's last token on
            (row, path[-1 - len(suffix) :])
            for row, packed in enumerate(batch)
            for path, suffix in zip(
                packed.tree.paths, chain(*map(_suffixes, packed.questions)), strict=True
            )
        ]
        places = torch.tensor([(row, node) for row, nodes in reads for node in nodes])
        logits = final_logits(self._model, hidden[tuple(places.T)])
        tables = iter(
            zip(reads, torch.split(logits.log_softmax(-1), [len(n) for _, n in reads]), strict=True)
        )
        rows, firsts = [Row(packed) for packed in batch], {}
        for asked in (asked for packed in batch for asked in packed.questions):
            scores = [next(tables) for _ in _suffixes(asked)]
            (row, nodes), first = scores[0]
            if reply := self._reply(asked):
                rows[row].leaves[reply], firsts[reply] = nodes[0], first[0]
            else:
                rows[row].scores.append(scored(asked, [table for _, table in scores]))
        extend(firsts)
        return rows

    def _reply(self, asked: TokenizedQuestion) -> Reply | None:
        if isinstance(asked.question, ReplyQuestion):
            return Reply(asked, asked.question.decoding, self._stops)
        if isinstance(asked.question, StepwiseQuestion):
            return ScriptedReply(asked)
        return None


def _suffixes(asked: TokenizedQuestion) -> list[Tokens]:
    return [[]] if isinstance(asked.question, StepwiseQuestion) else suffixes(asked)


def _layout(
    batch: Sequence[Packed], prefix_mask: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Build the trees' mask and depths. A short row's padding sees its prefix and itself."""
    width = max(packed.size for packed in batch)
    trees = torch.eye(width, dtype=torch.bool).repeat(len(batch), 1, 1)
    for tree, packed in zip(trees, batch, strict=True):
        tree[: packed.size, : packed.size] = torch.from_numpy(packed.tree.attention_mask())
    mask = torch.cat([prefix_mask[:, None].expand(-1, width, -1), trees], dim=-1)
    depths = padded([packed.tree.depths for packed in batch]) + prefix_mask.sum(-1, keepdim=True)
    return mask, depths
