"""Finds processes that fall into two distinct groups, whose average no process had."""

import itertools
import math
import statistics
from collections.abc import Sequence

LEAST_IN_A_GROUP = 2
LEAST_GAP = math.log(1.2)
GAP_OVER_SPREAD = 6


def groups(values: Sequence[float]) -> list[list[float]]:
    """Return the values as one group, or as two with the larger first."""
    ordered = sorted(values)
    gaps = [math.log(above / below) for below, above in itertools.pairwise(ordered)]
    cuts = range(LEAST_IN_A_GROUP, len(values) - LEAST_IN_A_GROUP + 1)
    if not cuts:
        return [list(values)]
    cut = max(cuts, key=lambda at: gaps[at - 1])
    quick, slow = ordered[:cut], ordered[cut:]
    if gaps[cut - 1] < max(LEAST_GAP, GAP_OVER_SPREAD * _spread(quick, slow)):
        return [list(values)]
    # Of two equal groups, the first round's leads, so that all variants choose the same rounds.
    return sorted([quick, slow], key=lambda group: (len(group), values[0] in group), reverse=True)


def typical(values: Sequence[float]) -> float:
    """Return the geometric mean of the larger group."""
    return statistics.geometric_mean(groups(values)[0])


def _spread(*both: Sequence[float]) -> float:
    """Return the pooled standard deviation of the logarithms within the groups."""
    squares = 0.0
    for group in both:
        logs = [math.log(value) for value in group]
        mean = statistics.fmean(logs)
        squares += sum((log - mean) ** 2 for log in logs)
    return math.sqrt(squares / (sum(map(len, both)) - len(both)))
