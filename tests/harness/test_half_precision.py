"""With no declared tolerance, a 16-bit answer is allowed its rounding and no more."""

import pytest
import torch
import torch.nn.functional as F

from pt2bench.worker.check import Check
from support import with_rounding


def rms_norm(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def attention(x):
    return (x @ x.T / 64).softmax(-1) @ x


WORK = {
    "softmax": lambda x: (2 * x + 1).softmax(-1),
    "rms norm": rms_norm,
    "attention": attention,
    "mlp": lambda x: F.gelu(x @ x.T / 16) @ x,
    "sum": lambda x: x.sum(0),
    "one shared factor": lambda x: x * x.abs().mean().exp(),
}


def drawn(dtype):
    return torch.randn(64, 256, generator=torch.Generator().manual_seed(0)).to(dtype)


def in_float32(work):
    return lambda x: work(x.float()).to(x.dtype)


def recorded(reference, x, folder):
    return with_rounding(folder, lambda: reference, [x])


@pytest.mark.parametrize(("dtype", "fault"), [(torch.bfloat16, 1.05), (torch.float16, 1.008)])
@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_a_small_fault_is_wrong_and_a_fused_kernel_is_right(tmp_path, work, dtype, fault):
    x = drawn(dtype)
    expected = recorded(work, x, tmp_path)
    assert Check().mismatch({(): in_float32(work)(x)}, expected) is None
    assert Check().mismatch({(): work(x) * fault}, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_plain_16_bit_code_passes_against_a_reference_in_float32(tmp_path, work, dtype):
    x = drawn(dtype)
    assert Check().mismatch({(): work(x)}, recorded(in_float32(work), x, tmp_path)) is None
