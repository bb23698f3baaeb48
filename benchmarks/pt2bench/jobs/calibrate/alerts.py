"""Measures the paired rule's errors here: live trials with planted work, beside a busy core."""

import contextlib
import dataclasses
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from pt2bench.environment.machine import usable_cpus
from pt2bench.jobs.ab import Duel
from pt2bench.jobs.calibrate import planted
from pt2bench.measure.arm import Arm
from pt2bench.measure.plan import Request, make_plan
from pt2bench.measure.references import References
from pt2bench.processes.pool import WorkerPool
from pt2bench.verdicts import sequential
from pt2bench.verdicts.compare import Change

PLANTS = [(workload, percent) for workload in ("compute", "memory") for percent in (0, 10, 20)]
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
    verdicts: Counter[str] = field(default_factory=Counter)
    ratios: list[float] = field(default_factory=list)
    resampled_alarms: int | None = None
    """Of `RESAMPLED_RUNS`: whole runs with a false alarm, or single rows that caught the plant."""


def calibrate_alerts(trials: int, rows: int, budget: float) -> list[Tally]:
    tallies = {plant: Tally(*plant) for plant in PLANTS}
    tallies["recompile", 10] = Tally("recompile", 0)
    with _busy_neighbour(), WorkerPool("cpu", 1) as base, WorkerPool("cpu", 1) as head:
        for trial in range(trials):
            print(f"trial {trial + 1} of {trials}", file=sys.stderr, flush=True)
            for (workload, percent), tally in tallies.items():
                with References(base) as first, References(head) as second:
                    duel = _duel(workload, percent, [first, second], rows, budget)
                    metric = "recompiles" if workload == "recompile" else "latency_s"
                    found = [v.verdict for v in duel.run() if v.metric == metric]
                tally.verdicts[found[0] if found else Change.INCONCLUSIVE] += 1
                tally.ratios += duel.ratios
            # New servers, so that the trials also span memory layouts.
            base.restart()
            head.restart()
    for plant in PLANTS:
        _resample(tallies[plant], rows)
    return list(tallies.values())


def _duel(
    workload: str, percent: int, references: list[References], rows: int, budget: float
) -> Duel:
    (base,) = make_plan(Request([planted.__file__], flags={"workload": workload}))
    slowed = dataclasses.replace(
        base.named.case, units=base.named.case.units * (100 + percent) // 100
    )
    head = dataclasses.replace(base, named=dataclasses.replace(base.named, case=slowed))
    before, after = map(Arm, (base, head), [base.variants[0]] * 2, references)
    return Duel(before, after, rows, 0 if workload == "recompile" else budget)


def _resample(tally: Tally, rows: int) -> None:
    rng = random.Random(0)

    def alarm() -> bool:
        drawn = rng.choices(tally.ratios, k=sequential.LOOKS[-1])
        return sequential.replay(drawn, rows).verdict == Change.REGRESSION

    if tally.ratios:
        per_run = 1 if tally.slowdown else rows
        runs = (any(alarm() for _ in range(per_run)) for _ in range(RESAMPLED_RUNS))
        tally.resampled_alarms = sum(runs)


@contextlib.contextmanager
def _busy_neighbour() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if usable_cpus() > 1:
            neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", NEIGHBOUR]))
            stack.callback(neighbour.kill)
        yield
