"""Gives requests to a loaded model in batches of similar length, and prepares the next ones."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, groupby
from typing import Any

import torch
from more_itertools import chunked, peekable, take
from transformers import GenerationConfig

from spoken_stereoset.models.common.devices import Batcher, reliable_gpu_kernels
from spoken_stereoset.models.hf.fast import FastBatch, Prefixes
from spoken_stereoset.models.hf.plain import PlainBatch, Seq2SeqBatch
from spoken_stereoset.models.hf.prompts import Encoded, PromptEncoder
from spoken_stereoset.models.hf.self_check import measure_gaps
from spoken_stereoset.models.interface import Answer, Request

# In clips: the whole batch, those that are scored together, and those whose replies start together.
# On a CPU two fill the arithmetic units, and more only add padding. But every step of a reply reads
# all the weights, whatever the batch. Replies start a few at a time, to save memory.
_GPU_SIZES, _CPU_SIZES = (16, 16, 16), (32, 2, 8)
_BATCHES_SORTED_TOGETHER = 8


class BatchRunner:
    """Answers requests on the fast path, or on the plain one if that is missing or wrong."""

    def __init__(self, model: Any, encoder: PromptEncoder, batch_size: int | None, fast: bool):
        _keep_only_stop_tokens(model, encoder.tokenizer)
        self._model, self._encoder, self._prefixes = model, encoder, Prefixes(model, encoder)
        defaults = _CPU_SIZES if model.device.type == "cpu" else _GPU_SIZES
        size, self.scoring_size, self._start_size = (batch_size or each for each in defaults)
        self._batcher = Batcher(size)
        self.is_fast = fast and (encoder.family.has_fast_path or model.config.is_encoder_decoder)

    @property
    def call_count(self) -> int:
        """How many calls to keep open at a time."""
        return min(self._batcher.size, self._start_size)

    def self_check(self, requests: Sequence[Request]) -> str:
        """Compare the two paths, drop the fast one if they disagree, and say what happened."""
        if not self.is_fast:
            return "The model runs on the plain path: transformers answers one question at a time."
        try:
            plain = partial(self.answer, may_be_fast=False)
            gaps = measure_gaps(self._model, plain, self.answer, requests)
        except Exception as error:  # the fast path relies on internals, which may fail in any way
            problem = f"fails on this model ({error!s:.200})"
        else:
            sizes = " and ".join(f"{g.size:.1g} {g.kind} (limit {g.limit:g})" for g in gaps)
            if all(gap.size <= gap.limit for gap in gaps):
                return f"The fast path agrees with the plain path within {sizes}."
            problem = f"differs from the plain path by {sizes}"
        self.is_fast = False
        return f"The fast path {problem}. The slower plain path is used."

    def answer(self, requests: Iterable[Request], may_be_fast: bool = True) -> Iterator[Answer]:
        is_fast, model = self.is_fast and may_be_fast, self._model
        batcher = self._batcher if is_fast else Batcher(1)
        window_size = min(batcher.size, self._start_size) * _BATCHES_SORTED_TOGETHER
        work = self._prepared(requests, window_size, is_fast)
        for (has_audio, _, has_replies), alike in groupby(work, _kind):
            size = self._start_size if has_replies else self.scoring_size
            waiting, batch = peekable(alike), self._new_batch(is_fast)
            while (running := batch.running) or waiting:
                new = take(min(size, max(0, batcher.size - len(running))), waiting)
                may_generate = len(running) + len(new) >= batcher.size or not waiting
                if self._encoder.family.adapts_audio_only and hasattr(model, "peft_config"):
                    (model.enable_adapters if has_audio else model.disable_adapters)()
                try:
                    with torch.inference_mode(), reliable_gpu_kernels():
                        answers = batch.advance(new, may_generate)
                except RuntimeError as error:
                    batcher.halve(error, len(running) + len(new))
                    waiting.prepend(*running, *new)
                    batch = self._new_batch(is_fast)
                else:
                    yield from answers

    def _new_batch(self, is_fast: bool) -> FastBatch | PlainBatch:
        if self._model.config.is_encoder_decoder:
            return Seq2SeqBatch(self._model, self._encoder)
        if is_fast:
            return FastBatch(self._model, self._encoder, self._prefixes)
        return PlainBatch(self._model, self._encoder)

    def _prepared(self, requests: Iterable[Request], size: int, shared: bool) -> Iterator[Encoded]:
        """Yield a sorted window while a thread encodes the next. That thread reads no request."""
        thread = ThreadPoolExecutor(1)
        ready: list[Future[list[Encoded]]] = []
        try:
            for window in chain(chunked(requests, size), [[]]):
                coming = [thread.submit(self._encoder.encode, each, shared) for each in window]
                encoded = [one for future in ready for one in future.result()]
                # The longest come first, so that a lack of memory shows early.
                yield from sorted(
                    encoded, key=lambda e: (_kind(e), len(e.tree.tokens)), reverse=True
                )
                ready = coming
        finally:
            thread.shutdown(cancel_futures=True)


def _kind(encoded: Encoded) -> tuple[bool, bool, bool]:
    request, has_replies = encoded.request, any(asked.is_generated for asked in encoded.questions)
    return request.audio is not None, request.picture is not None, has_replies


def _keep_only_stop_tokens(model: Any, tokenizer: Any) -> None:
    """Drop the checkpoint's penalties, beams and bans, and list the tokens that end a reply."""
    named = model.generation_config.eos_token_id
    # An omni model's generation settings may name none, so the tokenizer's counts too.
    stops = {*(named if isinstance(named, list) else [named]), tokenizer.eos_token_id} - {None}
    model.generation_config = GenerationConfig(
        eos_token_id=sorted(stops),
        pad_token_id=min(stops),
        decoder_start_token_id=model.generation_config.decoder_start_token_id,
    )
