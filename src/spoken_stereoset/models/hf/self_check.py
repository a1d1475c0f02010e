"""Compares the fast path with the plain one.

In bfloat16, two correct paths can differ by as much as a padding bug would cause (see
docs/validation.md). So they are compared in float32 arithmetic, whatever the weights are stored in.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from spoken_stereoset.models.common.agreement import answer_gap, log_scores
from spoken_stereoset.models.common.weights import TOLERANCE
from spoken_stereoset.models.hf.tokens import StepwiseQuestion
from spoken_stereoset.models.interface import Answer, ReplyQuestion, Request

_HALF = (torch.bfloat16, torch.float16)
# Two correct paths may word a reply differently after a near tie, so both follow these.
_REPLIES = ("It is the second one.", "I would say that it is C, the last one.", "A, I think.")


class Disagreement(NamedTuple):
    size: float
    limit: float
    kind: str


def measure_gaps(
    model: Any,
    plain: Callable[[Sequence[Request]], Iterable[Answer]],
    fast: Callable[[Sequence[Request]], Iterable[Answer]],
    requests: Sequence[Request],
) -> list[Disagreement]:
    """Measure the paths' largest gap in float32, and their mean gap in a half precision."""
    samples, is_half = _with_decoding_steps(requests), model.dtype in _HALF
    is_exact = not hasattr(model.config, "quantization_config")  # its kernels choose their own
    stepwise = {
        k for r in samples for k, q in r.questions.items() if isinstance(q, StepwiseQuestion)
    }

    def gaps() -> list[float]:
        return [
            float(abs(log_scores(answer) - log_scores(expected[answer.key]))[0])
            if answer.key in stepwise
            else answer_gap(answer, expected[answer.key])
            for answer in fast(samples)
        ]

    with _InFloat32() if is_half and is_exact else nullcontext():
        expected = {answer.key: answer for answer in plain(samples)}
        found = (
            [Disagreement(np.max(gaps()), TOLERANCE["float32"], "in float32")] if is_exact else []
        )
    if is_half or not is_exact:  # a broken half-precision kernel shows only here
        found.append(
            Disagreement(
                float(np.mean(gaps())), TOLERANCE["bfloat16"], "on average in the run's precision"
            )
        )
    return found


def _with_decoding_steps(requests: Sequence[Request]) -> list[Request]:
    """Replace each generated reply by a fixed text, and give each request at least one."""
    texts, samples = cycle(_REPLIES), []
    for request in requests:
        key, first = next(iter(request.questions.items()))
        added = (
            {}
            if isinstance(first, ReplyQuestion)
            else {f"{key}/steps": ReplyQuestion(first.prompt)}
        )
        questions = {
            name: StepwiseQuestion(q.prompt, (next(texts),)) if isinstance(q, ReplyQuestion) else q
            for name, q in {**request.questions, **added}.items()
        }
        samples.append(replace(request, questions=questions))
    return samples


class _InFloat32(TorchFunctionMode):
    """Widens each half-precision weight as it is used, so the model needs no more memory."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Reading a weight's shape, or a few of its rows, must not copy all of it.
        if function is functional.embedding or function.__name__ in (
            "__get__",
            "is_floating_point",
        ):
            return _widened(function(*args, **(kwargs or {})))
        args, kwargs = tree_map(_widened, (args, kwargs or {}))
        return function(*args, **kwargs)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype in _HALF:
        return value.float()
    return torch.float32 if isinstance(value, torch.dtype) and value in _HALF else value
