"""95% intervals from the spread between processes, on a log scale because noise multiplies."""

import math
import statistics
from collections.abc import Sequence


def t_quantile(probability: float, degrees: int) -> float:
    from scipy.special import stdtrit  # Slow to import, and most commands never need it.

    return float(stdtrit(degrees, probability))


def log_interval(values: Sequence[float], tail: float = 0.025) -> tuple[float, float]:
    """Student's interval for the geometric mean, with `tail` outside each end."""
    logs = [math.log(value) for value in values]
    half = t_quantile(1 - tail, len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    half = min(half, 50.0)  # Two values and a tiny tail would overflow exp().
    centre = statistics.fmean(logs)
    return math.exp(centre - half), math.exp(centre + half)


def median_interval(per_process: Sequence[float]) -> tuple[float, float, float]:
    return _around(statistics.median(per_process), per_process)


def ratio_interval(above: Sequence[float], below: Sequence[float]) -> tuple[float, float, float]:
    """The ratio of medians. Processes that were timed together pair up, which cancels drift."""
    pairs = [a / b for a, b in zip(above, below, strict=True)]
    return _around(statistics.median(above) / statistics.median(below), pairs)


def _around(estimate: float, values: Sequence[float]) -> tuple[float, float, float]:
    low, high = log_interval(values)
    return estimate, min(low, estimate), max(high, estimate)
