"""Bisection of a line of candidates, when a reading can be wrong and a candidate may not run."""

import enum
from typing import Protocol

ATTEMPTS = 3


class Reading(enum.StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"


class Prober(Protocol):
    def read(self, index: int, care: int) -> Reading:
        """Compare a candidate with the first. More `care` takes more samples."""

    def confirm(self, before: int, index: int) -> bool:
        """Say whether `index` is worse than `before`, on fresh samples."""


class Search:
    """The first candidate is known to be good, and the last to be bad."""

    def __init__(self, count: int) -> None:
        self.last = count - 1
        self.readings = {0: Reading.GOOD, self.last: Reading.BAD}

    @property
    def bounds(self) -> tuple[int, int]:
        """The last good candidate before the first bad one, and that one."""
        bad = min(at for at, reading in self.readings.items() if reading == Reading.BAD)
        good = (at for at, reading in self.readings.items() if reading == Reading.GOOD)
        return max(at for at in good if at < bad), bad

    def run(self, prober: Prober) -> bool:
        """Say whether the step between `bounds` was confirmed. Skipped ones may lie between."""
        for care in range(ATTEMPTS):
            index = self._next()
            while index is not None:
                self.readings[index] = prober.read(index, care)
                index = self._next()
            if self.last == 1 or prober.confirm(*self.bounds):
                return True
            # One wrong reading leads the search to a bound, and leaves it there.
            for index in set(self.bounds) - {0, self.last}:
                del self.readings[index]
        self.readings = {at: self.readings[at] for at in (0, self.last)}  # No other has held up.
        return False

    def _next(self) -> int | None:
        """Pick the candidate furthest from any that was read, since broken commits come in runs."""
        good, bad = self.bounds
        known = [at for at in self.readings if good <= at <= bad]
        untried = [at for at in range(good + 1, bad) if at not in self.readings]
        return max(untried, key=lambda at: min(abs(at - other) for other in known), default=None)
