"""Measures how fast this device streams memory, and how fast it multiplies matrices."""

import functools
import math
from collections.abc import Iterator

import torch

from pt2bench.environment.devices import Device
from pt2bench.scenario import Step

BUFFER_BYTES = 512 << 20
REPEATS = 5
MATMUL_REPEATS = 12
MATMUL_SIDES = {"cpu": (512, 1024), "cuda": (4096, 8192)}


def bandwidth(device: Device) -> float:
    """Return bytes a second: the best of streaming reads and in-place updates of a large buffer."""
    buffer = torch.ones(BUFFER_BYTES // 4, device=device.name)
    device.seconds(torch.sum, [buffer])  # On a GPU, the first call also loads its kernel.
    one_read_seconds = device.seconds(torch.sum, [buffer])
    calls = [buffer] * math.ceil(device.turn_seconds / one_read_seconds)
    total_bytes = BUFFER_BYTES * len(calls)

    rates = []
    for _ in range(REPEATS):
        rates.append(total_bytes / device.seconds(torch.sum, calls))
        # An update moves each byte twice.
        rates.append(2 * total_bytes / device.seconds(torch.Tensor.neg_, calls))
    return max(rates)


def matmul_rate(device: Device) -> float:
    """Return operations a second: the best that torch reaches on square float32 matrices."""
    rates = []
    for side in MATMUL_SIDES[torch.device(device.name).type]:
        for multiply, left in _products(side, device):
            device.seconds(multiply, [left])
            calls = [left] * math.ceil(device.turn_seconds / device.seconds(multiply, [left]))
            for _ in range(MATMUL_REPEATS):
                rates.append(2 * side**3 * len(calls) / device.seconds(multiply, calls))
    return max(rates)


def _products(side: int, device: Device) -> Iterator[tuple[Step, torch.Tensor]]:
    left, right, out = (torch.rand(side, side, device=device.name) for _ in range(3))
    yield functools.partial(torch.mm, mat2=right, out=out), left
    # On AMD's processors, oneDNN can be twice as fast as the library behind `torch.mm`.
    if device.name == "cpu" and torch.backends.mkldnn.is_available():
        yield (
            functools.partial(torch.ops.aten.mkldnn_linear, weight=right.to_mkldnn()),
            left.to_mkldnn(),
        )
