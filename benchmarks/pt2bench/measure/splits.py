"""Figures that follow from a row's latency: times to points inside a step, and rates."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

SHARES = "split_shares"
"""The key in `extra` of each split's share of a step."""
COUNTS = "per_step"
"""The key in `extra` of what a step makes. A count of `tokens` gives `tokens_per_s`."""


class Splits:
    """The times that a step reports from its timed turns, through `Observed.splits`."""

    def __init__(self) -> None:
        self._step_seconds: dict[int, float] = defaultdict(float)
        self._split_seconds: dict[str, dict[int, float]] = {}

    def add(self, round_number: int, step_seconds: float, splits: Mapping[str, float]) -> None:
        """Record one turn's means."""
        self._step_seconds[round_number] += step_seconds
        for key, seconds in splits.items():
            by_round = self._split_seconds.setdefault(key, defaultdict(float))
            by_round[round_number] += seconds

    def figures(self) -> dict[str, Any]:
        """Return each split's share of a step in the median round, as an entry for `extra`.

        A share is free of the machine's drift, which the row's latency already allows for.
        """
        shares = {}
        for key, by_round in self._split_seconds.items():
            shares[key] = statistics.median(
                seconds / self._step_seconds[number] for number, seconds in by_round.items()
            )
        return {SHARES: shares} if shares else {}


def at_latency(extra: Mapping[str, Any], latency: float) -> dict[str, float]:
    """Return the splits in seconds and the rates, for a step that takes this long."""
    figures = {}
    for key, share in extra.get(SHARES, {}).items():
        figures[key] = share * latency
    for name, count in extra.get(COUNTS, {}).items():
        figures[f"{name}_per_s"] = float(f"{count / latency:.4g}")  # More digits would be noise.
    return figures
