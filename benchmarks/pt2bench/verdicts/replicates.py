"""A change of time must show twice: when to start a second replicate, and when the two agree.

The pairs of one replicate share fork servers, shared tables and compiled code. Any of these can
favour a side for as long as it lasts, which no number of pairs averages out.
"""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from pt2bench.measure.intervals import estimate
from pt2bench.verdicts import sequential
from pt2bench.verdicts.compare import Change
from pt2bench.verdicts.sequential import BEYOND_BIAS, INTERIM_TESTS, THRESHOLD, Decision

# A second replicate's first pairs are not charged, or a slow row's change could never stand.
FREE_PAIRS = 3


class Next(enum.Enum):
    STOP = enum.auto()
    ANOTHER_PAIR = enum.auto()
    SECOND_REPLICATE = enum.auto()


@dataclass
class Replicates:
    """The ratios of one metric, head over base."""

    rows: int
    threshold: float = THRESHOLD
    first: list[float] = field(default_factory=list)
    second: list[float] | None = None
    """None until it has begun."""

    @property
    def ratios(self) -> list[float]:
        return self.first + (self.second or [])

    def decide(self) -> Decision:
        """Apply the paired rule to all pairs. A change stands only if each replicate shows it."""
        found = sequential.decide(self.ratios, self.rows, self.threshold)
        shown = {self._shown_by(self.first), self._shown_by(self.second or [])}
        if found.verdict == Change.UNCHANGED or shown == {found.verdict}:
            return found
        return replace(found, verdict=Change.INCONCLUSIVE)

    def next(self, in_budget: bool) -> Next:
        if not self.first or self.second == []:
            return Next.ANOTHER_PAIR
        pairs = len(self.ratios)
        next_is_free = self.second is not None and len(self.second) < FREE_PAIRS
        can_go_on = next_is_free or (in_budget and pairs < INTERIM_TESTS[-1])
        if pairs in INTERIM_TESTS or not can_go_on:
            found = self.decide()
            if found.verdict != Change.INCONCLUSIVE:
                return Next.STOP
            if self.second is None and self._is_worth_repeating(found):
                return Next.SECOND_REPLICATE
        return Next.ANOTHER_PAIR if can_go_on else Next.STOP

    def _is_worth_repeating(self, found: Decision) -> bool:
        is_large = max(found.ratio, 1 / found.ratio) > 1 + self.threshold
        has_enough_pairs = len(self.first) >= INTERIM_TESTS[0]
        return is_large and has_enough_pairs and self._shown_by(self.first) is not None

    def _shown_by(self, ratios: Sequence[float]) -> Change | None:
        if len(ratios) < 2:
            return None
        interval = estimate(ratios)
        bias = 1 + BEYOND_BIAS * self.threshold
        if interval.low > bias:
            return Change.REGRESSION
        if interval.high < 1 / bias:
            return Change.IMPROVEMENT
        return None


def replay(
    first: Iterable[float], second: Iterable[float], pairs: int, rows: int, threshold: float
) -> Replicates:
    """Draw the ratios that a live comparison would have taken, with a budget for so many pairs."""
    replicates = Replicates(rows, threshold)
    of_first = iter(first)
    of_second = iter(second)
    while True:
        step = replicates.next(in_budget=len(replicates.ratios) < pairs)
        if step is Next.STOP:
            return replicates
        if step is Next.SECOND_REPLICATE:
            replicates.second = []
        if replicates.second is None:
            replicates.first.append(next(of_first))
        else:
            replicates.second.append(next(of_second))
