"""Where a series of times changed for good: in a step, or by drift."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.metrics import LATENCY

LEAST_POINTS = 3
LEAST_NOISE = 0.002
WIDEST_WINDOW = 9
DRIFT_OVER_NOISE = 6


@dataclass(frozen=True)
class Step:
    index: int
    """The first point at the new level."""
    before: float
    after: float
    kind: str = "step"
    """Or `drift`, which starts at `index` and lasts until `until`."""
    until: int | None = None


def change_points(values: Sequence[float], least: float = 1 + LATENCY.slack) -> list[Step]:
    """Lasting steps of at least the ratio `least` in positive values, by asv's robust detector."""
    from asv.step_detect import solve_potts_approx

    if len(values) < 2 * LEAST_POINTS:
        return []
    logs = [math.log(value) for value in values]
    # asv's own search for the cost of a step is twenty times slower than estimating the noise.
    noise = statistics.median(abs(b - a) for a, b in itertools.pairwise(logs))
    cost = 2 * max(noise, LEAST_NOISE) * math.log(len(logs))
    ends, _, _ = solve_potts_approx(logs, [1.0] * len(logs), gamma=cost)
    levels = [
        (first, statistics.median(values[first:last]))
        for first, last in itertools.pairwise([0, *ends])
        if last - first >= LEAST_POINTS  # A shorter one is a blip.
    ]
    return [
        Step(index, before, after)
        for (_, before), (index, after) in itertools.pairwise(levels)
        if max(after / before, before / after) >= least
    ]


def steps_and_drift(values: Sequence[float], least: float = 1 + LATENCY.slack) -> list[Step]:
    """Drift is a change of twice `least`, up to the latest points, that no jump accounts for."""
    steps = change_points(values, least)
    if len(values) < 2 * LEAST_POINTS:
        return steps
    logs = [math.log(value) for value in values]
    # On stairs that are two runs wide, only the second of these is noise alone.
    noise = max(min(_scatter(logs, 1), _scatter(logs, 2)), LEAST_NOISE)
    jumps = [step for step in steps if _may_be_a_jump(step, logs, math.log(least), noise)]
    for step in jumps:
        by = math.log(step.after / step.before)
        logs[step.index :] = [value - by for value in logs[step.index :]]
    if not (found := _drift(logs, 2 * math.log(least), noise)):
        return steps
    start, end, change = found
    before = statistics.median(values[max(start - LEAST_POINTS, 0) : start])
    drift = Step(start, before, before * math.exp(change), "drift", end)
    # The detector of steps cuts a slope into stairs, which would tell of the same change twice.
    others = [step for step in steps if step in jumps or not start <= step.index <= end]
    return sorted([*others, drift], key=lambda step: step.index)


def _scatter(logs: Sequence[float], apart: int) -> float:
    moves = [b - a for a, b in zip(logs, logs[apart:], strict=False)]
    slope = statistics.median(moves)
    return statistics.median(abs(move - slope) for move in moves)


def _may_be_a_jump(step: Step, logs: Sequence[float], least: float, noise: float) -> bool:
    """Whether most of it came between two runs, or the noise is too great to tell."""
    size, move = abs(math.log(step.after / step.before)), logs[step.index] - logs[step.index - 1]
    doubt = 3 * noise if 2 * noise > least else 0
    return abs(move) + doubt > max(least, 0.6 * size)


def _drift(logs: Sequence[float], least: float, noise: float) -> tuple[int, int, float] | None:
    """The first point that has moved, the first that has arrived, and by how much."""
    width = min(max(LEAST_POINTS, len(logs) // 20) | 1, WIDEST_WINDOW)
    levels = [sorted(logs[at : at + width])[width // 2] for at in range(len(logs) - width + 1)]
    origin = max(range(len(levels)), key=lambda at: abs(levels[-1] - levels[at]))
    change = levels[-1] - levels[origin]
    shares = [(level - levels[origin]) / (change or 1) for level in levels[origin:]]
    if abs(change) < max(least, DRIFT_OVER_NOISE * noise) or any(
        b - a > 0.5 for a, b in itertools.pairwise(shares)
    ):
        return None
    near = min(2 * noise / abs(change), 0.25)
    start = max(at for at, share in enumerate(shares) if share <= near) + 1
    end = next(at for at in range(start, len(shares)) if shares[at] >= 1 - near)
    return origin + start + width // 2, origin + end + width // 2, change
