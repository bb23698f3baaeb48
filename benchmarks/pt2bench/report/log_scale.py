"""The scale of the report's drawings."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class LogScale:
    """A mapping from positive values to pixels."""

    least: float
    most: float
    start: float
    end: float

    @classmethod
    def over(
        cls, values: Iterable[float | None], start: float, end: float, margin: float
    ) -> "LogScale":
        known = [value for value in values if value] or [1.0]
        return cls(min(known) / margin, max(known) * margin, start, end)

    def __call__(self, value: float) -> float:
        share = math.log(value / self.least) / math.log(self.most / self.least)
        return round(self.start + (self.end - self.start) * min(max(share, 0), 1), 1)

    def ticks(self) -> list[float]:
        powers = range(math.floor(math.log10(self.least)), math.ceil(math.log10(self.most)) + 1)
        steps = (1,) if len(powers) > 4 else (1, 2, 5)
        marks = []
        for power in powers:
            marks += [step * 10.0**power for step in steps]
        return [mark for mark in marks if self.least <= mark <= self.most]
