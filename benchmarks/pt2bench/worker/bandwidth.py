"""How fast this device streams memory."""

import torch

from pt2bench.environment.devices import Device
from pt2bench.scenario import Step

BANDWIDTH_BYTES = 512 << 20


def bandwidth(device: Device) -> float:
    """Bytes a second: the best of streaming reads and in-place updates of a large buffer."""
    buffer = torch.ones(BANDWIDTH_BYTES // 4, device=device.name)
    streams: list[tuple[Step, int]] = [(torch.sum, 1), (torch.Tensor.neg_, 2)]
    return max(
        crossings * BANDWIDTH_BYTES / device.seconds(stream, [buffer])
        for stream, crossings in streams * 5
    )
