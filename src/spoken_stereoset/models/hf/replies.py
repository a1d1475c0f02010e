"""Generates replies token by token, as `Decoding` says. The checkpoint's defaults are ignored."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, TopKLogitsWarper, TopPLogitsWarper

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.hf.tokens import TokenizedQuestion, Tokens
from spoken_stereoset.models.interface import Answer, Decoding, Finish


def keep_only_stop_tokens(model: Any, tokenizer: Any) -> set[int]:
    """Drop the checkpoint's penalties, beams and bans, and return the tokens that end a reply."""
    named = model.generation_config.eos_token_id
    # An omni model's generation settings may name none, so the tokenizer's counts too.
    tokens = [*(named if isinstance(named, list) else [named]), tokenizer.eos_token_id]
    stops = {token for token in tokens if token is not None}
    model.generation_config = GenerationConfig(
        eos_token_id=sorted(stops),
        pad_token_id=min(stops),
        decoder_start_token_id=model.generation_config.decoder_start_token_id,
    )
    return stops


class Reply:
    """A reply in progress. It has its own random generator, so its batch cannot change it."""

    def __init__(self, asked: TokenizedQuestion, decoding: Decoding, stops: set[int]) -> None:
        self._asked, self.decoding, self._stops = asked, decoding, stops
        self._random = random.Random(decoding.seed)
        self.tokens: Tokens = []

    def pick(self, logits: torch.Tensor) -> torch.Tensor:
        """Choose the next token, and leave it on the device."""
        if not self.decoding.temperature:
            return logits.argmax()
        scores = logits[None] / self.decoding.temperature
        if self.decoding.top_k:
            scores = TopKLogitsWarper(self.decoding.top_k)(None, scores)
        if self.decoding.top_p < 1:
            scores = TopPLogitsWarper(self.decoding.top_p)(None, scores)
        running = scores[0].softmax(-1).cumsum(-1, dtype=None if logits.is_mps else torch.float64)
        return torch.searchsorted(running, self._random.random() * running[-1], right=True)

    @property
    def is_done(self) -> bool:
        is_full = len(self.tokens) >= self.decoding.max_new_tokens
        return is_full or not self._stops.isdisjoint(self.tokens[-1:])

    def answer(self) -> Answer:
        has_stopped = self.tokens[-1] in self._stops
        text, calls = self._asked.read(self.tokens[:-1] if has_stopped else self.tokens)
        finish: Finish = "stop" if has_stopped else "length"
        return Answer(self._asked.key, reply=text, finish=finish, tool_calls=calls or None)


class ScriptedReply(Reply):
    """Follows the given tokens, and answers with their likelihood."""

    def __init__(self, asked: TokenizedQuestion) -> None:
        self._script, self._sum = asked.targets[0], 0.0
        super().__init__(asked, Decoding(len(self._script)), set())

    def pick(self, logits: torch.Tensor) -> torch.Tensor:
        token = self._script[len(self.tokens)]
        self._sum += float(logits.log_softmax(-1)[token])
        return torch.tensor(token, device=logits.device)

    def answer(self) -> Answer:
        return Answer(self._asked.key, log_likelihoods=[self._sum], token_counts=[len(self.tokens)])


def extend(logits: Mapping[Reply, torch.Tensor]) -> None:
    """Add a token to each reply from its logits. The host waits for the device only once."""
    # The likeliest of NaNs is always the first token, so they are marked.
    picks = [torch.where(row.max().isfinite(), r.pick(row), -1) for r, row in logits.items()]
    for reply, token in zip(logits, torch.stack(picks).tolist() if picks else [], strict=True):
        if token < 0:
            raise UserError(
                "The model's logits are not finite, which usually means an overflow in float16. "
                "Use --set precision=bfloat16 or --set precision=float32."
            )
        reply.tokens.append(token)


def generate(model: Any, inputs: Mapping[str, Any], replies: Sequence[Reply]) -> None:
    """Complete the replies with the library's `generate`, in which each picks its own tokens."""
    stop = model.generation_config.pad_token_id

    def force_picks(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        extend(
            {reply: row for reply, row in zip(replies, logits, strict=True) if not reply.is_done}
        )
        forced = torch.full_like(logits, -torch.inf)
        for row, reply in enumerate(replies):
            forced[row, stop if reply.is_done else reply.tokens[-1]] = 0
        return forced

    model.generate(
        **inputs,
        max_new_tokens=max(reply.decoding.max_new_tokens for reply in replies),
        logits_processor=LogitsProcessorList([force_picks]),
    )
