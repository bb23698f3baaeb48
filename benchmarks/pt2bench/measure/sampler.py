"""The one measuring loop. In each round, every variant gets a new process, and they take turns."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from pt2bench.measure.budget import Budget
from pt2bench.measure.measurements import Timing
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.runner import Runner
from pt2bench.measure.turn_plan import WARM_UP_BELOW_SECONDS, TurnPlan, shared_speeds
from pt2bench.measure.turns import Turn, stretch
from pt2bench.measure.wall_clock import WallClock
from pt2bench.processes.handles import Failure
from pt2bench.protocol import TakeTurn

LEAST_PASSES = 3
# More processes and more turns both narrow an interval; this is near the best split of the time.
TIMING_PER_SET_UP = 1.6


class Criterion(Protocol):
    """Answers "is it known yet?". It is all that differs between run, ab, bisect and tune."""

    def unfinished(self, rounds: Rounds) -> Sequence[Runner]:
        """Return the variants that need another round. This must have no side effects."""


class Sampler:
    def __init__(
        self,
        clock: WallClock | None = None,
        on_untimed: Callable[[Runner], object] = lambda runner: None,
    ) -> None:
        """`on_untimed` hears at once of a variant that failed, or that is only checked."""
        self.clock = clock or WallClock()
        self.on_untimed = on_untimed
        self._running: list[Runner] = []

    def run(self, criterion: Criterion, rounds: Rounds) -> None:
        """Add rounds until the criterion wants no more. The caller closes the runners."""
        runners = criterion.unfinished(rounds)
        while runners:
            self.take_round(runners, rounds)
            runners = criterion.unfinished(rounds)
            if runners:
                for known_enough in set(self._running) - set(runners):
                    known_enough.close()

    def take_round(self, runners: Sequence[Runner], rounds: Rounds) -> None:
        began = time.monotonic()
        self._running = list(dict.fromkeys(runners))
        with self.clock.charge("checking"):
            self._for_each(Runner.end_worker)
            self._for_each(self._start)
        with self.clock.charge("measuring"):
            plan, turns = self._take_turns()
        with self.clock.charge("checking"):
            self._for_each(Runner.finish)
        self._record(plan, turns)
        rounds.add(self._running, began, ended=time.monotonic())

    def _start(self, runner: Runner) -> None:
        compile_seconds = runner.start()
        self.clock.move(compile_seconds, "checking", "compiling")
        if not runner.timed:
            runner.close()
            self._take_out(runner)

    def _take_turns(self) -> tuple[TurnPlan, dict[Runner, list[Turn]]]:
        """Give the variants one turn each, again and again, for whole passes of the stream."""
        first_cpu = random.SystemRandom().randrange(1 << 16)
        speeds = self._speeds(first_cpu)
        turns: dict[Runner, list[Turn]] = {runner: [] for runner in self._running}
        plan = _plan_for(speeds)

        def take_turn(runner: Runner) -> None:
            own = plan.for_stream_of(runner.measurements.batches)
            request = own.turn(len(turns[runner]), speeds[runner], first_cpu)
            turns[runner].append(runner.take_turn(request))

        deadline = time.monotonic() + self._timing_seconds()
        passes = 0
        while self._running and (passes < LEAST_PASSES or time.monotonic() < deadline):
            for _ in range(plan.parts):
                self._for_each(take_turn)
            passes += 1
        return plan, turns

    def _speeds(self, first_cpu: int) -> dict[Runner, float]:
        """Return the step times by which the turns are sized."""
        speeds: dict[Runner, float] = {}

        def find_speed(runner: Runner) -> None:
            earlier = runner.measurements.step_seconds
            speeds[runner] = min(earlier) if earlier else _first_speed(runner, first_cpu)

        self._for_each(find_speed)
        return dict(zip(speeds, shared_speeds(list(speeds.values())), strict=True))

    def _timing_seconds(self) -> float:
        if not self._running:
            return 0.0
        budget = paced_budget(self._running)
        set_up_seconds = sum(runner.set_up_seconds for runner in self._running)
        earned = min(TIMING_PER_SET_UP * set_up_seconds, budget.most_timing)
        least = max(budget.least_timing * len(self._running), budget.least_timing_for_all)
        return max(earned, least)

    def _record(self, plan: TurnPlan, turns: dict[Runner, list[Turn]]) -> None:
        if not self._running:
            return
        seconds = [[turn.step_seconds for turn in turns[runner]] for runner in self._running]
        typical = plan.step_seconds(seconds)
        for number, runner in enumerate(self._running):
            timing = Timing(typical[number], plan.passes(seconds[number]), stretch(turns[runner]))
            runner.measurements.timings.append(timing)

    def _for_each(self, action: Callable[[Runner], None]) -> None:
        """Act in random order. Even the first to start may gain, from better-placed memory."""
        for runner in random.SystemRandom().sample(self._running, len(self._running)):
            try:
                action(runner)
            except Failure as failure:
                runner.fail(failure)
                self._take_out(runner)

    def _take_out(self, runner: Runner) -> None:
        self._running.remove(runner)
        self.on_untimed(runner)


def paced_budget(runners: Iterable[Runner]) -> Budget:
    """Return the case's budget, lengthened if these variants were slow to start."""
    runners = list(runners)
    cold_seconds = sum(runner.cold_seconds for runner in runners if runner.has_time)
    return runners[0].planned.budget.paced(cold_seconds)


def _plan_for(speeds: dict[Runner, float]) -> TurnPlan:
    if not speeds:
        return TurnPlan(batches=1, parts=1)
    first = next(iter(speeds))
    batches = first.measurements.batches
    turn_seconds = first.pool.device.turn_seconds
    # Two sides' streams may differ in length, and then they have no parts in common.
    if any(runner.measurements.batches != batches for runner in speeds):
        return TurnPlan(batches, parts=1, seconds=turn_seconds)
    return TurnPlan.fitting(batches, list(speeds.values()), turn_seconds)


def _first_speed(runner: Runner, first_cpu: int) -> float:
    batches = runner.measurements.batches
    one_pass = TakeTurn(first_batch=0, steps=batches, warm_up_steps=0, first_cpu=first_cpu)
    cold_seconds = runner.take_turn(one_pass).step_seconds
    if batches * cold_seconds > WARM_UP_BELOW_SECONDS:
        return cold_seconds
    # A short pass runs on cold caches, and can take many times as long as the next.
    longer = TurnPlan(batches, parts=1).turn(0, cold_seconds, first_cpu)
    return runner.take_turn(longer).step_seconds
