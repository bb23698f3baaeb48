"""Places a worker's threads, and measures how many cores they really use."""

import contextlib
import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from time import perf_counter, process_time

import torch

from pt2bench.environment.machine import cpus_by_core
from pt2bench.worker import collectives

TASKS = Path("/proc/self/task")
PARALLEL_BYTES = 1 << 17  # Enough for torch to wake its team.
OMP_PAUSE_HARD = 2


def spread(first: int) -> None:
    """Wake each thread on a core of its own, starting at core `first`, and then unpin them.

    After a stop, the scheduler often wakes two on one CPU, which can double a step. And on a
    shared host CPUs differ in speed, so every variant starts on the same ones.
    """
    with _pinned(first):
        if len(team()) > 1:
            torch.empty(PARALLEL_BYTES, dtype=torch.uint8, device="cpu").fill_(0)


@contextlib.contextmanager
def _pinned(first: int) -> Iterator[None]:
    """Pin each thread of the team to one core, until the context ends."""
    cpus = cpus_by_core(frozenset(os.sched_getaffinity(0)))
    masks = {}
    # The main thread goes last, because a helper may be spinning on its CPU.
    for number, thread in reversed(list(enumerate(team()))):
        cpu = cpus[(first + number) % len(cpus)]
        with contextlib.suppress(OSError):  # The thread has ended, or may not use that CPU.
            masks[thread] = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, masks[thread] & {cpu})
    try:
        yield
    finally:
        for thread, mask in masks.items():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, mask)


@functools.cache
def team() -> list[int]:
    """Return the ids of the main thread and its busiest helpers, as many as torch uses."""
    main = os.getpid()
    helpers = {int(task.name) for task in TASKS.iterdir()} - {main}
    busiest_first = sorted(helpers, key=_nanoseconds_run, reverse=True)
    return [main, *busiest_first][: torch.get_num_threads()]


def _nanoseconds_run(thread: int) -> int:
    try:
        return int((TASKS / str(thread) / "schedstat").read_text().split()[0])
    except OSError:
        return 0


def cores_used(work: Callable[[], object]) -> float:
    """Return CPU time over wall time. It slows later steps a little, so time nothing after it."""
    _stop_spinning()
    allowed = os.sched_getaffinity(0)
    with _pinned(collectives.rank() * torch.get_num_threads()):
        os.sched_setaffinity(0, allowed)  # Threads that the step starts would inherit the pin.
        wall_start = perf_counter()
        cpu_start = process_time()
        work()
        return (process_time() - cpu_start) / (perf_counter() - wall_start)


def _stop_spinning() -> None:
    """Keep idle OpenMP threads from spinning, which would make them look busy.

    They do not spin if there are more threads than CPUs, so this parks that many for good.
    """
    libc = ctypes.CDLL(None)
    parked = threading.Event()

    def park_a_team() -> None:
        thread_count = (os.cpu_count() or 1) + 1
        libc.GOMP_parallel(libc.getpid, None, thread_count, 0)  # Each makes one harmless call.
        parked.set()
        threading.Event().wait()

    if hasattr(libc, "GOMP_parallel"):
        threading.Thread(target=park_a_team, daemon=True).start()
        parked.wait()


def wake_counts() -> dict[int, int]:
    """Return how often each thread has been given a CPU, where the kernel says."""
    counts = {}
    for task in TASKS.iterdir():
        with contextlib.suppress(OSError):
            counts[int(task.name)] = int((task / "schedstat").read_bytes().split()[2])
    return counts


def asleep_since(earlier: Mapping[int, int]) -> set[int]:
    """Return the threads that have slept ever since `wake_counts` gave these counts."""
    asleep = set()
    for thread, count in wake_counts().items():
        if count > 0 and count == earlier.get(thread) and _is_sleeping(thread):
            asleep.add(thread)
    return asleep


def _is_sleeping(thread: int) -> bool:
    try:
        status = (TASKS / str(thread) / "stat").read_bytes()
    except OSError:  # It has just ended.
        return False
    return status.rpartition(b")")[2].split()[0] == b"S"


def end_helpers(unneeded: Collection[int] = ()) -> bool:
    """End OpenMP's threads. Return whether a fork, which gets none of the others, is safe."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "omp_pause_resource_all"):
        libc.omp_pause_resource_all(OMP_PAUSE_HARD)
    team.cache_clear()
    allowed = {os.getpid(), *unneeded}
    deadline = time.monotonic() + 0.05  # A joined thread leaves /proc a moment later.
    while any(int(task.name) not in allowed for task in TASKS.iterdir()):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.001)
    return True
