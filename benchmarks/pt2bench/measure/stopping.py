"""When a case has been measured enough."""

import time
from collections.abc import Sequence

from pt2bench.measure.arm import Arm
from pt2bench.measure.plan import MOST_PROCESSES, Effort


class UntilCount:
    def __init__(self, effort: Effort) -> None:
        self.effort = effort
        self.start: float | None = None

    def __call__(self, arms: Sequence[Arm]) -> Sequence[Arm]:
        self.start = self.start or time.monotonic()
        done = len(arms[0].evidence.step_seconds)
        spare = time.monotonic() - self.start < self.effort.spare_seconds
        return arms if done < (MOST_PROCESSES if spare else self.effort.processes) else []
