"""Intervals from the spread between processes, on a log scale because noise multiplies."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from pt2bench.measure.groups import groups, typical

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

    def allowing(self, stretch_above: float, stretch_below: float = 1.0) -> "Interval":
        """Widen a ratio of two times, each of which may be too long by up to its factor."""
        return Interval(self.centre, self.low / stretch_above, self.high * stretch_below)


def estimate(values: Sequence[float], tail: float = 0.025) -> Interval:
    """The geometric mean, in Student's interval with `tail` outside each end."""
    from scipy.special import stdtrit  # Slow to import, and most commands never need it.

    logs = [math.log(value) for value in values]
    half = float(stdtrit(len(logs) - 1, 1 - tail)) * statistics.stdev(logs) / math.sqrt(len(logs))
    half = min(half, 50.0)  # Two values and a tiny tail would overflow exp().
    centre = statistics.fmean(logs)
    return Interval(math.exp(centre), math.exp(centre - half), math.exp(centre + half))


def across_groups(values: Sequence[float], tail: float) -> Interval:
    """As `estimate`; but of distinct groups, the larger gives the centre, and both the ends."""
    each = [estimate(group, tail) for group in groups(values)]
    low = min(interval.low for interval in each)
    high = max(interval.high for interval in each)
    return Interval(each[0].centre, low, high)


def paired(above: Sequence[float], below: Sequence[float], tail: float) -> Interval:
    """Their ratio over the generations that both ran in, which cancels drift."""
    return across_groups(_ratios(above, below), tail)


def levels(step_seconds: Sequence[Sequence[float]]) -> list[float]:
    """Each arm's latency. One that stopped early met other drift, so it is placed by a ratio."""
    longest = max(step_seconds, key=len, default=())
    return [typical(longest) * typical(_ratios(own, longest)) for own in step_seconds]


def _ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=False)]
