"""A change of time must show twice: when to start a second sitting, and when the two agree.

The pairs of one sitting share fork servers, shared tables and compiled code. Any of these can
favour a side for as long as it lasts, which no number of pairs averages out.
"""

import enum
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from pt2bench.measure.intervals import estimate
from pt2bench.verdicts import sequential
from pt2bench.verdicts.compare import Change
from pt2bench.verdicts.sequential import BEYOND_BIAS, LOOKS, THRESHOLD, Decision

# Of a second sitting. No budget is charged for them, or a slow row's change could never stand.
FREE_PAIRS = 3


class Move(enum.Enum):
    STOP = enum.auto()
    PAIR = enum.auto()
    START_AFRESH = enum.auto()


@dataclass
class Sittings:
    """The ratios of one metric, head over base."""

    rows: int
    threshold: float = THRESHOLD
    first: list[float] = field(default_factory=list)
    second: list[float] | None = None

    @property
    def ratios(self) -> list[float]:
        return self.first + (self.second or [])

    @property
    def next_pair_is_free(self) -> bool:
        return not self.first if self.second is None else len(self.second) < FREE_PAIRS

    def add(self, ratio: float) -> None:
        (self.first if self.second is None else self.second).append(ratio)

    def decide(self) -> Decision:
        """The paired rule over all the pairs, but a change stands only if each sitting shows it."""
        found = sequential.decide(self.ratios, self.rows, self.threshold)
        shown = {self._shown_by(self.first), self._shown_by(self.second or [])}
        if found.verdict == Change.UNCHANGED or shown == {found.verdict}:
            return found
        return replace(found, verdict=Change.INCONCLUSIVE)

    def move(self, in_budget: bool) -> Move:
        """Call it after each pair."""
        count = len(self.ratios)
        can_go_on = (in_budget and count < LOOKS[-1]) or self.next_pair_is_free
        if count in LOOKS or not can_go_on:
            found = self.decide()
            if found.verdict != Change.INCONCLUSIVE:
                return Move.STOP
            is_large = max(found.ratio, 1 / found.ratio) > 1 + self.threshold
            if (
                self.second is None
                and count >= LOOKS[0]
                and is_large
                and self._shown_by(self.first)
            ):
                self.second = []
                return Move.START_AFRESH
        return Move.PAIR if can_go_on else Move.STOP

    def _shown_by(self, ratios: Sequence[float]) -> Change | None:
        if len(ratios) < 2:
            return None
        _, low, high = estimate(ratios)
        bias = 1 + BEYOND_BIAS * self.threshold
        return Change.REGRESSION if low > bias else Change.IMPROVEMENT if high < 1 / bias else None


def replay(
    first: Iterable[float], second: Iterable[float], pairs: int, rows: int, threshold: float
) -> Decision:
    """What a live comparison would have decided from these, with a budget for so many pairs."""
    sittings, source = Sittings(rows, threshold), iter(first)
    for count in itertools.count(1):
        sittings.add(next(source))
        if (move := sittings.move(in_budget=count < pairs)) == Move.STOP:
            break
        if move == Move.START_AFRESH:
            source = iter(second)
    return sittings.decide()
