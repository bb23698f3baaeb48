"""When each arm of a case has been measured enough.

The intervals are looked at after every generation, and each look is another chance to stop on a
lucky one. They are therefore taken at 98%, and a race is called only with room to spare. That
leaves at least 95% at the moment of stopping, as `test_stopping.py` shows over a grid of cases.
"""

import enum
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pt2bench.measure.arm import Arm, baseline_of, effort_for
from pt2bench.measure.intervals import TIE, Interval, levels, paired

TAIL_WITH_LOOKS = 0.01
ROOM_TO_SPARE = 1.3
CLOSE = 1.25
# By generations. A spread taken from few is too often small by luck.
LEAST_WHEN_CLOSE, LEAST_WHEN_FAR = 6, 4
# Beyond CLOSE, an interval may be wider by this many precisions for each 1% of the ratio.
WIDENING, MOST_WIDENING = 0.5, 10
BYSTANDERS_WIDENING = 3


class Stake(enum.Flag):
    """Why the ratio of two arms matters."""

    SPEEDUP = enum.auto()
    LEAD = enum.auto()


class Stop(enum.StrEnum):
    PRECISION = "precision"
    BUDGET = "budget"
    PROCESSES = "processes"


def is_known(ratio: Interval, generations: int, precision: float, stake: Stake) -> bool:
    distance, half = abs(math.log(ratio.centre)), math.log1p(ratio.half_width)
    beyond = max(distance - math.log(CLOSE), 0)
    if generations < (LEAST_WHEN_FAR if distance - half > math.log(CLOSE) else LEAST_WHEN_CLOSE):
        return False
    ordered = distance > ROOM_TO_SPARE * half
    if not stake:
        return ordered or ratio.half_width <= BYSTANDERS_WIDENING * precision
    if ratio.half_width > precision * min(1 + 100 * WIDENING * beyond, MOST_WIDENING):
        return False
    tied = distance + ROOM_TO_SPARE * half <= math.log1p(TIE)
    return Stake.LEAD not in stake or ordered or tied or ratio.half_width <= precision / 2


@dataclass(frozen=True)
class Doubt:
    """Two arms, by position, whose ratio is not yet known."""

    pair: tuple[int, int]
    stake: Stake
    close: bool


def doubts(
    step_seconds: Sequence[Sequence[float]],
    may_win: Sequence[bool],
    baseline: int | None,
    precision: float,
    stretches: Sequence[float] = (),
) -> Iterator[Doubt]:
    everyone = range(len(step_seconds))
    rivals = list(itertools.compress(everyone, may_win))
    leader = min(rivals, key=levels(step_seconds).__getitem__, default=None)
    for pair in itertools.combinations(everyone, 2):
        stake = Stake.SPEEDUP if baseline in pair else Stake(0)
        if leader in pair and set(pair) <= set(rivals):
            stake |= Stake.LEAD
        first, second = (step_seconds[at] for at in pair)
        ratio = paired(first, second, TAIL_WITH_LOOKS)
        if stretches:
            ratio = ratio.allowing(stretches[pair[0]], stretches[pair[1]])
        if not is_known(ratio, min(len(first), len(second)), precision, stake):
            far = ratio.shows_order and not 1 / CLOSE < ratio.centre < CLOSE
            yield Doubt(pair, stake, close=not far)


class UntilKnown:
    """The rule of `bench run`. Its budget starts after the generations that compile."""

    def __init__(self, arms: Sequence[Arm]) -> None:
        self.arms = arms
        self.effort = arms[0].planned.effort
        self.tail = 0.025 if self.effort.processes else TAIL_WITH_LOOKS
        self._ends: list[float] = []
        self._costly = max(arm.costly_generations for arm in arms)

    @property
    def seconds(self) -> float:
        return self._ends[-1] - self._ends[: self._costly][-1]

    def __call__(self, running: Sequence[Arm]) -> Sequence[Arm]:
        self._ends.append(time.monotonic())
        effort, generations = effort_for(self.arms), len(self._ends)
        if effort.processes or generations < effort.least_processes:
            return running if generations != effort.processes else []
        if self.seconds + (self._ends[-1] - self._ends[-2]) > effort.budget:
            return []
        lesser_too = generations < LEAST_WHEN_FAR or self.seconds < effort.lesser * effort.budget
        going_on = {
            arm
            for pair, doubt in self._doubts()
            if pair <= set(running) and (lesser_too or (doubt.stake and doubt.close))
            for arm in pair
        }
        return [arm for arm in running if arm in going_on]

    def stopped_on(self, arm: Arm) -> Stop:
        if self.effort.processes:
            return Stop.PROCESSES
        short = any(arm in pair and doubt.stake for pair, doubt in self._doubts())
        return Stop.BUDGET if short else Stop.PRECISION

    def _doubts(self) -> Iterator[tuple[set[Arm], Doubt]]:
        arms, first = [arm for arm in self.arms if arm.has_time], baseline_of(self.arms)
        times = [arm.evidence.step_seconds for arm in arms]
        may_win = [not arm.evidence.fallbacks for arm in arms]
        baseline = arms.index(first) if first else None
        stretches = [arm.evidence.stretch for arm in arms]
        for doubt in doubts(times, may_win, baseline, self.effort.precision, stretches):
            yield {arms[at] for at in doubt.pair}, doubt
