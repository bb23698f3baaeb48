"""The paired rule: when the ratios of interleaved process pairs amount to a verdict.

The ratios are tested only at fixed counts, and the allowed error is divided evenly among those
interim tests and among the run's rows. So neither stopping early nor many rows inflate it.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.measure.intervals import estimate
from pt2bench.verdicts.compare import Change

FALSE_ALARMS_PER_RUN = 0.01
INTERIM_TESTS = (4, 6, 9, 13, 19, 28, 42, 64, 96, 144, 216, 324)  # In pairs.
THRESHOLD = 0.05
# This share of the threshold, and the next, are ruled out at `ERROR_PER_TEST`. Two copies of
# one program can differ a little for good, through their memory layout, so a change must exceed it.
BEYOND_BIAS = 0.4
# `unchanged` means that there is no change of this size.
RULED_OUT = 1.4
ERROR_PER_TEST = 0.005
# Waiting for a CPU that stretches times by less than this is noise, which the pairs show.
MOST_STRETCH = 1.1


@dataclass(frozen=True)
class Decision:
    verdict: Change
    ratio: float
    low: float | None = None
    high: float | None = None
    """With `low`, an ordinary 95% interval."""


def decide(ratios: Sequence[float], rows: int, threshold: float = THRESHOLD) -> Decision:
    """Call it at a count in `INTERIM_TESTS`, or in place of the next when the budget ends."""
    ratio = statistics.geometric_mean(ratios)
    if len(ratios) < INTERIM_TESTS[0]:
        return Decision(Change.INCONCLUSIVE, ratio)
    strict = estimate(ratios, tail=FALSE_ALARMS_PER_RUN / (rows * len(INTERIM_TESTS)))
    likely = estimate(ratios, tail=ERROR_PER_TEST)
    change = 1 + threshold
    bias = 1 + BEYOND_BIAS * threshold
    ruled_out = 1 + RULED_OUT * threshold

    verdict = Change.INCONCLUSIVE
    if ratio > change and strict.low > 1 and likely.low > bias:
        verdict = Change.REGRESSION
    elif ratio < 1 / change and strict.high < 1 and likely.high < 1 / bias:
        verdict = Change.IMPROVEMENT
    elif 1 / change <= ratio <= change and likely.low > 1 / ruled_out and likely.high < ruled_out:
        verdict = Change.UNCHANGED
    usual = estimate(ratios)
    return Decision(verdict, usual.centre, usual.low, usual.high)


def outlasts_waiting(
    found: Decision, base_stretch: float, head_stretch: float, threshold: float
) -> bool:
    """Return whether the verdict holds though each side's times may be too long by its stretch."""
    if max(base_stretch, head_stretch) <= MOST_STRETCH:
        return True
    if found.verdict == Change.REGRESSION:
        return found.ratio / head_stretch > 1 + threshold
    if found.verdict == Change.IMPROVEMENT:
        return found.ratio * base_stretch < 1 / (1 + threshold)
    return False
