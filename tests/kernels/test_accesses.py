"""The watch that all the kernels' tests run under notices what it is there for."""

import pytest
import torch
import triton.language as tl

from pt2bench_kernels.gpu.launch import Kernel

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="it watches the interpreter")


@Kernel
def move_kernel(values: tl.tensor, step: tl.int32, read: tl.int32, written: tl.int32):
    place = values + tl.program_id(0) * step + tl.arange(0, 4)
    tl.store(place + written, tl.load(place + read) + 1)


def test_programs_that_keep_apart_pass():
    values = torch.zeros(8)
    move_kernel((2, 1, 1), values=values, step=4, read=0, written=0)
    assert values.tolist() == [1] * 8


@pytest.mark.parametrize(
    ("step", "read", "written", "cause"),
    [
        (4, 3, 0, "outside all"),
        (4, -1, 0, "outside all"),
        (4, 0, 3, "outside all"),
        (3, 0, 0, "writes where another"),
        (4, 1, 0, "reads what another"),
    ],
)
def test_a_planted_fault_is_noticed(step, read, written, cause):
    values = torch.zeros(20)[5:15]
    with pytest.raises((AssertionError, RuntimeError), match=cause):
        move_kernel((2, 1, 1), values=values, step=step, read=read, written=written)
