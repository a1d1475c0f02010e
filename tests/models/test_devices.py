"""What is said about the device, and which kernels run. tests/gpu has the checks on a real GPU."""

import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

from spoken_stereoset.models.common import cpu_kernels, devices
from spoken_stereoset.models.common.devices import announce, reliable_gpu_kernels


@pytest.mark.skipif(torch.accelerator.is_available(), reason="torch can use this machine's GPU")
@pytest.mark.parametrize(
    ("listing", "device", "warns"),
    [("GPU 0: NVIDIA H100", None, True), ("GPU 0: NVIDIA H100", "cpu", False), ("", None, False)],
)
def test_the_device_is_announced_and_so_is_an_unusable_gpu(
    monkeypatch, tmp_path, capsys, listing, device, warns
):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    announce("model", device, "float32")
    said = capsys.readouterr().err
    assert "cpu in float32" in said
    assert ("GPU that torch" in said) == warns


@pytest.mark.skipif(sys.platform != "linux", reason="reads the report of GNU OpenMP")
def test_idle_threads_sleep():
    environment = {k: v for k, v in os.environ.items() if k != "OMP_WAIT_POLICY"}
    command = [sys.executable, "-c", "import spoken_stereoset, torch"]
    ran = subprocess.run(
        command, env=environment | {"OMP_DISPLAY_ENV": "VERBOSE"}, capture_output=True
    )
    assert b"GOMP_SPINCOUNT = '0'" in ran.stderr


def test_cudnn_attention_and_tf32_are_off_only_while_a_model_runs():
    def state():
        return torch.backends.cuda.cudnn_sdp_enabled(), torch.backends.cudnn.conv.fp32_precision

    assert state() == (True, "tf32")
    with reliable_gpu_kernels():
        assert state() == (False, "ieee")
    assert state() == (True, "tf32")


@pytest.mark.parametrize(
    "options", [{}, {"scale": 1.0}, {"is_causal": True}, {"attn_mask": torch.eye(300).bool()}]
)
@torch.inference_mode()
def test_the_cpu_kernels_compute_what_torch_does(monkeypatch, options):
    monkeypatch.setattr(cpu_kernels, "_IS_RECENT_AMD", True)
    torch.manual_seed(0)
    rows, weights, bias = torch.randn(2, 3, 8, 300).mT, torch.randn(3, 8, 8) / 3, torch.randn(8)

    def attend():
        projected = [functional.linear(rows, weight.T, bias) for weight in weights]
        return functional.scaled_dot_product_attention(*projected, **options)

    with cpu_kernels.fast_cpu_kernels(rows):
        ours = attend()
    torch.testing.assert_close(ours, attend(), atol=1e-4, rtol=0)


@pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="needs FBGEMM")
@pytest.mark.parametrize(
    ("scale", "stored", "is_packed"),
    [
        (1, torch.bfloat16, True),
        (1, torch.float16, True),
        (1, torch.float32, False),
        (1e-6, torch.bfloat16, False),  # under float16's range
        (1e6, torch.bfloat16, False),  # over it
    ],
)
@torch.no_grad()
def test_only_weights_that_lose_nothing_are_packed(scale, stored, is_packed):
    torch.manual_seed(0)
    model, rows = torch.nn.Sequential(torch.nn.Linear(40, 24)), torch.randn(2, 40, 3).mT / scale
    model.device, model[0].weight.data = rows.device, (scale * model[0].weight).to(stored).float()
    expected = model(rows)
    cpu_kernels.pack_linear_layers(model)
    torch.testing.assert_close(model(rows), expected, atol=2e-6, rtol=0)
    assert model[0].weight.isnan().all() == is_packed


@pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "float32"), ("mps", "bfloat16"), ("cuda:0", "bfloat16")]
)
def test_every_gpu_gets_half_precision(monkeypatch, device, precision):
    monkeypatch.setattr(devices, "checked_device", torch.device)
    # As on a T4 or V100.
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    assert devices.default_precision(device) == precision
