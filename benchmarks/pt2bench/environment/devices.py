"""All that differs between a CPU and a GPU. Only the methods that workers call import torch."""

import functools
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

    name, timer, collectives, fbgemm_wheel = "cpu", "perf_counter", "gloo", "fbgemm-gpu-cpu"
    needs: tuple[str, ...] = ()
    environment: ClassVar = {"CUDA_VISIBLE_DEVICES": ""}
    runs_triton, runs_native = False, True
    survives_fork = True
    """A process that has used it can still fork workers, so they can share one set-up."""
    slice_seconds = 0.005
    worker_bytes = 0
    """Of `free_bytes`, what each worker holds before it has built anything, even while stopped."""
    shares_memory, has_graphs = True, False

    def free_bytes(self) -> float:
        return available_memory()

    def claim(self, local_rank: int) -> bool:
        """Take this rank's own device; False if there are too few."""
        return True

    def stepping(self, step: Step) -> Step:
        """With whatever a loop on this device does before each step."""
        return step

    def staged(self, tensor: Any) -> Any:
        """A batch's tensor as a data loader would hand it over, to be copied to the device."""
        return tensor

    def wait(self) -> None:
        """Until all queued work is done."""

    def seconds(self, step: Step, calls: Sequence[Any]) -> float:
        """One clock over all the calls, so the host may run ahead of the device between them."""
        self.wait()
        start = perf_counter()
        for batch in calls:
            step(batch)
        self.wait()
        return perf_counter() - start

    def split_seconds(self, one_pass: Callable[[], Calls]) -> dict[str, float]:
        """A step's time on the host and on the device, if they are two."""
        return {}

    def crowded_out(self, error: BaseException) -> str | None:
        """If this error is a lack of memory that other processes caused, how so."""
        return None

    def peak_bytes(self, steps: Calls) -> int:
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
    name, timer, collectives, fbgemm_wheel = "cuda", "cuda-queued", "nccl", "fbgemm-gpu"
    needs = ("cuda",)
    environment: ClassVar = {}
    survives_fork, runs_triton, runs_native = False, True, False
    shares_memory, has_graphs = False, True
    slice_seconds = 0.05  # Long beside the one wait at its end.
    worker_bytes = 1 << 30  # A context, its libraries' kernels and their work space.

    @functools.cache  # noqa: B019  There is one, and it lives as long as the process.
    def free_bytes(self) -> float:  # type: ignore[override]
        """Unlimited if there is no GPU, which each row will then say."""
        ask = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.mem_get_info()[0])"]
        return float(subprocess.run(ask, capture_output=True, text=True).stdout or "inf")

    def claim(self, local_rank: int) -> bool:
        import torch

        if exists := local_rank < torch.cuda.device_count():
            torch.cuda.set_device(local_rank)
        return exists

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

        torch.cuda.synchronize()  # Every stream.

    def split_seconds(self, one_pass: Callable[[], Calls]) -> dict[str, float]:
        from torch import profiler

        from pt2bench.environment.torch_private import device_spans

        def to_queue(step: Callable[[], object]) -> float:
            self.wait()  # A full queue would make the host wait for the device.
            start = perf_counter()
            step()
            return perf_counter() - start

        passes = [list(map(to_queue, one_pass())) for _ in range(HOST_PASSES)]
        figures = {"host_s": statistics.fmean(map(statistics.median, zip(*passes, strict=True)))}
        spans = []
        for step in one_pass():  # One by one, to leave out the copies that put a batch back.
            self.wait()
            with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
                step()
                self.wait()
            spans.append(covered(device_spans(profile)))
        return figures | ({"device_s": statistics.fmean(spans)} if any(spans) else {})

    def crowded_out(self, error: BaseException) -> str | None:
        import torch

        if not isinstance(error, torch.OutOfMemoryError):
            return None
        free, total = torch.cuda.mem_get_info()
        if (others := total - free - torch.cuda.memory_reserved() - self.worker_bytes) <= 0:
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
        segments = torch.cuda.memory_snapshot()
        return peak + sum(
            one["total_size"] for one in segments if tuple(one["segment_pool_id"]) != DEFAULT_POOL
        )


DEVICES: dict[str, Device] = {"cpu": Device(), "cuda": Cuda()}


def this_device() -> Device:
    """In a worker."""
    return DEVICES[current_device()]
