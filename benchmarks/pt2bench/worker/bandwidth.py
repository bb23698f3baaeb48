"""How fast this device streams memory."""

import math

import torch

from pt2bench.environment.devices import Device
from pt2bench.scenario import Step

BANDWIDTH_BYTES = 512 << 20


def bandwidth(device: Device) -> float:
    """Bytes a second: the best of streaming reads and in-place updates of a large buffer."""
    buffer = torch.ones(BANDWIDTH_BYTES // 4, device=device.name)
    streams: list[tuple[Step, int]] = [(torch.sum, 1), (torch.Tensor.neg_, 2)]
    device.seconds(torch.sum, [buffer])  # On a GPU, the first call also loads its kernel.
    calls = [buffer] * math.ceil(device.slice_seconds / device.seconds(torch.sum, [buffer]))
    return max(
        crossings * BANDWIDTH_BYTES * len(calls) / device.seconds(stream, calls)
        for stream, crossings in streams * 5
    )
