"""Whether `bench run` is honest here: twins, a planted 5%, and latency against a plain loop."""

import math
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pt2bench.errors import InputError
from pt2bench.jobs.calibrate import planted
from pt2bench.jobs.run import measure_case
from pt2bench.measure.intervals import Interval
from pt2bench.measure.plan import PRESETS, Request, make_plan
from pt2bench.processes.pool import WorkerPool
from pt2bench.results.rows import Row
from pt2bench.units import human_seconds

LEAST_COVERED = 35 / 40
PLANTED_PERCENT, PLANTED_SLACK = 100 * planted.SPARE_UNITS / planted.Case.units, 2
LATENCY_SLACK = 0.05
STEPS = {"tiny": 20e-6, "compute": 20e-3}
LOOP_SECONDS = 0.15


@dataclass(frozen=True)
class Check:
    check: str
    workload: str
    reading: str
    target: str
    met: bool


def calibrate_intervals(trials: int, budget: float, threads: int | None) -> list[Check]:
    with WorkerPool("cpu", Request(threads=threads).thread_count) as pool:
        return list(_Trials(pool, trials, min(budget, PRESETS["quick"].budget)).checks())


@dataclass(frozen=True)
class _Trials:
    pool: WorkerPool
    trials: int
    budget: float

    def checks(self) -> Iterator[Check]:
        for workload in ("compute", "memory"):
            yield self._twins(workload)
            yield self._planted(workload)
        for workload, seconds in STEPS.items():
            yield self._latency(workload, seconds)

    def _run(self, variant: str, processes: int | None = None, **flags: Any) -> list[Row]:
        """As `bench run --preset quick` would, against the baseline."""
        request = Request([planted.__file__], variants=["work", variant], flags=flags)
        (case,) = make_plan(replace(request, processes=processes))
        print(f"measuring {case.row_name(case.variants[1])}", file=sys.stderr, flush=True)
        rows: list[Row] = []
        case = replace(case, effort=replace(case.effort, budget=self.budget))
        measure_case(case, self.pool, lambda found, _: rows.extend(found))
        if failed := next((row for row in rows if not row.latency_s), None):
            raise InputError(f"{failed.name} could not be timed: {failed.reason}")
        return rows

    def _twins(self, workload: str) -> Check:
        rows = [self._run("twin", workload=workload)[1] for _ in range(2 * self.trials)]
        covered, needed = sum(r.within_noise for r in rows), int(LEAST_COVERED * len(rows))
        half = statistics.median(_versus(row, "work").half_width for row in rows)
        reading = f"{covered} of {len(rows)} intervals include 1, at a median of ±{half:.1%}"
        return Check("twin arms", workload, reading, f"at least {needed}", covered >= needed)

    def _planted(self, workload: str) -> Check:
        runs = (self._run("slower", workload=workload) for _ in range(math.ceil(self.trials / 2)))
        percents = [100 * (_versus(work, "slower").centre - 1) for work, _ in runs]
        met = all(abs(percent - PLANTED_PERCENT) <= PLANTED_SLACK for percent in percents)
        reading = f"{min(percents):.1f}% to {max(percents):.1f}% in {len(percents)} run(s)"
        target = f"{PLANTED_PERCENT:g} ± {PLANTED_SLACK}%"
        return Check(f"planted {PLANTED_PERCENT:g}%", workload, reading, target, met)

    def _latency(self, workload: str, seconds: float) -> Check:
        sizing = self._run("twin", processes=2, workload=workload)[0].latency_s or seconds
        units = max(round(planted.Case.units * seconds / sizing), 1)
        loop = math.ceil(LOOP_SECONDS / seconds)
        work, _ = self._run(
            "plain-loop", 3 * self.trials, workload=workload, units=units, loop=loop
        )
        plain = _versus(work, "plain-loop")
        excess = loop / plain.centre - 1
        reading = f"{excess:+.1%} (±{plain.half_width:.1%}) at {human_seconds(work.latency_s)}"
        target = f"within {LATENCY_SLACK:.0%}"
        return Check(
            "against a plain loop", workload, reading, target, abs(excess) <= LATENCY_SLACK
        )


def _versus(row: Row, other: str) -> Interval:
    return Interval(*row.extra["versus"][other])
