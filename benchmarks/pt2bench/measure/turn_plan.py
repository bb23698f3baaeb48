"""How a round's timing is cut into turns, and what the turns say of each variant's speed.

The stream is cut into parts. Each variant takes a turn on one part before any goes on to the next,
so that the machine's drift falls on all alike.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pt2bench.environment.devices import Device
from pt2bench.protocol import TakeTurn

MOST_PARTS = 8
# Another variant's turn empties the caches. For a longer step, refilling them is too small to see.
WARM_UP_BELOW_SECONDS = 0.025
WARM_UP_SECONDS = 0.001
SHARED_WITHIN = 1.5
POLISHING_SWEEPS = 3


def shared_speeds(step_seconds: Sequence[float]) -> list[float]:
    """Give variants that are close one speed to size their turns by, so that they get equal ones.

    A longer turn, or a longer warm-up, makes the same step read a little quicker.
    """
    groups: list[list[float]] = []
    for seconds in sorted(step_seconds):
        if groups and seconds < SHARED_WITHIN * groups[-1][-1]:
            groups[-1].append(seconds)
        else:
            groups.append([seconds])
    shared: dict[float, float] = {}
    for group in groups:
        shared |= dict.fromkeys(group, statistics.median_low(group))
    return [shared[seconds] for seconds in step_seconds]


@dataclass(frozen=True)
class TurnPlan:
    batches: int
    parts: int
    seconds: float = Device.turn_seconds
    """How long a turn should take."""

    @classmethod
    def fitting(
        cls, batches: int, step_seconds: Sequence[float], seconds: float = Device.turn_seconds
    ) -> Self:
        turns_in_slowest_pass = int(batches * max(step_seconds) / seconds)
        parts = min(batches, MOST_PARTS, turns_in_slowest_pass)
        return cls(batches, max(parts, 1), seconds)

    def for_stream_of(self, batches: int) -> Self:
        return replace(self, batches=batches)

    def batches_in(self, part: int) -> range:
        first = self.batches * part // self.parts
        end = self.batches * (part + 1) // self.parts
        return range(first, end)

    def turn(self, number: int, step_seconds: float, first_cpu: int = 0) -> TakeTurn:
        """Return the request for a variant's turn. One too quick for a part takes whole passes."""
        pass_seconds = self.batches * step_seconds
        if self.parts == 1 or pass_seconds / self.parts < self.seconds / 2:
            first_batch = 0
            steps = self.batches * math.ceil(self.seconds / pass_seconds)
        else:
            part = self.batches_in(number % self.parts)
            first_batch = part.start
            steps = len(part)
        warm_up_steps = 0
        if step_seconds < WARM_UP_BELOW_SECONDS:
            warm_up_steps = math.ceil(WARM_UP_SECONDS / step_seconds)
        return TakeTurn(first_batch, steps, warm_up_steps, first_cpu)

    def passes(self, turns: Sequence[float]) -> list[float]:
        """Return the mean step of each pass, from one variant's step time in each turn."""
        starts = range(0, len(turns), self.parts)
        return [self._mean_step(turns[start : start + self.parts]) for start in starts]

    def step_seconds(self, turns_by_variant: Sequence[Sequence[float]]) -> list[float]:
        """Return each variant's typical step. Parts are summed, so a slow batch counts in full."""
        by_part = []
        for part in range(self.parts):
            on_this_part = [turns[part :: self.parts] for turns in turns_by_variant]
            by_part.append(_without_drift(on_this_part))
        return [self._mean_step(of_variant) for of_variant in zip(*by_part, strict=True)]

    def _mean_step(self, by_part: Sequence[float]) -> float:
        total = sum(seconds * len(self.batches_in(part)) for part, seconds in enumerate(by_part))
        return total / self.batches


def _without_drift(turns_by_variant: Sequence[Sequence[float]]) -> list[float]:
    """Return each variant's typical time, by Tukey's median polish on the logarithms.

    A variant that left the round early has only the first turns.
    """
    logs = [[math.log(seconds) for seconds in turns] for turns in turns_by_variant]
    levels = [statistics.median(own) for own in logs]
    for _ in range(POLISHING_SWEEPS):
        drift = [_drift_in(turn, logs, levels) for turn in range(max(map(len, logs)))]
        levels = [_level_of(own, drift) for own in logs]
    return [math.exp(level + statistics.median(drift)) for level in levels]


def _drift_in(turn: int, logs: Sequence[Sequence[float]], levels: Sequence[float]) -> float:
    present = [(own, level) for own, level in zip(logs, levels, strict=True) if turn < len(own)]
    return statistics.median(own[turn] - level for own, level in present)


def _level_of(own: Sequence[float], drift: Sequence[float]) -> float:
    return statistics.median(log - drift[turn] for turn, log in enumerate(own))
