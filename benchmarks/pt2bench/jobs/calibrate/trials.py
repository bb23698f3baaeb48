"""Runs the calibration's scenario as `bench run` and `bench ab` would."""

import sys
from dataclasses import dataclass, replace
from typing import Any

from pt2bench.errors import InputError
from pt2bench.jobs.calibrate import planted
from pt2bench.jobs.paired_comparison import PairedComparison, Settings
from pt2bench.jobs.run import measure_case
from pt2bench.measure.intervals import Interval
from pt2bench.measure.plan import make_plan
from pt2bench.measure.references import References
from pt2bench.measure.request import Request
from pt2bench.measure.runner import Runner
from pt2bench.metrics import LATENCY
from pt2bench.processes.pool import WorkerPool
from pt2bench.results.rows import Row
from pt2bench.verdicts.compare import Change


@dataclass(frozen=True)
class Check:
    check: str
    workload: str
    reading: str
    target: str
    met: bool


def against_work(
    pool: WorkerPool,
    variant: str,
    flags: dict[str, Any],
    budget: float,
    processes: int | None = None,
) -> tuple[Row, Interval]:
    """Return the baseline's row, and how many times as long the variant takes."""
    request = Request(
        [planted.__file__], variants=["work", variant], flags=flags, processes=processes
    )
    (case,) = make_plan(request)
    budget = min(budget, case.budget.seconds)
    print(f"measuring {case.row_name(case.variants[1])}", file=sys.stderr, flush=True)
    rows: list[Row] = []
    case = replace(case, budget=replace(case.budget, seconds=budget))
    measure_case(case, pool, lambda found, _: rows.extend(found))
    _require_times(rows)
    return rows[0], Interval(*rows[0].extra["versus"][variant])


def sized(pool: WorkerPool, workload: str, seconds: float) -> dict[str, Any]:
    """Return the flags under which a step takes about this long here."""
    flags = {"workload": workload}
    request = Request([planted.__file__], "smoke", ["work"], flags, processes=2)
    (case,) = make_plan(request)
    rows: list[Row] = []
    measure_case(case, pool, lambda found, _: rows.extend(found))
    _require_times(rows)
    assert rows[0].latency_s is not None
    unit_seconds = rows[0].latency_s / planted.Case.units
    return flags | {"units": max(round(seconds / unit_seconds), 1)}


def against_itself(
    base: WorkerPool, head: WorkerPool, flags: dict[str, Any], budget: float
) -> Change:
    """Return the verdict of `ab` on latency, with the same step on both sides."""
    (case,) = make_plan(Request([planted.__file__], flags=flags))
    work = case.variants[0]
    print(f"pairing {case.row_name(work)}", file=sys.stderr, flush=True)
    with References(base) as first, References(head) as second:
        comparison = PairedComparison(
            Runner(case, work, first), Runner(case, work, second), Settings(budget)
        )
        verdicts = comparison.run()
    _require_times(comparison.rows)
    return next(found.verdict for found in verdicts if found.metric == LATENCY.key)


def _require_times(rows: list[Row]) -> None:
    for row in rows:
        if not row.latency_s:
            raise InputError(f"{row.name} could not be timed: {row.reason}")
