"""The one measuring loop. In each round, every variant gets a new process, and they take turns."""

import random
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from pt2bench.measure.budget import Budget
from pt2bench.measure.measurements import Timing
from pt2bench.measure.purpose import baseline_of
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.runner import Runner
from pt2bench.measure.so_far import estimate_so_far
from pt2bench.measure.steadiness import unsteady
from pt2bench.measure.turn_plan import WARM_UP_BELOW_SECONDS, TurnPlan, shared_speeds
from pt2bench.measure.turns import Turn, stretch
from pt2bench.measure.wall_clock import WallClock
from pt2bench.processes.handles import Failure
from pt2bench.progress import Progress
from pt2bench.protocol import TakeTurn

LEAST_PASSES = 3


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
        self._progress = Progress()
        self._running: list[Runner] = []
        self._everyone: dict[Runner, None] = {}
        """Each runner that has been in a round, in order."""

    def run(self, criterion: Criterion, rounds: Rounds) -> None:
        """Add rounds until the criterion wants no more. The caller closes the runners."""
        runners = criterion.unfinished(rounds)
        with self._progress.shown():
            while runners:
                self.take_round(runners, rounds)
                runners = criterion.unfinished(rounds)
                if runners:
                    for known_enough in set(self._running) - set(runners):
                        known_enough.close()

    def take_round(self, runners: Sequence[Runner], rounds: Rounds) -> None:
        began = time.monotonic()
        self._running = list(dict.fromkeys(runners))
        self._everyone |= dict.fromkeys(runners)
        with self._progress.shown():
            with self.clock.charge("checking"):
                self._for_each(Runner.end_worker)
                self._for_each(self._start)
            with self.clock.charge("measuring"):
                self._progress.activity = f"timing round {len(rounds) + 1}"
                plan, turns = self._take_turns()
            with self.clock.charge("checking"):
                self._for_each(self._finish)
        self._record(plan, turns)
        rounds.add(self._running, began, ended=time.monotonic())
        self._progress.set_estimate(estimate_so_far(list(self._everyone), rounds))

    def start_alone(self, runner: Runner) -> None:
        """Build and check a variant ahead of its first round. This raises its failure."""
        with self._progress.shown(), self.clock.charge("checking"):
            self._start(runner)
        runner.end_worker()

    def _start(self, runner: Runner) -> None:
        work = "compiling and checking" if runner.is_about_to_compile else "checking"
        self._progress.activity = f"{work} {runner.label}"
        compile_seconds = runner.start()
        self.clock.move(compile_seconds, "checking", "compiling")
        if not runner.timed:
            runner.close()
            self._take_out(runner)

    def _finish(self, runner: Runner) -> None:
        self._progress.activity = f"checking {runner.label}"
        runner.finish()

    def _take_turns(self) -> tuple[TurnPlan, dict[Runner, list[Turn]]]:
        """Give the variants one turn each, again and again, for whole passes of the stream."""
        first_cpu = random.SystemRandom().randrange(1 << 16)
        speeds = self._speeds(first_cpu)
        turns: dict[Runner, list[Turn]] = {runner: [] for runner in self._running}
        plan = _plan_for(speeds)
        taking_turns = set(self._running)

        def take_turn(runner: Runner) -> None:
            if runner in taking_turns:
                own = plan.for_stream_of(runner.measurements.batches)
                request = own.turn(len(turns[runner]), speeds[runner], first_cpu)
                turns[runner].append(runner.take_turn(request))

        began = time.monotonic()
        passes = 0
        while taking_turns:
            for _ in range(plan.parts):
                self._for_each(take_turn)
            passes += 1
            seconds = time.monotonic() - began
            if passes >= LEAST_PASSES:
                taking_turns = self._going_on(taking_turns, turns, plan, seconds)
            elif self._may_end_early(seconds):
                break
        return plan, turns

    def _may_end_early(self, seconds: float) -> bool:
        if not self._running:
            return True
        budget = paced_budget(self._running)
        return budget.has_short_rounds and 0 < budget.round_timing <= seconds

    def _going_on(
        self, present: set[Runner], turns: dict[Runner, list[Turn]], plan: TurnPlan, seconds: float
    ) -> set[Runner]:
        """Return the runners that take another pass. One that has left does not come back."""
        present = present.intersection(self._running)
        if not present:
            return present
        budget = paced_budget(self._running)
        if seconds < budget.least_timing * len(self._running):
            return present
        if seconds >= budget.round_timing:
            return set()
        step_seconds = {runner: _step_seconds(turns[runner]) for runner in self._running}
        baseline = baseline_of(list(self._everyone))
        going_on = present & unsteady(step_seconds, plan.parts, baseline, budget.precision)
        return going_on if len(going_on) > 1 else set()

    def _speeds(self, first_cpu: int) -> dict[Runner, float]:
        """Return the step times by which the turns are sized."""

        def find_speed(runner: Runner) -> None:
            earlier = runner.measurements.step_seconds
            runner.rough_step_seconds = min(earlier) if earlier else _first_speed(runner, first_cpu)

        self._for_each(find_speed)
        speeds = shared_speeds([runner.rough_step_seconds for runner in self._running])
        return dict(zip(self._running, speeds, strict=True))

    def _record(self, plan: TurnPlan, turns: dict[Runner, list[Turn]]) -> None:
        if not self._running:
            return
        seconds = [_step_seconds(turns[runner]) for runner in self._running]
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


def paced_budget(runners: Sequence[Runner]) -> Budget:
    """Return the case's budget, lengthened if these variants are slow to start or to step."""
    timed = [runner for runner in runners if runner.has_time]
    cold_seconds = sum(runner.cold_seconds for runner in timed)
    step_seconds = sum(runner.rough_step_seconds for runner in timed)
    return runners[0].planned.budget.paced(cold_seconds, step_seconds)


def _step_seconds(turns: Sequence[Turn]) -> list[float]:
    return [turn.step_seconds for turn in turns]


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
