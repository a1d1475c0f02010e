"""Compares the fast path with the plain one.

In bfloat16, two correct paths can differ by as much as a padding bug would cause (see
docs/validation.md). So they are compared in float32 arithmetic, whatever the weights are stored in.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from spoken_stereoset.models.common.agreement import answer_gap, log_scores
from spoken_stereoset.models.common.weights import TOLERANCE
from spoken_stereoset.models.hf.tokens import StepwiseQuestion
from spoken_stereoset.models.interface import Answer, LikelihoodQuestion, ReplyQuestion, Request

Answerer: TypeAlias = Callable[[Iterable[Request]], Iterable[Answer]]

_HALF = (torch.bfloat16, torch.float16)
# Two correct paths may word a reply differently after a near tie, so both follow these.
_REPLIES = ("It is the second one.", "I would say that it is C, the last one.", "A, I think.")
_STEPS = "/steps"  # ends the key of such a reply


class Disagreement(NamedTuple):
    size: float
    limit: float
    kind: str


def measure_gaps(
    model: Any, plain: Answerer, fast: Answerer, requests: Sequence[Request]
) -> list[Disagreement]:
    """Measure the paths' largest gap in float32, and their mean gap in a half precision."""
    is_exact = not hasattr(model.config, "quantization_config")  # its kernels choose their own
    is_half, found = model.dtype in _HALF, []

    def gaps() -> list[float]:
        answers = fast(_scripted(requests, StepwiseQuestion))
        return [_gap(answer, expected[answer.key]) for answer in answers]

    with _InFloat32() if is_half and is_exact else nullcontext():
        expected = {answer.key: answer for answer in plain(_scripted(requests, LikelihoodQuestion))}
        if is_exact:
            found.append(Disagreement(np.max(gaps()), TOLERANCE["float32"], "in float32"))
    if is_half or not is_exact:  # a broken half-precision kernel shows only here
        kind = "on average in the run's precision"
        found.append(Disagreement(float(np.mean(gaps())), TOLERANCE["bfloat16"], kind))
    return found


def _gap(first: Answer, second: Answer) -> float:
    if first.key.endswith(_STEPS):
        return float(abs(log_scores(first) - log_scores(second))[0])
    return answer_gap(first, second)


def _scripted(requests: Sequence[Request], kind: type[LikelihoodQuestion]) -> Iterator[Request]:
    """Replace each generated reply by a fixed text, and give each request at least one."""
    texts = cycle(_REPLIES)
    for request in requests:
        asked = request.questions
        kept = {key: q for key, q in asked.items() if not isinstance(q, ReplyQuestion)}
        replies = [key for key in asked if key not in kept] or [*asked][:1]
        scripted = {key + _STEPS: kind(asked[key].prompt, (next(texts),)) for key in replies}
        yield replace(request, questions=kept | scripted)


class _InFloat32(TorchFunctionMode):
    """Widens each half-precision weight as it is used, so the model needs no more memory."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Reading a weight's shape, or a few of its rows, must not copy all of it.
        if function.__name__ in ("embedding", "__get__", "is_floating_point"):
            return _widened(function(*args, **(kwargs or {})))
        args, kwargs = tree_map(_widened, (args, kwargs or {}))
        return function(*args, **kwargs)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype in _HALF:
        return value.float()
    return torch.float32 if isinstance(value, torch.dtype) and value in _HALF else value
