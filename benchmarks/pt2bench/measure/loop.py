"""The one measuring loop: arms side by side, in generations of new processes."""

import random
import time
from collections.abc import Callable, Sequence

from pt2bench.measure.arm import Arm
from pt2bench.measure.wall_clock import WallClock
from pt2bench.processes.handles import Failure

Rule = Callable[[Sequence[Arm]], Sequence[Arm]]
"""Of the arms that have just finished a generation, those that need another."""


class Race:
    """`on_out` hears at once of an arm that will have no time: it failed, or is only checked."""

    def __init__(
        self,
        arms: Sequence[Arm],
        clock: WallClock | None = None,
        on_out: Callable[[Arm], object] = lambda arm: None,
    ) -> None:
        self.arms = arms
        self.running = list(arms)
        self.clock = clock or WallClock()
        self.on_out = on_out

    def run(self, rule: Rule) -> None:
        try:
            while self.running:
                self._generation()
                self.running = list(rule(self.running)) if self.running else []
        finally:
            for arm in self.arms:
                arm.close()

    def _generation(self) -> None:
        effort = self.arms[0].planned.effort
        with self.clock.charge("checking"):
            self._each(self._start)
        with self.clock.charge("measuring"):
            deadline = time.monotonic() + effort.seconds * len(self.running)
            rounds = 0
            while self.running and (rounds < effort.least_rounds or time.monotonic() < deadline):
                self._each(Arm.sample)
                rounds += 1
        with self.clock.charge("checking"):
            self._each(Arm.finish)

    def _start(self, arm: Arm) -> None:
        self.clock.move(arm.start(), "checking", "compiling")
        if not arm.timed:
            self._take_out(arm)

    def _each(self, action: Callable[[Arm], None]) -> None:
        """In random order, to start too: the first to allocate may get better-placed memory."""
        for arm in random.sample(self.running, len(self.running)):
            try:
                action(arm)
            except Failure as failure:
                arm.evidence.failure = failure
                self._take_out(arm)

    def _take_out(self, arm: Arm) -> None:
        arm.close()
        self.running.remove(arm)
        self.on_out(arm)
