"""Measures how long a step's threads were ready to run while other programs had the CPUs."""

import contextlib
import os
from dataclasses import dataclass
from time import perf_counter

import torch

from pt2bench.environment.machine import usable_cpus
from pt2bench.worker import threads

# Waking on an idle CPU takes up to about this long. Another program keeps one for milliseconds.
WAKING_SECONDS = 100e-6


@dataclass(frozen=True)
class _Counters:
    """One thread's totals, as the scheduler keeps them."""

    ran: float = 0.0
    waited: float = 0.0
    starts: int = 0


class Waiting:
    """A count of the time spent waiting for a CPU. It starts when it is made."""

    def __init__(self) -> None:
        self._before = _counters()
        self._began = perf_counter()

    def share(self) -> float:
        """Return the waiting of all threads, as a share of the time that has passed."""
        passed = perf_counter() - self._began
        ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if torch.get_num_threads() * ranks_here > usable_cpus():
            return 0.0  # The run asked for threads that wait for each other.
        total = 0.0
        for thread, now in _counters().items():
            before = self._before.get(thread, _Counters())
            if thread in threads.team():
                waking = (now.starts - before.starts) * WAKING_SECONDS
                total += max(now.waited - before.waited - waking, 0.0)
            else:  # Waiting for a thread of the step's own is part of the step.
                total -= now.ran - before.ran
        return max(total, 0.0) / passed


def _counters() -> dict[int, _Counters]:
    found = {}
    for task in threads.TASKS.iterdir():
        with contextlib.suppress(OSError):  # The thread has just ended.
            ran, waited, starts = map(int, (task / "schedstat").read_bytes().split())
            found[int(task.name)] = _Counters(ran=ran / 1e9, waited=waited / 1e9, starts=starts)
    return found
