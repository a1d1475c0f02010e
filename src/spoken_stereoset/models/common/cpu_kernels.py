"""Faster kernels for an x86 CPU. They all ship with torch, and the precision stays the same."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_CPU = torch.cpu.get_capabilities()
# There MKL, which torch uses, reaches under half of oneDNN's speed. On older ones it is the faster.
_IS_RECENT_AMD = "AMD" in str(_CPU.get("cpu_name")) and bool(_CPU.get("avx512_bf16"))
_FEW_ROWS = 64  # as in a decoding step
_QUERIES_TOGETHER = 256  # their scores stay in the processor's cache
_PACKING_ERROR = 1e-6  # relative; float32 rounds a layer's sums by as much


def pack_linear_layers(model: Any) -> None:
    """Store the float32 weights that 16 bits can hold as FBGEMM's packed float16 matrices.

    Most models are published in half precision, so theirs can. The arithmetic stays in float32.
    A decoding step mostly waits for the weights, so it is much faster with half of the bytes.
    """
    if model.device.type != "cpu" or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return
    for name, layer in model.named_modules():
        # Some kinds of adapter read the weights of their base layer.
        if type(layer) is not torch.nn.Linear or name.endswith("base_layer"):
            continue
        weight = layer.weight.data
        if weight.dtype == torch.float32 and _fits_float16(weight):
            packed = torch.ops.quantized.linear_prepack_fp16(weight, layer.bias)
            layer.forward = partial(_packed_linear, packed)  # type: ignore[method-assign]
            # This frees the weights. Any code that still used them would get NaN, and be refused.
            layer.weight = torch.nn.Parameter(torch.tensor(torch.nan).expand_as(weight), False)


def _fits_float16(weight: torch.Tensor) -> bool:
    return bool(weight.half().float().sub_(weight).norm() <= _PACKING_ERROR * weight.norm())


def _packed_linear(packed: Any, rows: torch.Tensor) -> Any:
    return torch.ops.quantized.linear_dynamic_fp16.default(rows, packed)


def fast_cpu_kernels(model: Any) -> AbstractContextManager[Any]:
    """Send other linear layers and long attention to oneDNN, on this thread, where it is faster."""
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    is_faster = _IS_RECENT_AMD and has_both and model.device.type == "cpu"
    return _ByOneDnn() if is_faster else nullcontext()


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
    return is_native and is_square and query.shape[-2] >= _QUERIES_TOGETHER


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
