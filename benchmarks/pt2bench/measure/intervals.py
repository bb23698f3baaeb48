"""95% intervals from the spread between processes, on a log scale because noise multiplies."""

import math
import statistics
from collections.abc import Sequence


def log_interval(values: Sequence[float], tail: float = 0.025) -> tuple[float, float]:
    """Student's interval for the geometric mean, with `tail` outside each end."""
    from scipy.special import stdtrit  # Slow to import, and most commands never need it.

    logs = [math.log(value) for value in values]
    half = float(stdtrit(len(logs) - 1, 1 - tail)) * statistics.stdev(logs) / math.sqrt(len(logs))
    half = min(half, 50.0)  # Two values and a tiny tail would overflow exp().
    centre = statistics.fmean(logs)
    return math.exp(centre - half), math.exp(centre + half)


def estimate(per_process: Sequence[float]) -> tuple[float, float, float]:
    """The geometric mean, with its interval.

    Not the median: two variants' medians may come from different generations, and then differ by
    the machine's drift. A ratio of geometric means is the mean of ratios taken at the same time.
    """
    centre = statistics.geometric_mean(per_process)
    low, high = log_interval(per_process)
    return centre, min(low, centre), max(high, centre)


def ratio_interval(above: Sequence[float], below: Sequence[float]) -> tuple[float, float, float]:
    """Processes that were timed together pair up, which cancels drift."""
    return estimate([a / b for a, b in zip(above, below, strict=True)])
