"""All that differs between a CPU and a GPU. Only the methods that workers call import torch."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from pt2bench.environment.machine import available_memory
from pt2bench.scenario import Step, current_device

STEP_MARK = "pt2bench step"


class Device:
    """A CPU, which other devices override."""

    name, timer, collectives, fbgemm_wheel = "cpu", "perf_counter", "gloo", "fbgemm-gpu-cpu"
    needs: tuple[str, ...] = ()
    environment: ClassVar = {"CUDA_VISIBLE_DEVICES": ""}
    runs_triton, runs_native = False, True
    survives_fork = True
    """A process that has used it can still fork workers, so they can share one set-up."""

    def free_bytes(self) -> float:
        return available_memory()

    def claim(self, local_rank: int) -> bool:
        """Take this rank's own device; False if there are too few."""
        return True

    def seconds(self, step: Step, calls: Sequence[Any]) -> float:
        start = time.perf_counter()
        for batch in calls:
            step(batch)
        return time.perf_counter() - start

    def peak_bytes(self, steps: Iterable[Callable[[], object]]) -> int:
        """The most that any of them holds beyond what was live before it."""
        from torch import profiler

        from pt2bench.environment.torch_private import profiler_events

        with profiler.profile(activities=[profiler.ProfilerActivity.CPU], profile_memory=True) as p:
            for step in steps:
                with profiler.record_function(STEP_MARK):
                    step()
        peak = held = 0
        for event in profiler_events(p):
            if event.name() == STEP_MARK:
                held = 0
            elif event.name() == "[memory]":
                peak = max(peak, held := held + event.nbytes())
        return peak


class Cuda(Device):
    name, timer, collectives, fbgemm_wheel = "cuda", "cuda-events", "nccl", "fbgemm-gpu"
    needs = ("cuda",)
    environment: ClassVar = {}
    survives_fork, runs_triton, runs_native = False, True, False

    def free_bytes(self) -> float:
        return float("inf")

    def claim(self, local_rank: int) -> bool:
        import torch

        if exists := local_rank < torch.cuda.device_count():
            torch.cuda.set_device(local_rank)
        return exists

    def seconds(self, step: Step, calls: Sequence[Any]) -> float:
        import torch

        milliseconds = 0.0
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for batch in calls:
            self._cache_flusher.zero_()
            start.record()
            step(batch)
            end.record()
            end.synchronize()
            milliseconds += start.elapsed_time(end)
        return milliseconds / 1e3

    @functools.cached_property
    def _cache_flusher(self) -> Any:
        import torch

        size = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        return torch.empty(2 * size, dtype=torch.int8, device="cuda")

    def peak_bytes(self, steps: Iterable[Callable[[], object]]) -> int:
        import torch

        peak = 0
        for step in steps:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            step()
            peak = max(peak, torch.cuda.max_memory_allocated() - before)
        return peak


DEVICES: dict[str, Device] = {"cpu": Device(), "cuda": Cuda()}


def this_device() -> Device:
    """In a worker."""
    return DEVICES[current_device()]
