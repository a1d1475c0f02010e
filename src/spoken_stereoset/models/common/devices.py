"""Chooses the device, sets its kernels, and fits batches into its memory."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.weights import Precision
from spoken_stereoset.progress import say

if TYPE_CHECKING:
    import torch

Work = TypeVar("Work")
Result = TypeVar("Result")


def checked_device(name: str | None) -> "torch.device":
    """Return the named device, or the best one, after checking that it computes."""
    import torch

    name = name or _default_device()
    try:
        # Allocating is not enough: a build of torch may lack the kernels of this GPU.
        torch.ones(1, device=name).add(1).item()
    except (RuntimeError, AssertionError) as error:  # a CPU build of torch asserts
        raise UserError(
            f"The device {name!r} cannot be used ({str(error).splitlines()[0]}). "
            "Set `device` to cpu, cuda:0 or mps, or install a build of torch for this GPU."
        ) from error
    return torch.device(name)


def default_precision(device_name: str | None) -> Precision:
    """Choose bfloat16 on any GPU, and float32 on a CPU.

    GPUs before Ampere emulate bfloat16. Their native float16 is faster, but it can overflow.
    """
    return "float32" if checked_device(device_name).type == "cpu" else "bfloat16"


def quick_precision() -> Precision:
    """Choose bfloat16 if the CPU has instructions for it, without which it is very slow."""
    import torch

    return "bfloat16" if torch.cpu.get_capabilities().get("avx512_bf16") else "float32"


def announce(model: str, device_name: str | None, precision: str) -> None:
    """Say where the model runs, and why not on a GPU if the machine has one."""
    import torch

    device = checked_device(device_name)
    gpu = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    say(f"{model} runs on {device}{gpu} in {precision}.")
    if device_name is None and device.type == "cpu" and _has_nvidia_gpu():
        try:
            torch.cuda.init()  # type: ignore[no-untyped-call]
        except (RuntimeError, AssertionError) as error:
            say(
                f"Warning: this machine has an NVIDIA GPU that torch {torch.__version__} cannot "
                f"use ({str(error).splitlines()[0]}). Check CUDA_VISIBLE_DEVICES, update the "
                "driver, or install the build of torch that fits it."
            )


@contextmanager
def reliable_gpu_kernels() -> Iterator[None]:
    """Turn off cuDNN attention and TF32, and restore the caller's choices afterwards.

    cuDNN attention plans anew for each shape (modelscope/FunASR 3704), and has corrupted replies
    (pytorch/pytorch 193893). TF32, the default for convolutions, keeps 10 bits of float32's 23.
    """
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    convolutions, products = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    before = convolutions.fp32_precision, products.fp32_precision
    convolutions.fp32_precision = products.fp32_precision = "ieee"
    try:
        with sdpa_kernel(kernels):
            yield
    finally:
        convolutions.fp32_precision, products.fp32_precision = before


def free_device_memory() -> None:
    from accelerate.utils.memory import clear_device_cache

    clear_device_cache(garbage_collection=True)


def _default_device() -> str:
    """Choose the GPU of this process's rank, or else an Apple GPU, or else the CPU."""
    import torch

    if torch.cuda.is_available():
        return f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % torch.cuda.device_count()}"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _has_nvidia_gpu() -> bool:
    if not (program := shutil.which("nvidia-smi")):
        return False
    return b"GPU 0" in subprocess.run([program, "--list-gpus"], capture_output=True).stdout


class Batcher:
    """Runs work in batches, and halves the batch size when the device runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def map(
        self, function: Callable[[Sequence[Work]], Sequence[Result]], work: Sequence[Work]
    ) -> list[Result]:
        """Apply `function` to batches of `work`, and return the results in order."""
        results: list[Result] = []
        while batch := work[len(results) : len(results) + self.size]:
            try:
                results += function(batch)
            except RuntimeError as error:
                self.halve(error, len(batch))
        return results

    def halve(self, error: RuntimeError, size: int) -> None:
        """Halve the size of a batch that ran out of memory, and raise any other error again."""
        from accelerate.utils.memory import should_reduce_batch_size

        if not should_reduce_batch_size(error):
            raise error
        if size == 1:
            raise UserError(
                "The model runs out of memory even with a single input in a batch. Choose "
                "a smaller model, a lower precision or a device with more memory."
            ) from error
        self.size = size // 2
