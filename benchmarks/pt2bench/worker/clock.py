"""Clocks: the mean time of a step over whole passes of the stream, and memory bandwidth."""

import os

import torch

from pt2bench.environment.devices import Device
from pt2bench.scenario import Step

BANDWIDTH_BYTES = 512 << 20


def move_to_cpu(turn: int) -> None:
    """Start from the same CPU as the other variants this round; on a shared host they differ."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {sorted(allowed)[turn % len(allowed)]})
    os.sched_setaffinity(0, allowed)


def bandwidth(device: Device) -> float:
    """Bytes a second: the best of streaming reads and in-place updates of a large buffer."""
    buffer = torch.ones(BANDWIDTH_BYTES // 4, device=device.name)
    streams: list[tuple[Step, int]] = [(torch.sum, 1), (torch.Tensor.neg_, 2)]
    return max(
        crossings * BANDWIDTH_BYTES / device.seconds(stream, [buffer])
        for stream, crossings in streams * 5
    )
