"""All that differs between a CPU and a GPU. Only the methods that workers call import torch."""

import functools
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter  # By name, so that measured code cannot put another in its place.
from typing import Any, ClassVar

from pt2bench.environment.machine import available_memory
from pt2bench.environment.spans import covered
from pt2bench.scenario import Step, current_device
from pt2bench.units import human_bytes

STEP_MARK = "pt2bench step"
DEFAULT_POOL = (0, 0)
HOST_PASSES = 3
Calls = Iterable[Callable[[], object]]


class Device:
    """A CPU, which other devices override."""

    name = "cpu"
    timer = "perf_counter"
    """The name of the clock, as a run stores it."""
    collectives = "gloo"
    fbgemm_wheel = "fbgemm-gpu-cpu"
    needs: tuple[str, ...] = ()
    environment: ClassVar = {"CUDA_VISIBLE_DEVICES": ""}
    """The variables that each worker gets."""
    runs_triton = False
    runs_native = True
    survives_fork = os.environ.get("PT2BENCH_FRESH_WORKERS") != "1"
    """Whether a process that has used the device can still fork workers.

    The variable lets a CPU rehearse what a GPU's workers cost to start.
    """
    turn_seconds = 0.005
    """How long one turn should last."""
    worker_bytes = 0
    """The device memory that a worker holds before it has built anything, even while stopped."""
    shares_memory = True
    """Whether all workers and ranks use the same memory, and so can share their data."""
    has_graphs = False
    """Whether the device can replay CUDA graphs."""

    def free_bytes(self) -> float:
        return available_memory()

    def claim(self, local_rank: int) -> bool:
        """Take this rank's own device. Return False if there are too few."""
        return True

    def stepping(self, step: Step) -> Step:
        """Return the step, with whatever a loop on this device does before each step."""
        return step

    def staged(self, tensor: Any) -> Any:
        """Return a tensor as a data loader would hand it over, to be copied to the device."""
        return tensor

    def wait(self) -> None:
        """Wait until all queued work is done."""

    def seconds(self, step: Step, calls: Sequence[Any]) -> float:
        """Return the total time of the step on these batches.

        One clock covers them all, so the host may run ahead of the device between them.
        """
        self.wait()
        start = perf_counter()
        for batch in calls:
            step(batch)
        self.wait()
        return perf_counter() - start

    def split_seconds(self, one_pass: Callable[[], Calls]) -> dict[str, float]:
        """Return a step's time on the host and on the device, where those are different."""
        return {}

    def explain_out_of_memory(self, error: BaseException) -> str | None:
        """Explain the error if it is a lack of memory that other processes caused."""
        return None

    def peak_bytes(self, steps: Calls) -> int:
        """Return the most memory that any of the steps holds, beyond what was live before it."""
        from torch import profiler

        from pt2bench.environment.torch_private import profiler_events

        activities = [profiler.ProfilerActivity.CPU]
        with profiler.profile(activities=activities, profile_memory=True) as profile:
            for step in steps:
                with profiler.record_function(STEP_MARK):
                    step()
        peak = 0
        in_use = 0
        for event in profiler_events(profile):
            if event.name() == STEP_MARK:
                in_use = 0
            elif event.name() == "[memory]":
                in_use += event.nbytes()  # It is negative where memory is freed.
                peak = max(peak, in_use)
        return peak


class Cuda(Device):
    name = "cuda"
    timer = "cuda-queued"
    collectives = "nccl"
    fbgemm_wheel = "fbgemm-gpu"
    needs = ("cuda",)
    environment: ClassVar = {}
    runs_triton = True
    runs_native = False
    survives_fork = False
    shares_memory = False
    has_graphs = True
    turn_seconds = 0.05  # Long beside the one wait at its end.
    worker_bytes = 1 << 30  # A context, its libraries' kernels and their work space.

    @functools.cache  # noqa: B019  There is one, and it lives as long as the process.
    def free_bytes(self) -> float:  # type: ignore[override]
        """Return the GPU's free memory. With no GPU it is unlimited, and each row then says why."""
        code = "import torch; print(torch.cuda.mem_get_info()[0])"
        done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
        return float(done.stdout) if done.stdout else math.inf

    def claim(self, local_rank: int) -> bool:
        import torch

        if local_rank >= torch.cuda.device_count():
            return False
        torch.cuda.set_device(local_rank)
        return True

    def stepping(self, step: Step) -> Step:
        from torch.compiler import cudagraph_mark_step_begin

        def marked(batch: Any) -> Any:
            cudagraph_mark_step_begin()  # Or torch guesses, and may leave its fast path.
            return step(batch)

        return marked

    def staged(self, tensor: Any) -> Any:
        return tensor.pin_memory()  # A copy from pageable memory blocks, and overlaps nothing.

    def wait(self) -> None:
        import torch

        torch.cuda.synchronize()  # This waits for every stream.

    def split_seconds(self, one_pass: Callable[[], Calls]) -> dict[str, float]:
        figures = {"host_s": self._host_seconds(one_pass)}
        on_device = [self._device_seconds(step) for step in one_pass()]
        if any(on_device):
            figures["device_s"] = statistics.fmean(on_device)
        return figures

    def _host_seconds(self, one_pass: Callable[[], Calls]) -> float:
        """Return the time to queue a step: the mean over the batches of each one's median."""
        passes = []
        for _ in range(HOST_PASSES):
            passes.append([self._seconds_to_queue(step) for step in one_pass()])
        by_batch = zip(*passes, strict=True)
        return statistics.fmean(statistics.median(times) for times in by_batch)

    def _seconds_to_queue(self, step: Callable[[], object]) -> float:
        self.wait()  # A full queue would make the host wait for the device.
        start = perf_counter()
        step()
        return perf_counter() - start

    def _device_seconds(self, step: Callable[[], object]) -> float:
        """Return how long the GPU is busy with one step, without copies that restore its batch."""
        from torch import profiler

        from pt2bench.environment.torch_private import device_spans

        self.wait()
        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
            step()
            self.wait()
        return covered(device_spans(profile))

    def explain_out_of_memory(self, error: BaseException) -> str | None:
        import torch

        if not isinstance(error, torch.OutOfMemoryError):
            return None
        free, total = torch.cuda.mem_get_info()
        others = total - free - torch.cuda.memory_reserved() - self.worker_bytes
        if others <= 0:
            return None
        return (
            f"out of GPU memory, while stopped variants or other programs hold about "
            f"{human_bytes(others)} of {human_bytes(total)}; measure fewer at once with --variant"
        )

    def peak_bytes(self, steps: Calls) -> int:
        import torch

        from pt2bench.environment.torch_private import free_blas_workspaces

        # A graph's pool holds cuBLAS's work space, so eager code must be charged for its own.
        free_blas_workspaces()
        peak = 0
        for step in steps:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            step()
            peak = max(peak, torch.cuda.max_memory_allocated() - before)
        # A replay allocates nothing: a CUDA graph keeps its memory, in a pool of its own.
        for segment in torch.cuda.memory_snapshot():
            if tuple(segment["segment_pool_id"]) != DEFAULT_POOL:
                peak += segment["total_size"]
        return peak


DEVICES: dict[str, Device] = {"cpu": Device(), "cuda": Cuda()}


def this_device() -> Device:
    """Return the device that this worker runs on."""
    return DEVICES[current_device()]
