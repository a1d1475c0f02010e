"""What the ONNX engines share."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from spoken_stereoset.errors import UserError

# espeak drops an ellipsis, a dash or a bracket, and joins the two words around an ellipsis.
PAUSE = re.compile(r"(\.{2,}|[\u2026\u2014()]|-{2,}|(?<= )[-\u2013](?= ))")
_PACE_STEP = 0.04


@lru_cache(maxsize=1)
def load_session(path: Path, device: str) -> Any:
    """A session on one thread: the samples' last bits depend on the number of threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    kind, _, index = device.partition(":")
    provider = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}.get(kind)
    if provider not in onnxruntime.get_available_providers():
        raise UserError(
            f"onnxruntime cannot use the device {device!r}. Use --device cpu, or for CUDA "
            "install onnxruntime-gpu in the place of onnxruntime."
        )
    try:
        return onnxruntime.InferenceSession(
            path, options, [(provider, {"device_id": index} if index else {})]
        )
    except Exception as error:  # onnxruntime's errors have no narrower base
        raise UserError(f"{path} could not be loaded ({error}). Replace the file.") from error


def pace(attempt: int) -> float:
    """The speed of an attempt: 1, 0.96, 1.04, 0.92... so that a deterministic engine varies."""
    return 1 + _PACE_STEP * ((attempt + 1) // 2) * (-1 if attempt % 2 else 1)
