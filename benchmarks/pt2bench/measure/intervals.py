"""Intervals from the spread between processes, on a log scale because noise multiplies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pt2bench.measure.groups import groups

TIE = 0.02
USUAL_TAIL = 0.025
TAIL_WITH_INTERIM_TESTS = 0.01


class Interval(NamedTuple):
    centre: float
    low: float
    high: float

    @property
    def half_width(self) -> float:
        """Half of the interval, as a share of the centre."""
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


def estimate(values: Sequence[float], tail: float = USUAL_TAIL) -> Interval:
    """Return the geometric mean, in Student's interval with `tail` outside each end."""
    from scipy.special import stdtrit  # Slow to import, and most commands never need it.

    logs = [math.log(value) for value in values]
    count = len(logs)
    mean = math.fsum(logs) / count
    variance = math.fsum((log - mean) ** 2 for log in logs) / (count - 1)
    half_width = float(stdtrit(count - 1, 1 - tail)) * math.sqrt(variance / count)
    half_width = min(half_width, 50.0)  # Two values and a tiny tail would overflow exp().
    return Interval(math.exp(mean), math.exp(mean - half_width), math.exp(mean + half_width))


def across_groups(values: Sequence[float], tail: float) -> Interval:
    """Estimate each group of distinct speed. The larger gives the centre, and both the ends."""
    each = [estimate(group, tail) for group in groups(values)]
    low = min(interval.low for interval in each)
    high = max(interval.high for interval in each)
    return Interval(each[0].centre, low, high)
