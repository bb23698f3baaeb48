"""Measures how fast this device streams memory."""

import math

import torch

from pt2bench.environment.devices import Device

BUFFER_BYTES = 512 << 20
REPEATS = 5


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
