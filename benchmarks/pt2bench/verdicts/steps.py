"""Finds where a series of times changed for good: in a step, or by drift."""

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
    """`step` or `drift`. A drift starts at `index` and lasts until `until`."""
    until: int | None = None


def change_points(values: Sequence[float], least: float = 1 + LATENCY.slack) -> list[Step]:
    """Find lasting steps of at least the ratio `least` in positive values, with asv's detector."""
    from asv.step_detect import solve_potts_approx

    if len(values) < 2 * LEAST_POINTS:
        return []
    logs = [math.log(value) for value in values]
    # asv's own search for the cost of a step is twenty times slower than estimating the noise.
    noise = statistics.median(abs(b - a) for a, b in itertools.pairwise(logs))
    cost = 2 * max(noise, LEAST_NOISE) * math.log(len(logs))
    ends, _, _ = solve_potts_approx(logs, [1.0] * len(logs), gamma=cost)

    levels = []
    for start, end in itertools.pairwise([0, *ends]):
        if end - start >= LEAST_POINTS:  # A shorter stretch is a blip.
            levels.append((start, statistics.median(values[start:end])))

    steps = []
    for (_, before), (start, after) in itertools.pairwise(levels):
        if max(after / before, before / after) >= least:
            steps.append(Step(start, before, after))
    return steps


def steps_and_drift(values: Sequence[float], least: float = 1 + LATENCY.slack) -> list[Step]:
    """Find the steps, and a drift if there is one.

    Drift is a change of twice `least`, up to the latest points, that no jump accounts for.
    """
    steps = change_points(values, least)
    if len(values) < 2 * LEAST_POINTS:
        return steps
    logs = [math.log(value) for value in values]
    # On stairs that are two runs wide, only the second of these is noise alone.
    scatter = min(_scatter(logs, apart=1), _scatter(logs, apart=2))
    noise = max(scatter, LEAST_NOISE)

    # Take the jumps out, so that any change that remains is gradual.
    jumps = [step for step in steps if _may_be_a_jump(step, logs, math.log(least), noise)]
    for step in jumps:
        height = math.log(step.after / step.before)
        logs[step.index :] = [value - height for value in logs[step.index :]]

    found = _drift(logs, 2 * math.log(least), noise)
    if found is None:
        return steps
    start, end, change = found
    before = statistics.median(values[max(start - LEAST_POINTS, 0) : start])
    drift = Step(start, before, after=before * math.exp(change), kind="drift", until=end)
    # The detector of steps cuts a slope into stairs, which would tell of the same change twice.
    others = [step for step in steps if step in jumps or not start <= step.index <= end]
    return sorted([*others, drift], key=lambda step: step.index)


def _scatter(logs: Sequence[float], apart: int) -> float:
    """Return the median deviation of the moves between points that are `apart` runs apart."""
    moves = [later - earlier for earlier, later in zip(logs, logs[apart:], strict=False)]
    slope = statistics.median(moves)
    return statistics.median(abs(move - slope) for move in moves)


def _may_be_a_jump(step: Step, logs: Sequence[float], least: float, noise: float) -> bool:
    """Return whether most of a step came between two runs, or the noise is too great to tell."""
    height = abs(math.log(step.after / step.before))
    move = abs(logs[step.index] - logs[step.index - 1])
    doubt = 3 * noise if 2 * noise > least else 0
    return move + doubt > max(least, 0.6 * height)


def _drift(logs: Sequence[float], least: float, noise: float) -> tuple[int, int, float] | None:
    """Return the first point that has moved, the first that has arrived, and the whole change."""
    width = max(LEAST_POINTS, len(logs) // 20)
    if width % 2 == 0:
        width += 1
    width = min(width, WIDEST_WINDOW)
    middle = width // 2
    # A running median: level i belongs to point i + middle.
    levels = [sorted(logs[at : at + width])[middle] for at in range(len(logs) - width + 1)]

    # The drift, if any, runs from the level that is furthest from the latest one.
    origin = max(range(len(levels)), key=lambda at: abs(levels[-1] - levels[at]))
    change = levels[-1] - levels[origin]
    if abs(change) < max(least, DRIFT_OVER_NOISE * noise):
        return None

    # From 0 at the origin to 1 at the latest level.
    progress = [(level - levels[origin]) / change for level in levels[origin:]]
    is_sudden = any(later - earlier > 0.5 for earlier, later in itertools.pairwise(progress))
    if is_sudden:
        return None

    margin = min(2 * noise / abs(change), 0.25)
    last_unmoved = max(at for at, share in enumerate(progress) if share <= margin)
    start = last_unmoved + 1
    end = next(at for at in range(start, len(progress)) if progress[at] >= 1 - margin)
    return origin + start + middle, origin + end + middle, change
