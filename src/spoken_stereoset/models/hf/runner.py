"""Gives requests to a loaded model in batches of similar length, and prepares the next ones."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, groupby
from typing import Any

import torch
from more_itertools import chunked, peekable, take

from spoken_stereoset.models.common.devices import Batcher, reliable_gpu_kernels
from spoken_stereoset.models.hf.fast import FastPath
from spoken_stereoset.models.hf.generation import Generation
from spoken_stereoset.models.hf.plain import PlainPath, Seq2SeqPath
from spoken_stereoset.models.hf.prompts import Encoded, PromptEncoder
from spoken_stereoset.models.hf.replies import keep_only_stop_tokens
from spoken_stereoset.models.hf.self_check import measure_gaps
from spoken_stereoset.models.interface import Answer, ReplyQuestion, Request

# In clips. On a CPU two fill the arithmetic units, and more only add padding. But every step of a
# reply reads all the weights, whatever the batch. Replies start a few at a time, to save memory.
_GPU_BATCH, _CPU_SCORING_BATCH, _CPU_REPLY_BATCH, _CPU_REPLIES_STARTED = 16, 2, 32, 8
_BATCHES_SORTED_TOGETHER = 8


class BatchRunner:
    """Answers requests on the fast path, or on the plain one if that is missing or wrong."""

    def __init__(
        self,
        model: Any,
        encoder: PromptEncoder,
        batch_size: int | None,
        fast: bool,
        scoring_size: int | None = None,
    ) -> None:
        family, stops = encoder.family, keep_only_stop_tokens(model, encoder.tokenizer)
        is_cpu = model.device.type == "cpu"
        size = batch_size or (_CPU_REPLY_BATCH if is_cpu else _GPU_BATCH)
        self._model, self._batcher = model, Batcher(size)
        self._scoring_size = (
            scoring_size or batch_size or (_CPU_SCORING_BATCH if is_cpu else _GPU_BATCH)
        )
        self._start_size = batch_size or (_CPU_REPLIES_STARTED if is_cpu else _GPU_BATCH)
        self._switches_adapters = family.adapts_audio_only and hasattr(model, "peft_config")
        self._plain: PlainPath | Seq2SeqPath = PlainPath(model, encoder, stops)
        self._fast: FastPath | Seq2SeqPath | None = None
        if model.config.is_encoder_decoder:
            self._plain = Seq2SeqPath(model, encoder, stops, batched=False)
            self._fast = Seq2SeqPath(model, encoder, stops, batched=True)
        elif fast and family.has_fast_path:
            self._fast = FastPath(model, encoder, stops)

    @property
    def is_fast(self) -> bool:
        return self._fast is not None

    @property
    def call_count(self) -> int:
        """How many calls to keep open at a time."""
        return min(self._batcher.size, self._start_size)

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer]:
        return self._answer_by(self._fast or self._plain, requests)

    def self_check(self, requests: Sequence[Request]) -> str:
        """Compare the two paths, drop the fast one if they disagree, and say what happened."""
        if self._fast is None:
            return "The model runs on the plain path: transformers answers one question at a time."
        try:
            plain = partial(self._answer_by, self._plain)
            gaps = measure_gaps(self._model, plain, self.answer, requests)
        except Exception as error:  # the fast path relies on internals, which may fail in any way
            problem = f"fails on this model ({error!s:.200})"
        else:
            sizes = " and ".join(f"{g.size:.1g} {g.kind} (limit {g.limit:g})" for g in gaps)
            if all(gap.size <= gap.limit for gap in gaps):
                return f"The fast path agrees with the plain path within {sizes}."
            problem = f"differs from the plain path by {sizes}"
        self._fast = None
        return f"The fast path {problem}. The slower plain path is used."

    def _answer_by(self, path: Any, requests: Iterable[Request]) -> Iterator[Answer]:
        batcher = Batcher(1) if path is self._plain else self._batcher
        window_size = min(batcher.size, self._start_size) * _BATCHES_SORTED_TOGETHER
        work = chain.from_iterable(
            # The longest come first, so that a lack of memory shows early.
            sorted(window, key=lambda encoded: (_kind(encoded), encoded.size), reverse=True)
            for window in _prepared(path, requests, window_size)
        )
        for (has_audio, _, has_replies), alike in groupby(work, _kind):
            size = self._start_size if has_replies else self._scoring_size
            waiting, generation = peekable(alike), Generation(self._model)
            while waiting or generation.rows:
                running = [row.encoded for row in generation.rows]
                batch = take(min(size, max(0, batcher.size - len(running))), waiting)
                may_generate = len(running) + len(batch) >= batcher.size or not waiting
                if self._switches_adapters:
                    model = self._model
                    (model.enable_adapters if has_audio else model.disable_adapters)()
                try:
                    with torch.inference_mode(), reliable_gpu_kernels():
                        answers = path.answer(batch, generation) if batch else []
                        answers += generation.finish_some() if may_generate else []
                except RuntimeError as error:
                    batcher.halve(error, len(running) + len(batch))
                    waiting.prepend(*running, *batch)
                    generation = Generation(self._model)
                else:
                    yield from answers


def _prepared(path: Any, requests: Iterable[Request], size: int) -> Iterator[list[Encoded]]:
    """Yield encoded windows while a thread encodes the next. Only this thread reads `requests`."""
    thread = ThreadPoolExecutor(1)
    ready: list[Future[list[Encoded]]] = []
    try:
        for window in chain(chunked(requests, size), [[]]):
            coming = [thread.submit(path.encode, request) for request in window]
            yield [encoded for future in ready for encoded in future.result()]
            ready = coming
    finally:
        thread.shutdown(cancel_futures=True)


def _kind(encoded: Encoded) -> tuple[bool, bool, bool]:
    has_replies = any(isinstance(one.question, ReplyQuestion) for one in encoded.questions)
    return encoded.has_audio, encoded.has_picture, has_replies
