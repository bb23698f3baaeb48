"""The paired rule: when the ratios of interleaved process pairs amount to a verdict.

The ratios are looked at only at fixed counts, and the allowed error is divided evenly among those
looks and among the run's rows. So neither stopping early nor having many rows inflates it.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.measure.intervals import log_interval

FALSE_ALARMS_PER_RUN = 0.01
LOOKS = (4, 6, 9, 13, 19, 28, 42, 64)
LEAST_CHANGE = 1.05
# Two copies of one program can differ by this much for good, through their memory layout.
LAYOUT_BIAS = 1.02
# `unchanged` means that a change of this size is ruled out, at `MISS_PER_LOOK`.
RULED_OUT = 1.08
MISS_PER_LOOK = 0.005


@dataclass(frozen=True)
class Decision:
    verdict: str
    ratio: float
    low: float | None = None
    high: float | None = None
    """With `low`, an ordinary 95% interval."""


def decide(ratios: Sequence[float], rows: int) -> Decision:
    """Call it at a count in `LOOKS`, or once more in place of the next when the budget ends."""
    ratio = statistics.geometric_mean(ratios)
    if len(ratios) < LOOKS[0]:
        return Decision("inconclusive", ratio)
    low, high = log_interval(ratios, FALSE_ALARMS_PER_RUN / (rows * len(LOOKS)))
    least, most = log_interval(ratios, MISS_PER_LOOK)
    verdict = "inconclusive"
    if ratio > LEAST_CHANGE and low > LAYOUT_BIAS:
        verdict = "regression"
    elif ratio < 1 / LEAST_CHANGE and high < 1 / LAYOUT_BIAS:
        verdict = "improvement"
    elif 1 / LEAST_CHANGE <= ratio <= LEAST_CHANGE and least > 1 / RULED_OUT and most < RULED_OUT:
        verdict = "unchanged"
    return Decision(verdict, ratio, *log_interval(ratios))


def replay(ratios: Sequence[float], rows: int) -> Decision:
    """What a live comparison would have decided, had its pairs come out as `ratios`."""
    for look in LOOKS:
        decision = decide(ratios[:look], rows)
        if decision.verdict != "inconclusive" or look >= len(ratios):
            break
    return decision
