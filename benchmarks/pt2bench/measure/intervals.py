"""Intervals from the spread between processes, on a log scale because noise multiplies."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

TIE = 0.02


class Interval(NamedTuple):
    centre: float
    low: float
    high: float

    @property
    def half_width(self) -> float:
        """As a share of the centre."""
        return math.sqrt(self.high / self.low) - 1

    @property
    def is_tie(self) -> bool:
        return self.low >= 1 / (1 + TIE) and self.high <= 1 + TIE

    @property
    def shows_order(self) -> bool:
        return not self.low <= 1 <= self.high

    def around(self, centre: float) -> "Interval":
        return Interval(centre, min(self.low, centre), max(self.high, centre))


def estimate(values: Sequence[float], tail: float = 0.025) -> Interval:
    """The geometric mean, in Student's interval with `tail` outside each end."""
    from scipy.special import stdtrit  # Slow to import, and most commands never need it.

    logs = [math.log(value) for value in values]
    half = float(stdtrit(len(logs) - 1, 1 - tail)) * statistics.stdev(logs) / math.sqrt(len(logs))
    half = min(half, 50.0)  # Two values and a tiny tail would overflow exp().
    centre = statistics.fmean(logs)
    return Interval(math.exp(centre), math.exp(centre - half), math.exp(centre + half))


def paired(above: Sequence[float], below: Sequence[float], tail: float) -> Interval:
    """Their ratio over the generations that both ran in, which cancels drift."""
    return estimate([a / b for a, b in zip(above, below, strict=False)], tail)


def levels(step_seconds: Sequence[Sequence[float]]) -> list[float]:
    """Each arm's latency. One that stopped early met other drift, so it is placed by a ratio."""
    longest = max(step_seconds, key=len, default=())
    mean = statistics.geometric_mean
    return [mean(longest) * mean(own) / mean(longest[: len(own)]) for own in step_seconds]
