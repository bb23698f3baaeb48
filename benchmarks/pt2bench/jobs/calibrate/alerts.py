"""Measures the paired rule's errors here: live trials with planted work, beside a busy core."""

import contextlib
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pt2bench.environment.machine import usable_cpus
from pt2bench.jobs.calibrate import planted
from pt2bench.jobs.duel import Duel, Terms
from pt2bench.measure.arm import Arm
from pt2bench.measure.plan import Request, make_plan
from pt2bench.measure.references import References
from pt2bench.processes.pool import WorkerPool
from pt2bench.verdicts import sequential
from pt2bench.verdicts.compare import Change

WORKLOADS = ("compute", "memory")
PLANTS = ((0, 5), (7, 5), (3, 2))  # The extra work and the threshold, in percent.
BUDGET_SECONDS = 60.0
RESAMPLED_PAIRS = 64
RESAMPLED_RUNS = 500
# Bursts of memory traffic and arithmetic of random length. It ends when its parent does.
NEIGHBOUR = """
import os, random, time, numpy
parent, buffer = os.getppid(), numpy.ones(1 << 24)
while os.getppid() == parent:
    part, until = random.choice([buffer, buffer[:4096]]), time.monotonic() + random.random()
    while time.monotonic() < until:
        numpy.negative(part, out=part)
"""


@dataclass
class Tally:
    workload: str
    slowdown: int
    """Percent of extra work."""
    threshold: int
    verdicts: Counter[str] = field(default_factory=Counter)
    ratios: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    resampled_alarms: int | None = None
    """Of `RESAMPLED_RUNS`: whole runs with a false alarm, or single rows that caught the plant."""


def calibrate_alerts(trials: int, rows: int, budget: float) -> list[Tally]:
    timed = [Tally(workload, *plant) for workload in WORKLOADS for plant in PLANTS]
    tallies = [*timed, Tally("recompile", 0, 5)]
    with busy_neighbour(), WorkerPool("cpu", 1) as base, WorkerPool("cpu", 1) as head:
        for trial in range(trials):
            for pool in (base, head):
                pool.prepare(["backend:eager"])
                pool.ask("describe")  # Starting a side is no row's time.
            for tally in tallies:
                with References(base) as first, References(head) as second:
                    _try(tally, [first, second], Terms(budget, tally.threshold / 100, rows=rows))
            seconds = ", ".join(f"{tally.seconds[-1]:.0f}" for tally in tallies)
            print(f"trial {trial + 1} of {trials}: {seconds} s", file=sys.stderr, flush=True)
            # New servers, so that the trials also span memory layouts.
            base.restart()
            head.restart()
    for tally in timed:
        _resample(tally, rows)
    return tallies


def _try(tally: Tally, references: list[References], terms: Terms) -> None:
    timed, arms = tally.workload != "recompile", []
    for extra, own in zip((0, tally.slowdown if timed else 1), references, strict=True):
        flags = {"workload": tally.workload, **planted.IN_PERCENT}
        (case,) = make_plan(Request([planted.__file__], flags=flags))
        # Past the stored parameters, as a change to the code would be.
        named = replace(case.named, case=replace(case.named.case, extra=extra))
        arms.append(Arm(replace(case, named=named), case.variants[0], own))
    began, duel = (
        time.monotonic(),
        Duel(arms[0], arms[1], terms if timed else replace(terms, budget=0)),
    )
    found = [v.verdict for v in duel.run() if v.metric == ("latency_s" if timed else "recompiles")]
    tally.seconds.append(time.monotonic() - began)
    tally.verdicts[found[0] if found else Change.INCONCLUSIVE] += 1
    tally.ratios += duel.ratios.get("latency_s", [])


def _resample(tally: Tally, rows: int) -> None:
    rng = random.Random(0)

    def alarm() -> bool:
        drawn = rng.choices(tally.ratios, k=RESAMPLED_PAIRS)
        return sequential.replay(drawn, rows, tally.threshold / 100).verdict == Change.REGRESSION

    if tally.ratios:
        per_run = 1 if tally.slowdown else rows
        runs = (any(alarm() for _ in range(per_run)) for _ in range(RESAMPLED_RUNS))
        tally.resampled_alarms = sum(runs)


@contextlib.contextmanager
def busy_neighbour() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if usable_cpus() > 1:
            neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", NEIGHBOUR]))
            stack.callback(neighbour.kill)
        yield
