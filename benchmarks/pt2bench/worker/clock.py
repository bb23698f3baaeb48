"""Clocks: the mean time of a step over whole passes of the stream, and memory bandwidth."""

import functools
import os
import time
from collections.abc import Sequence
from typing import Any

import torch

from pt2bench.scenario import Step

BANDWIDTH_BYTES = 512 << 20


def seconds_per_step(step: Step, batches: Sequence[Any], passes: int, device: str) -> float:
    calls = list(batches) * passes
    if device != "cpu":
        return _gpu_seconds(step, calls) / len(calls)
    start = time.perf_counter()
    for batch in calls:
        step(batch)
    return (time.perf_counter() - start) / len(calls)


def move_to_cpu(turn: int) -> None:
    """Start from the same CPU as the other variants this round; on a shared host they differ."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {sorted(allowed)[turn % len(allowed)]})
    os.sched_setaffinity(0, allowed)


def _gpu_seconds(step: Step, calls: Sequence[Any]) -> float:
    milliseconds = 0.0
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for batch in calls:
        _cache_flusher().zero_()
        start.record()
        step(batch)
        end.record()
        end.synchronize()
        milliseconds += start.elapsed_time(end)
    return milliseconds / 1e3


@functools.cache
def _cache_flusher() -> torch.Tensor:
    size = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    return torch.empty(2 * size, dtype=torch.int8, device="cuda")


def bandwidth(device: str) -> float:
    """Bytes a second: the best of streaming reads and in-place updates of a large buffer."""
    buffer = torch.ones(BANDWIDTH_BYTES // 4, device=device)
    streams: list[tuple[Step, int]] = [(torch.sum, 1), (torch.Tensor.neg_, 2)]
    return max(
        crossings * BANDWIDTH_BYTES / seconds_per_step(stream, [buffer], 1, device)
        for stream, crossings in streams * 5
    )
