"""How a generation's timing is cut into slices, and what the slices say of each arm's speed.

The stream is cut into parts. In a round, each arm in turn runs a slice on the same part, so that
the machine's drift falls on all alike.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.environment.devices import Device

MOST_PARTS = 8
# Another arm's turn empties the caches. Above this, winning them back is too small a share to see.
WARM_UP_BELOW_SECONDS = 0.025
WARM_UP_SECONDS = 0.001
CLOSE = 1.5


def shared_speeds(step_seconds: Sequence[float]) -> list[float]:
    """Give arms that are close one speed to size their slices by, so that they get equal ones.

    A longer slice, or a longer warm-up, makes the same step read a little quicker.
    """
    close: list[list[float]] = []
    for seconds in sorted(step_seconds):
        if close and seconds < CLOSE * close[-1][-1]:
            close[-1].append(seconds)
        else:
            close.append([seconds])
    shared = {seconds: statistics.median_low(group) for group in close for seconds in group}
    return [shared[seconds] for seconds in step_seconds]


@dataclass(frozen=True)
class Slicing:
    batches: int
    parts: int
    seconds: float = Device.slice_seconds

    @classmethod
    def fitting(
        cls, batches: int, step_seconds: Sequence[float], seconds: float = Device.slice_seconds
    ) -> "Slicing":
        parts = min(batches, MOST_PARTS, int(batches * max(step_seconds) / seconds))
        return cls(batches, max(parts, 1), seconds)

    def span(self, part: int) -> range:
        return range(self.batches * part // self.parts, self.batches * (part + 1) // self.parts)

    def slice(self, number: int, step_seconds: float) -> dict[str, int]:
        """For an arm of this speed in this round. One too quick for a part takes whole passes."""
        span = self.span(number % self.parts)
        first, steps = span.start, len(span)
        whole = self.batches * step_seconds
        if whole < self.seconds * self.parts / 2 or self.parts == 1:
            first, steps = 0, self.batches * math.ceil(self.seconds / whole)
        warm_up = 0
        if step_seconds < WARM_UP_BELOW_SECONDS:
            warm_up = math.ceil(WARM_UP_SECONDS / step_seconds)
        return {"first": first, "steps": steps, "warm_up": warm_up}

    def mean_step(self, by_part: Sequence[float]) -> float:
        return sum(s * len(self.span(part)) for part, s in enumerate(by_part)) / self.batches

    def passes(self, slices: Sequence[float]) -> list[float]:
        """The mean step of each pass over the stream."""
        starts = range(0, len(slices), self.parts)
        return [self.mean_step(slices[start : start + self.parts]) for start in starts]

    def step_seconds(self, by_arm: Sequence[Sequence[float]]) -> list[float]:
        """Each arm's typical step. Parts are summed, so that one slow batch counts in full."""
        parts = [polish([own[part :: self.parts] for own in by_arm]) for part in range(self.parts)]
        return [self.mean_step(by_part) for by_part in zip(*parts, strict=True)]


def polish(by_arm: Sequence[Sequence[float]]) -> list[float]:
    """Tukey's median polish, on logarithms: each arm's time with the rounds' speeds taken out."""
    logs = [[math.log(seconds) for seconds in own] for own in by_arm]
    levels = [statistics.median(own) for own in logs]
    for _ in range(3):
        drift = [_median_excess(in_round, levels) for in_round in zip(*logs, strict=True)]
        levels = [_median_excess(own, drift) for own in logs]
    return [math.exp(level + statistics.median(drift)) for level in levels]


def _median_excess(values: Sequence[float], others: Sequence[float]) -> float:
    return statistics.median(a - b for a, b in zip(values, others, strict=True))
