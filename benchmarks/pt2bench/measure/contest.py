"""Measures one case: its variants side by side, in generations of fresh processes."""

import contextlib
import math
import random
import re
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from pt2bench.measure.entrant import Entrant, References
from pt2bench.measure.intervals import ratio_interval
from pt2bench.measure.plan import MOST_PROCESSES, PlannedCase
from pt2bench.processes.handles import Failure
from pt2bench.processes.pool import WorkerPool
from pt2bench.results.rows import Row

Samples = list[list[float]]


class WallClock:
    """Where a run's time went, in seconds by activity."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._start = time.monotonic()

    @contextlib.contextmanager
    def charge(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.seconds[activity] += time.monotonic() - start

    def move(self, seconds: float, source: str, target: str) -> None:
        self.seconds[source] -= seconds
        self.seconds[target] += seconds

    def split(self) -> dict[str, float]:
        total = time.monotonic() - self._start
        parts = {**self.seconds, "harness": total - sum(self.seconds.values()), "total": total}
        return {activity: round(seconds, 2) for activity, seconds in parts.items()}


class Contest:
    def __init__(
        self,
        pool: WorkerPool,
        planned: PlannedCase,
        clock: WallClock,
        profiles: Path | None = None,
    ) -> None:
        self.pool = pool
        self.planned = planned
        self.effort = planned.effort
        self.clock = clock
        self.profiles = profiles
        self.running: list[Entrant] = []

    def run(
        self, on_row: Callable[[Row, Samples], None], on_generation: Callable[[], object]
    ) -> None:
        self.on_row = on_row
        with References(self.pool, self.effort.timeout) as references:
            entered = [Entrant(self.planned, v, references) for v in self.planned.variants]
            self.running = list(entered)
            try:
                self._generations(on_generation)
            finally:
                for entrant in entered:
                    entrant.close()
            self._score()
            for entrant in self.running if self.profiles else ():
                self._save_profile(entrant)

    def _save_profile(self, entrant: Entrant) -> None:
        assert self.profiles is not None
        try:
            with self.clock.charge("profiling"):
                entrant.save_profile(self.profiles / re.sub(r"[^\w=-]+", "_", entrant.row.name))
        except Failure as failure:
            warnings.warn(f"no profile of {entrant.row.name}: {failure.reason}", stacklevel=1)

    def _generations(self, on_generation: Callable[[], object]) -> None:
        ends = []
        for _ in range(self.effort.processes):
            self._generation()
            on_generation()
            ends.append(time.monotonic())
        # Processes differ more than rounds do, so spare time goes to more of them.
        for _ in range(self.effort.processes, MOST_PROCESSES):
            if time.monotonic() - ends[0] < self.effort.spare_seconds:
                self._generation()

    def _generation(self) -> None:
        # In random order too: the first to allocate may get better-placed memory.
        with self.clock.charge("checking"):
            self._each(self._start)
        with self.clock.charge("measuring"):
            deadline = time.monotonic() + self.effort.seconds * len(self.running)
            rounds = 0
            while self.running and (
                rounds < self.effort.least_rounds or time.monotonic() < deadline
            ):
                self._each(Entrant.sample)
                rounds += 1
        with self.clock.charge("checking"):
            self._each(Entrant.finish)

    def _start(self, entrant: Entrant) -> None:
        entrant.start()
        self.clock.move(entrant.compile_seconds[-1] or 0.0, "checking", "compiling")
        if not entrant.timed:
            entrant.row.status = "checked"
            if entrant.interpreted:
                entrant.row.reason = (
                    "run in Triton's interpreter on a reduced case; time it on a GPU"
                )
            self._retire(entrant)

    def _each(self, action: Callable[[Entrant], None]) -> None:
        for entrant in random.sample(self.running, len(self.running)):
            try:
                action(entrant)
            except Failure as failure:
                entrant.fail(failure)
                self._retire(entrant)

    def _retire(self, entrant: Entrant) -> None:
        entrant.close()
        self.running.remove(entrant)
        self.on_row(entrant.row, [])

    def _score(self) -> None:
        by_name = {entrant.variant.name: entrant for entrant in self.running}
        for entrant in self.running:
            entrant.conclude()
            self._add_rates(entrant)
        baseline = by_name.get(self.planned.scenario.baseline_name or "")
        for entrant in self.running:
            row = entrant.row
            if baseline:
                row.speedup, row.speedup_low, row.speedup_high = _speedup(baseline, entrant)
            twin = by_name.get(entrant.variant.eager_twin or "")
            twin = twin if entrant.variant.eager_twin else baseline
            if twin and twin is not entrant and row.compile_cold_s and row.graphs:
                row.extra |= _payback(twin, entrant)
            self.on_row(row, entrant.samples)

    def _add_rates(self, entrant: Entrant) -> None:
        row = entrant.row
        if entrant.bytes_moved and row.latency_s:
            with self.clock.charge("measuring"):
                bandwidth = self.pool.bandwidth()
            rate = entrant.bytes_moved / row.latency_s
            row.extra |= {
                "bytes_per_s": rate,
                "bandwidth_share": rate / bandwidth,
                "bandwidth_bytes_per_s": bandwidth,
            }


def _speedup(over: Entrant, entrant: Entrant) -> tuple[float, float, float]:
    return ratio_interval(over.medians, entrant.medians)


def _payback(eager: Entrant, compiled: Entrant) -> dict[str, object]:
    assert eager.row.latency_s and compiled.row.latency_s and compiled.row.compile_cold_s
    saved = eager.row.latency_s - compiled.row.latency_s
    _, low, high = _speedup(eager, compiled)
    return {
        "payback_steps": math.ceil(compiled.row.compile_cold_s / saved) if saved > 0 else "never",
        "payback_against": eager.variant.name,
        "payback_within_noise": low <= 1 <= high,
    }
