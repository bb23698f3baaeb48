"""Whether the clock is honest here: twins, latency against a plain loop, and a planted 5%."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pt2bench.jobs.calibrate import planted
from pt2bench.jobs.calibrate.trials import Check, against_itself, against_work, sized
from pt2bench.measure.request import usable_cores
from pt2bench.processes.pool import WorkerPool
from pt2bench.units import human_seconds
from pt2bench.verdicts.compare import Change

# A fault of the clock can show at one length of step and at no other.
SCALES = {2e-6: "tiny", 50e-6: "tiny", 1e-3: "compute", 20e-3: "compute"}
LEAST_TIED = 19 / 20
PLANTED_PERCENT = 100 * planted.SPARE_UNITS / planted.Case.units
PLANTED_SLACK = 2
LATENCY_SLACK = 0.05
LOOP_SECONDS = 0.06


def calibrate_intervals(
    trials: int, budget: float, threads: int | None, only_twins: bool = False
) -> list[Check]:
    """Without `threads`, every check runs on one thread and on all."""
    counts = [threads] if threads else sorted({1, usable_cores()})
    checks: list[Check] = []
    for count in counts:
        with WorkerPool("cpu", count) as pool, WorkerPool("cpu", count) as other_side:
            checks += _Controls(pool, other_side, trials, budget).checks(only_twins)
    return checks


@dataclass(frozen=True)
class _Controls:
    pool: WorkerPool
    other_side: WorkerPool
    trials: int
    budget: float

    def checks(self, only_twins: bool) -> Iterator[Check]:
        for seconds, workload in SCALES.items():
            flags = sized(self.pool, workload, seconds)
            label = self._label(human_seconds(seconds))
            yield self._twins_in_a_run(label, flags)
            yield self._twins_in_ab(label, flags)
            if not only_twins:
                yield self._plain_loop(label, flags | {"loop": math.ceil(LOOP_SECONDS / seconds)})
        if only_twins:
            return
        yield self._twins_in_a_run(self._label("memory"), {"workload": "memory"})
        for workload in ("compute", "memory"):
            yield self._planted(workload)

    def _label(self, workload: str) -> str:
        return f"{workload}, {self.pool.threads} thread(s)"

    @property
    def _needed(self) -> int:
        return math.ceil(LEAST_TIED * self.trials)

    def _twins_in_a_run(self, label: str, flags: dict[str, Any]) -> Check:
        runs = [against_work(self.pool, "twin", flags, self.budget) for _ in range(self.trials)]
        ratios = [ratio for _, ratio in runs]
        tied = sum(ratio.is_tie for ratio in ratios)
        winners = sum(ratio.shows_order and not ratio.is_tie for ratio in ratios)
        half = statistics.median(ratio.half_width for ratio in ratios)
        reading = (
            f"{tied} tied, {self.trials - tied - winners} undecided, {winners} won; "
            f"±{half:.1%} at {human_seconds(runs[0][0].latency_s)}"
        )
        return Check("twins in run", label, reading, f"{self._needed} tied", tied >= self._needed)

    def _twins_in_ab(self, label: str, flags: dict[str, Any]) -> Check:
        verdicts = Counter(
            against_itself(self.pool, self.other_side, flags, self.budget)
            for _ in range(self.trials)
        )
        reading = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        met = verdicts[Change.UNCHANGED] >= self._needed
        return Check("twins in ab", label, reading, f"{self._needed} unchanged", met)

    def _plain_loop(self, label: str, flags: dict[str, Any]) -> Check:
        # A fixed count, because a ratio this far from 1 would stop at a wide interval.
        processes = max(self.trials, 2)
        work, plain = against_work(self.pool, "plain-loop", flags, self.budget, processes)
        excess = flags["loop"] / plain.centre - 1
        reading = f"{excess:+.1%} (±{plain.half_width:.1%}) at {human_seconds(work.latency_s)}"
        met = abs(excess) <= LATENCY_SLACK
        return Check("against a plain loop", label, reading, f"within {LATENCY_SLACK:.0%}", met)

    def _planted(self, workload: str) -> Check:
        percents = []
        for _ in range(math.ceil(self.trials / 2)):
            _, slower = against_work(self.pool, "slower", {"workload": workload}, self.budget)
            percents.append(100 * (slower.centre - 1))
        met = all(abs(percent - PLANTED_PERCENT) <= PLANTED_SLACK for percent in percents)
        reading = f"{min(percents):.1f}% to {max(percents):.1f}% in {len(percents)} run(s)"
        target = f"{PLANTED_PERCENT:g} ± {PLANTED_SLACK}%"
        return Check(f"planted {PLANTED_PERCENT:g}%", self._label(workload), reading, target, met)
