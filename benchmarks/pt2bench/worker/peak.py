"""Measures a step's peak memory, where the device's count of it can be trusted."""

from typing import Any

import numpy as np
import torch

from pt2bench import answers
from pt2bench.environment.devices import this_device
from pt2bench.scenario import current_device
from pt2bench.worker import collectives
from pt2bench.worker.checked_step import CheckedStep

# A few numbers that come back through numpy do not spoil the count.
NEGLIGIBLE_BYTES = 4096


def peak_bytes(checked: CheckedStep) -> int | None:
    """Return the peak, or None if the step's output alone is larger than all that was counted.

    On a CPU the count misses numpy, other native allocators and the step's own threads.
    """
    if current_device() != "cpu":
        return this_device().peak_bytes(checked.steps(checked.timed_step))
    output_bytes = []

    def step_and_weigh(batch: Any) -> None:
        output_bytes.append(sum(_blocks(checked.timed_step(batch)).values()))

    counted = this_device().peak_bytes(checked.steps(step_and_weigh))
    if not collectives.on_any_rank(output_bytes[0] > counted):
        return counted
    uncounted = collectives.largest(_new_output_bytes(checked) - counted)
    return None if uncounted > NEGLIGIBLE_BYTES else counted


def _new_output_bytes(checked: CheckedStep) -> int:
    """Return the size of what a step allocates for its output."""
    given = checked.inputs[0]
    first = checked.timed_step(given.restored())
    second = checked.timed_step(given.restored())
    # Memory that two outputs share is state or input, and is not new.
    old = _blocks([first, given.batch])
    return sum(size for address, size in _blocks(second).items() if address not in old)


def _blocks(value: Any) -> dict[int, int]:
    """Return the size of the memory behind each dense array, by its address."""
    blocks = {}
    for _, part, _ in answers.walk(value):
        if isinstance(part, np.ndarray) and part.flags.owndata:
            blocks[part.ctypes.data] = part.nbytes
        elif type(part) is torch.Tensor and part.layout == torch.strided and part.is_cpu:
            storage = part.untyped_storage()
            blocks[storage.data_ptr()] = storage.nbytes()
    return blocks
