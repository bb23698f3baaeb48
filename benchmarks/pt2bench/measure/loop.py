"""The one measuring loop: arms side by side, in generations of new processes."""

import random
import time
from collections.abc import Callable, Sequence

from pt2bench.measure.arm import Arm, effort_for
from pt2bench.measure.slices import WARM_UP_BELOW_SECONDS, Slicing, shared_speeds
from pt2bench.measure.turns import Turn, stretch
from pt2bench.measure.wall_clock import WallClock
from pt2bench.processes.handles import Failure

LEAST_PASSES = 3
# More processes and more slices both narrow an interval; this is near the best split of the time.
TIMING_PER_SET_UP = 1.6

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
                self.generation()
                finished = self.running
                self.running = list(rule(finished)) if finished else []
                for arm in set(finished) - set(self.running):
                    arm.close()
        finally:
            for arm in self.arms:
                arm.close()

    def generation(self) -> None:
        with self.clock.charge("checking"):
            self._each(Arm.end_worker)
            self._each(self._start)
        effort = effort_for(self.arms)
        set_up = sum(arm.set_up_seconds for arm in self.running)
        earned = min(TIMING_PER_SET_UP * set_up, effort.most_timing)
        least = max(effort.least_timing * len(self.running), effort.least_timing_for_all)
        with self.clock.charge("measuring"):
            slicing, turns = self._time(max(earned, least))
        with self.clock.charge("checking"):
            self._each(Arm.finish)
        by_arm = [[turn.step_seconds for turn in turns[arm]] for arm in self.running]
        typical = slicing.step_seconds(by_arm) if by_arm else []
        for arm, slices, seconds in zip(self.running, by_arm, typical, strict=True):
            arm.evidence.step_seconds.append(seconds)
            arm.evidence.samples.append(slicing.passes(slices))
            arm.evidence.stretches.append(stretch(turns[arm]))

    def _time(self, seconds: float) -> tuple[Slicing, dict[Arm, list[Turn]]]:
        """Rounds of one slice from each arm, for whole passes of the stream."""
        turns: dict[Arm, list[Turn]] = {arm: [] for arm in self.running}
        cpus = random.randrange(1 << 16)
        speeds = self._speeds(cpus)
        slicing = Slicing(batches=1, parts=1)
        if speeds:
            batches, device = self.running[0].evidence.batches, self.running[0].pool.device
            slicing = Slicing.fitting(batches, list(speeds.values()), device.slice_seconds)

        def take_turn(arm: Arm) -> None:
            if speeds:
                size = slicing.slice(len(turns[arm]), speeds[arm])
                turns[arm].append(arm.time("slice", **size, turn=cpus))
            else:
                turns[arm].append(arm.time("sample"))

        deadline, passes = time.monotonic() + seconds, 0
        while self.running and (passes < LEAST_PASSES or time.monotonic() < deadline):
            for _ in range(slicing.parts):
                self._each(take_turn)
            passes += 1
        return slicing, turns

    def _speeds(self, cpus: int) -> dict[Arm, float]:
        """Return the step times that size the slices, or none if the arms cannot share slices."""
        # Two sides may differ in their streams, or one may be too old to run slices.
        alike = len({arm.evidence.batches for arm in self.running}) == 1
        if not alike or any(arm.pool.wire_version == 1 for arm in self.running):
            return {}
        found: dict[Arm, float] = {}

        def gauge(arm: Arm) -> None:
            earlier = arm.evidence.step_seconds
            found[arm] = min(earlier) if earlier else _first_speed(arm, cpus)

        self._each(gauge)
        return dict(zip(found, shared_speeds(list(found.values())), strict=True))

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
                arm.evidence.failure = arm.explained(failure)
                self._take_out(arm)

    def _take_out(self, arm: Arm) -> None:
        arm.close()
        self.running.remove(arm)
        self.on_out(arm)


def _first_speed(arm: Arm, cpus: int) -> float:
    batches = arm.evidence.batches
    cold = arm.time("slice", first=0, steps=batches, warm_up=0, turn=cpus).step_seconds
    if batches * cold > WARM_UP_BELOW_SECONDS:
        return cold
    # A short pass runs on cold caches, and can take many times as long as the next.
    size = Slicing(batches, parts=1).slice(0, cold)
    return arm.time("slice", **size, turn=cpus).step_seconds
