"""Measures the paired rule's errors here: live trials with planted work, beside a busy core."""

import contextlib
import itertools
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pt2bench import protocol
from pt2bench.environment.machine import usable_cpus
from pt2bench.jobs.calibrate import planted
from pt2bench.jobs.paired_comparison import PairedComparison, Settings
from pt2bench.measure.plan import make_plan
from pt2bench.measure.references import References
from pt2bench.measure.request import Request
from pt2bench.measure.runner import Runner
from pt2bench.processes.pool import WorkerPool
from pt2bench.verdicts import replicates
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
    replicates: list[list[float]] = field(default_factory=list)
    """The ratios of each replicate."""
    seconds: list[float] = field(default_factory=list)
    alarms_in_time: int = 0
    """Those that took no more than the budget, with the pairs that it is not charged for."""
    resampled_alarms: int | None = None
    """Of `RESAMPLED_RUNS`: whole runs with a false alarm, or single rows that caught the plant."""

    @property
    def ratios(self) -> list[float]:
        return [ratio for replicate in self.replicates for ratio in replicate]


def calibrate_alerts(trials: int, rows: int, budget: float) -> list[Tally]:
    timed = [Tally(workload, *plant) for workload in WORKLOADS for plant in PLANTS]
    tallies = [*timed, Tally("recompile", 0, 5)]
    with busy_neighbour(), WorkerPool("cpu", 1) as base, WorkerPool("cpu", 1) as head:
        for trial in range(trials):
            # New servers, so that the trials also span memory layouts.
            base.renew()
            head.renew()
            for pool in (base, head):
                pool.prepare(["backend:eager"])
                pool.ask(protocol.DescribeStack())  # Starting a side is no row's time.
            for tally in tallies:
                with References(base) as first, References(head) as second:
                    _try(tally, [first, second], Settings(budget, tally.threshold / 100, rows=rows))
            seconds = ", ".join(f"{tally.seconds[-1]:.0f}" for tally in tallies)
            print(f"trial {trial + 1} of {trials}: {seconds} s", file=sys.stderr, flush=True)
    for tally in timed:
        _resample(tally, rows)
    return tallies


def _try(tally: Tally, references: list[References], settings: Settings) -> None:
    is_timed = tally.workload != "recompile"
    metric = "latency_s" if is_timed else "recompiles"
    base = _runner(tally.workload, 0, references[0])
    head = _runner(tally.workload, tally.slowdown if is_timed else 1, references[1])
    comparison = PairedComparison(base, head, settings if is_timed else replace(settings, budget=0))

    began = time.monotonic()
    verdicts = {verdict.metric: verdict.verdict for verdict in comparison.run()}
    seconds = time.monotonic() - began
    change = verdicts.get(metric, Change.INCONCLUSIVE)
    tally.seconds.append(seconds)
    tally.verdicts[change] += 1
    if change == Change.REGRESSION and seconds <= settings.budget:
        tally.alarms_in_time += 1
    measured = comparison.replicates["latency_s"]
    tally.replicates += [ratios for ratios in (measured.first, measured.second) if ratios]


def _runner(workload: str, extra: int, references: References) -> Runner:
    flags = {"workload": workload, **planted.IN_PERCENT}
    (case,) = make_plan(Request([planted.__file__], flags=flags))
    # Past the stored parameters, as a change to the code would be.
    named = replace(case.named, case=replace(case.named.case, extra=extra))
    return Runner(replace(case, named=named), case.variants[0], references)


def _resample(tally: Tally, rows: int) -> None:
    """Each replicate of a draw takes its pairs from one recorded one, and so has its bias."""
    rng = random.Random(0)

    def alarm() -> bool:
        recorded = rng.choices(tally.replicates, k=2)
        first, second = (map(rng.choice, itertools.repeat(one)) for one in recorded)
        found = replicates.replay(
            first, second, RESAMPLED_PAIRS, rows, tally.threshold / 100
        ).decide()
        return found.verdict == Change.REGRESSION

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
