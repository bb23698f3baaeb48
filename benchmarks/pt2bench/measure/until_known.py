"""The criterion of `bench run`: measure until each ratio that matters is known.

The intervals are tested after every round, and each interim test is another chance to stop on a
lucky one. They are therefore taken at 98%, and an order is accepted only with room to spare. The
end of the budget owes nothing to luck, so the intervals that it cuts short are taken at 97%. That
leaves at least 95% at the moment of stopping, as `test_stopping.py` shows over a grid of cases.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.measure.budget import MOST_SECONDS
from pt2bench.measure.intervals import TAIL_WITH_INTERIM_TESTS, TIE, USUAL_TAIL, Interval
from pt2bench.measure.purpose import CLOSE, Purpose, baseline_of, precision_for, purposes
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.runner import COMPILING_ROUNDS, Runner
from pt2bench.measure.sampler import paced_budget

TAIL_AT_THE_BUDGET = 0.015
ROOM_TO_SPARE = 1.3
# A spread that is taken from few rounds is too often small by luck.
LEAST_ROUNDS_WHEN_CLOSE = 6
LEAST_ROUNDS_WHEN_FAR = 4
# Equal code that wins by luck does so narrowly, and further rounds turn that into a tie.
LEAST_ROUNDS_FOR_A_NARROW_WIN = 12
WIDENING_IF_NOT_SHOWN = 3


class Stop(enum.StrEnum):
    PRECISION = "precision"
    BUDGET = "budget"
    PROCESSES = "processes"


def is_known(ratio: Interval, rounds: int, precision: float, purpose: Purpose) -> bool:
    distance = abs(math.log(ratio.centre))
    half_width = math.log1p(ratio.half_width)
    is_far = distance - half_width > math.log(CLOSE)
    if rounds < (LEAST_ROUNDS_WHEN_FAR if is_far else LEAST_ROUNDS_WHEN_CLOSE):
        return False

    is_ordered = distance > ROOM_TO_SPARE * half_width
    if not purpose:
        return is_ordered or ratio.half_width <= WIDENING_IF_NOT_SHOWN * precision

    if ratio.half_width > precision_for(ratio.centre, precision):
        return False
    if Purpose.LEAD not in purpose:
        return True
    is_narrow_win = ratio.shows_order and not ratio.is_tie and distance - half_width < TIE / 2
    if is_narrow_win and rounds < LEAST_ROUNDS_FOR_A_NARROW_WIN:
        return False
    is_tied = distance + ROOM_TO_SPARE * half_width <= math.log1p(TIE)
    return is_ordered or is_tied or ratio.half_width <= precision / 2


@dataclass(frozen=True)
class Doubt:
    """Two variants whose ratio is not yet known."""

    pair: set[Runner]
    purpose: Purpose
    is_close: bool


class UntilKnown:
    def __init__(self, runners: Sequence[Runner]) -> None:
        self.runners = runners
        self.budget = runners[0].planned.budget

    def unfinished(self, rounds: Rounds) -> Sequence[Runner]:
        if not rounds:
            return self.runners
        running = [runner for runner in self.runners if runner in rounds[-1].step_seconds]
        budget = paced_budget(self.runners)
        if budget.processes:
            return running if len(rounds) < budget.processes else []
        if len(rounds) < budget.least_processes:
            return running
        if self._is_out_of_time(rounds):
            return []

        spent = self.seconds_spent(rounds)
        has_time_to_spare = spent < budget.share_for_minor_ratios * budget.seconds
        pursues_all = has_time_to_spare or len(rounds) < LEAST_ROUNDS_WHEN_FAR
        in_doubt: set[Runner] = set()
        for doubt in self.doubts(rounds):
            is_major = bool(doubt.purpose) and doubt.is_close
            if doubt.pair <= set(running) and (is_major or pursues_all):
                in_doubt |= doubt.pair
        return [runner for runner in running if runner in in_doubt]

    def _is_out_of_time(self, rounds: Rounds) -> bool:
        """Say whether another round would pass the end of the budget."""
        budget = paced_budget(self.runners)
        most_seconds = budget.seconds
        if len(rounds) < LEAST_ROUNDS_WHEN_CLOSE and not budget.seconds_are_given:
            most_seconds = MOST_SECONDS  # A slow step too gets the rounds that any answer needs.
        return self.seconds_spent(rounds) + rounds[-1].seconds > most_seconds

    def tail(self, rounds: Rounds, *runners: Runner) -> float:
        """Return what an interval of these runners leaves out at each end."""
        if self.budget.processes:
            return USUAL_TAIL
        ran_to_the_end = set(runners) <= rounds[-1].step_seconds.keys()
        if ran_to_the_end and self._is_out_of_time(rounds):
            return TAIL_AT_THE_BUDGET
        return TAIL_WITH_INTERIM_TESTS

    def seconds_spent(self, rounds: Rounds) -> float:
        """Return what has been charged to the budget, which starts once all is compiled."""
        return sum(one.seconds for one in rounds[COMPILING_ROUNDS:])

    def stopped_on(self, runner: Runner, rounds: Rounds) -> Stop:
        if self.budget.processes:
            return Stop.PROCESSES
        if any(runner in doubt.pair and doubt.purpose for doubt in self.doubts(rounds)):
            return Stop.BUDGET
        return Stop.PRECISION

    def doubts(self, rounds: Rounds) -> list[Doubt]:
        timed = [runner for runner in self.runners if runner.has_time]
        doubts = []
        for first, second, purpose in purposes(rounds.latencies(timed), baseline_of(self.runners)):
            ratio = rounds.ratio(first, second, self.tail(rounds, first, second))
            shared_rounds = len(rounds.times(first, beside=second))
            if not is_known(ratio, shared_rounds, self.budget.precision, purpose):
                is_far = ratio.shows_order and not 1 / CLOSE < ratio.centre < CLOSE
                doubts.append(Doubt({first, second}, purpose, is_close=not is_far))
        return doubts
