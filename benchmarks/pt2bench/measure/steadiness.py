"""Decides which variants go on taking turns in a round.

A process costs more than a turn, and most noise lies between one turn and the next. So a round
goes on until each ratio that matters is steady enough for a few rounds to settle it. This sets
only the length of a round: the intervals come from the spread between rounds.
"""

import math
import statistics
from collections.abc import Mapping, Sequence

from pt2bench.measure.purpose import precision_for, purposes
from pt2bench.measure.runner import Runner

# With this standard error in each round, the least count of rounds usually reaches the precision.
ERROR_PER_PRECISION = 0.6
# The standard error of a median of n normal values, in interquartile ranges times the root of n.
MEDIAN_ERROR = 0.93
# Fewer turns show too little of their spread, so a close ratio does not rest on them.
LEAST_TURNS_WHEN_CLOSE = 8


def unsteady(
    turns: Mapping[Runner, Sequence[float]], parts: int, baseline: Runner | None, precision: float
) -> set[Runner]:
    """Return the runners that need more turns, given their step times in the turns so far."""
    latencies = {runner: statistics.median(own) for runner, own in turns.items()}
    found = set()
    for first, second, purpose in purposes(latencies, baseline):
        matters = bool(purpose) or len(turns) == 2  # As the two sides of `ab` do.
        if matters and not _is_steady(turns[first], turns[second], parts, precision):
            found |= {first, second}
    return found


def _is_steady(
    first: Sequence[float], second: Sequence[float], parts: int, precision: float
) -> bool:
    logs = [math.log(one / other) for one, other in zip(first, second, strict=False)]
    wanted = precision_for(math.exp(statistics.median(logs)), precision)
    if len(logs) < LEAST_TURNS_WHEN_CLOSE * precision / wanted:
        return False

    # Each part of the stream has a ratio of its own, which is not noise.
    deviations = []
    for part in range(parts):
        of_part = logs[part::parts]
        centre = statistics.median(of_part)
        deviations += [log - centre for log in of_part]
    lower, _, upper = statistics.quantiles(deviations, n=4)
    error = MEDIAN_ERROR * (upper - lower) / math.sqrt(len(logs) - parts)
    return error <= ERROR_PER_PRECISION * wanted
