"""Sends linear layers and long attention on an x86 CPU to oneDNN.

torch gives them to MKL, which on AMD processors reaches under half of oneDNN's speed. Both ship
with torch, and the precision stays the same.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_CPU = torch.cpu.get_capabilities()
# On an AMD processor without these instructions, torch's attention was 1.6 times faster than ours.
_IS_RECENT_AMD = "AMD" in str(_CPU.get("cpu_name")) and bool(_CPU.get("avx512_bf16"))
_FEW_ROWS = 64  # as in a decoding step
_QUERIES_TOGETHER = 256  # their scores stay in the processor's cache


def fast_cpu_kernels(model: Any) -> AbstractContextManager[Any]:
    """Return the context in which to run `model` without gradients. It affects this thread."""
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return _ByOneDnn() if has_both and model.device.type == "cpu" else nullcontext()


class _ByOneDnn(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # torch sends bfloat16 linear layers to oneDNN by itself.
        if function is functional.linear and args[0].dtype == torch.float32:
            return _linear(*args, **kwargs)
        if function is functional.scaled_dot_product_attention and _is_long(*args, **kwargs):
            query, key, value = args
            return _attention(query, key, value, kwargs.get("scale"))
        return function(*args, **kwargs)


def _linear(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
    # oneDNN copies its second operand into a layout of its own, so a few rows go there.
    if bias is None and 0 < rows.shape[:-1].numel() <= _FEW_ROWS < weight.shape[0]:
        flat = rows.reshape(-1, rows.shape[-1]).contiguous()
        product = torch.ops.mkldnn._linear_pointwise(weight, flat, None, "none", [], "")
        return product.T.contiguous().view(*rows.shape[:-1], -1)
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _is_long(query: torch.Tensor, *others: Any, **options: Any) -> bool:
    """Whether this is unmasked attention over many queries, as in an audio encoder."""
    is_native = query.dtype in (torch.float32, torch.bfloat16)
    is_plain = (
        len(others) == 2 and options.get("attn_mask") is None and not options.get("is_causal")
    )
    is_square = is_plain and all(other.shape == query.shape for other in others)
    return _IS_RECENT_AMD and is_native and is_square and query.shape[-2] >= _QUERIES_TOGETHER


def _attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None
) -> torch.Tensor:
    scaled = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    heads = (each.flatten(end_dim=-3).contiguous() for each in (scaled, key, value.mT))
    parts = [
        _linear(_linear(part, keys).softmax(-1), values)
        for queries, keys, values in zip(*heads, strict=True)
        for part in queries.split(_QUERIES_TOGETHER)
    ]
    return torch.cat(parts).view(query.shape)
