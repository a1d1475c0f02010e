"""Computes the start of each row of the fast path, and reuses what is already known of it."""

import json
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch
from transformers import DynamicCache

from spoken_stereoset.models.hf.families import Inputs, backbone, position_shift
from spoken_stereoset.models.hf.plain import model_inputs
from spoken_stereoset.models.hf.prompts import PER_TOKEN_INPUTS, Encoded, PromptEncoder, StepRequest
from spoken_stereoset.models.hf.tokens import common_length
from spoken_stereoset.models.hf.tree_decoder import CachedPrefix, PrefixTree


@dataclass(frozen=True)
class Packed(Encoded):
    """The questions as a prefix, and a tree of all that follows it."""

    prefix: tuple[int, ...]
    media_in_prefix: bool  # if not, the prefix is the template's opening, which all clips share
    tree: PrefixTree
    step: StepRequest | None = None  # if the question is a step of a call

    @property
    def size(self) -> int:
        return len(self.tree.tokens)


class Prefixes:
    def __init__(self, model: Any, encoder: PromptEncoder) -> None:
        self._model, self._encoder = model, encoder
        # Audio may switch an adapter, and the self-check changes the precision.
        self._opening = lru_cache(8)(lambda tokens, has_audio, dtype: self._whole({}, tokens))
        self._before_first_line = lru_cache(8)(self._call_opening)

    def compute(self, packed: Packed) -> CachedPrefix:
        dtype = self._model.dtype
        if step := packed.step:
            opening = self._before_first_line(json.dumps(step.tools))
            tokens, known = step.cache.get(dtype) or (
                opening,
                self._opening(opening, packed.has_audio, dtype),
            )
            prefix = self._continued(packed, step, known, common_length([tokens, packed.prefix]))
            step.cache[dtype] = packed.prefix, prefix
            return prefix
        if packed.media_in_prefix:
            return self._whole(packed.inputs, packed.prefix)
        return self._opening(packed.prefix, packed.has_audio, dtype)

    def _call_opening(self, tools: str) -> tuple[int, ...]:
        """Find the tokens that all calls share: those of the system prompt and the tools."""
        lines = ([{"role": "user", "content": line}] for line in ("one", "2"))
        prompts = [self._encoder.chat_tokens(line, json.loads(tools)) for line in lines]
        return tuple(prompts[0][: common_length(prompts)])

    def _whole(self, inputs: Inputs, tokens: tuple[int, ...]) -> CachedPrefix:
        """Run the library's `forward` on one unpadded row, so it places the media itself."""
        cache = DynamicCache()
        if tokens:
            fitted = model_inputs(self._model, inputs, list(tokens))
            backbone(self._model)(**fitted, cache=cache, use_cache=True)
        return CachedPrefix(len(tokens), cache, position_shift(self._model) if inputs else 0)

    def _continued(
        self, packed: Packed, step: StepRequest, known: CachedPrefix, shared: int
    ) -> CachedPrefix:
        """Compute only what follows the `shared` tokens of a call that are known."""
        new, audio_token = list(packed.prefix[shared:]), self._encoder.audio_token
        features = {}
        if audio_token in new:
            alone = replace(step, messages=[{"role": "user", "content": step.audio}])
            [line] = self._encoder.encode_each(alone)
            if new.count(audio_token) != line.questions[0].prompt.count(audio_token):
                return self._whole(packed.inputs, packed.prefix)  # the template rewrote a turn
            features = {k: v for k, v in line.inputs.items() if k not in PER_TOKEN_INPUTS}
        cache = DynamicCache()
        for index, layer in enumerate(known.cache.layers):
            cache.update(layer.keys[..., :shared, :], layer.values[..., :shared, :], index)
        if new:
            features["position_ids"] = torch.arange(shared, len(packed.prefix))[None]
            fitted = model_inputs(self._model, features, new)
            backbone(self._model)(**fitted, cache=cache, use_cache=True)
        return CachedPrefix(len(packed.prefix), cache)
