"""Stretches of time that may nest or overlap, as compile phases and streams do."""

from collections.abc import Iterable


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of their union; a sum would count some moments twice."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
