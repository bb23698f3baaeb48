"""The paired rule: when the ratios of interleaved process pairs amount to a verdict.

The ratios are looked at only at fixed counts, and the allowed error is divided evenly among those
looks and among the run's rows. So neither stopping early nor having many rows inflates it.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.measure.intervals import estimate
from pt2bench.verdicts.compare import Change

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
    verdict: Change
    ratio: float
    low: float | None = None
    high: float | None = None
    """With `low`, an ordinary 95% interval."""


def decide(ratios: Sequence[float], rows: int) -> Decision:
    """Call it at a count in `LOOKS`, or once more in place of the next when the budget ends."""
    ratio = statistics.geometric_mean(ratios)
    if len(ratios) < LOOKS[0]:
        return Decision(Change.INCONCLUSIVE, ratio)
    _, low, high = estimate(ratios, FALSE_ALARMS_PER_RUN / (rows * len(LOOKS)))
    _, least, most = estimate(ratios, MISS_PER_LOOK)
    verdict = Change.INCONCLUSIVE
    if ratio > LEAST_CHANGE and low > LAYOUT_BIAS:
        verdict = Change.REGRESSION
    elif ratio < 1 / LEAST_CHANGE and high < 1 / LAYOUT_BIAS:
        verdict = Change.IMPROVEMENT
    elif 1 / LEAST_CHANGE <= ratio <= LEAST_CHANGE and least > 1 / RULED_OUT and most < RULED_OUT:
        verdict = Change.UNCHANGED
    return Decision(verdict, *estimate(ratios))


def is_settled(ratios: Sequence[float], rows: int) -> bool:
    """Whether to stop after the latest pair."""
    if len(ratios) not in LOOKS:
        return False
    return len(ratios) == LOOKS[-1] or decide(ratios, rows).verdict != Change.INCONCLUSIVE


def replay(ratios: Sequence[float], rows: int) -> Decision:
    """What a live comparison would have decided, had its 64 pairs come out as `ratios`."""
    return decide(next(ratios[:n] for n in LOOKS if is_settled(ratios[:n], rows)), rows)
