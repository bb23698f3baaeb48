"""Where a worker's threads run, and how many cores they really use."""

import contextlib
import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter, process_time

import torch

from pt2bench.environment.machine import cpus_by_core
from pt2bench.worker import collectives

TASKS = Path("/proc/self/task")
PARALLEL_BYTES = 1 << 17  # Enough for torch to wake its team.
OMP_PAUSE_HARD = 2


def spread(first: int) -> None:
    """Wake the threads on a core each, the same ones as in the other arms, and set them free.

    After a stop, the scheduler often wakes two on one CPU, which can double a step. And on a
    shared host, CPUs differ in speed.
    """
    with _pinned(first):
        if len(team()) > 1:
            torch.empty(PARALLEL_BYTES, dtype=torch.uint8, device="cpu").fill_(0)


@contextlib.contextmanager
def _pinned(first: int) -> Iterator[None]:
    cpus = cpus_by_core(frozenset(os.sched_getaffinity(0)))
    masks = {}
    # This thread last: a helper may be spinning on its CPU.
    for number, thread in reversed(list(enumerate(team()))):
        with contextlib.suppress(OSError):
            masks[thread] = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, masks[thread] & {cpus[(first + number) % len(cpus)]})
    try:
        yield
    finally:
        for thread, mask in masks.items():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, mask)


@functools.cache
def team() -> list[int]:
    """This thread and its busiest helpers."""

    def busy(thread: int) -> int:
        with contextlib.suppress(OSError):
            return int((TASKS / str(thread) / "schedstat").read_text().split()[0])
        return 0

    others = {int(task.name) for task in TASKS.iterdir()} - {os.getpid()}
    return [os.getpid(), *sorted(others, key=busy, reverse=True)][: torch.get_num_threads()]


def cores_used(work: Callable[[], object]) -> float:
    """CPU time over wall time. It slows later steps a little, so time nothing after it."""
    _stop_spinning()
    allowed = os.sched_getaffinity(0)
    with _pinned(collectives.rank() * torch.get_num_threads()):
        os.sched_setaffinity(0, allowed)  # Threads that the step starts would inherit the pin.
        wall, cpu = perf_counter(), process_time()
        work()
        return (process_time() - cpu) / (perf_counter() - wall)


def _stop_spinning() -> None:
    """An idle OpenMP thread spins, and looks busy, unless there are more threads than CPUs."""
    libc, parked = ctypes.CDLL(None), threading.Event()

    def park_a_team() -> None:
        libc.GOMP_parallel(libc.getpid, None, (os.cpu_count() or 1) + 1, 0)
        parked.set()
        threading.Event().wait()

    if hasattr(libc, "GOMP_parallel"):
        threading.Thread(target=park_a_team, daemon=True).start()
        parked.wait()


def end_helpers() -> bool:
    """Whether this is now the only thread, so that a fork is safe."""
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(OMP_PAUSE_HARD)
    team.cache_clear()
    deadline = time.monotonic() + 0.05  # A joined thread leaves /proc a moment later.
    while (others := len(list(TASKS.iterdir())) - 1) and time.monotonic() < deadline:
        time.sleep(0.001)
    return not others
