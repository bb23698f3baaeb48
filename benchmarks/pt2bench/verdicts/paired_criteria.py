"""The criteria of `ab` and `bisect`: when two sides have run enough pairs of processes."""

from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.measure.intervals import estimate
from pt2bench.measure.rounds import Round, Rounds
from pt2bench.measure.rows import row_of
from pt2bench.measure.runner import Runner
from pt2bench.metrics import COLD
from pt2bench.results.rows import different_work
from pt2bench.verdicts.replicates import FREE_PAIRS, Next, Replicates

LEAST_PAIRS_FOR_AN_ANSWER = 3
MOST_PAIRS_FOR_AN_ANSWER = 24
WRONG_ANSWERS = 0.02


@dataclass(frozen=True)
class Pair:
    """One metric of one row, on two sides."""

    base: Runner
    head: Runner
    metric: str
    budget_seconds: float

    @property
    def runners(self) -> list[Runner]:
        return [self.base, self.head]

    def ratios(self, rounds: Rounds) -> list[float]:
        """Return head over base, for each round in which both have the metric."""
        found = [self._ratio_in(one) for one in rounds]
        return [ratio for ratio in found if ratio is not None]

    def can_go_on(self, rounds: Rounds) -> bool:
        """Say whether the last round compared like with like, so that another might."""
        if not rounds:
            return True
        if self._ratio_in(rounds[-1]) is None:
            return False
        return not different_work(row_of(self.base), row_of(self.head))

    def _ratio_in(self, one: Round) -> float | None:
        seconds = one.compile_seconds if self.metric == COLD.key else one.step_seconds
        base = seconds.get(self.base)
        head = seconds.get(self.head)
        if not base or not head:
            return None
        return head / base


@dataclass(frozen=True)
class UntilSettled:
    """Measures one replicate, until the paired rule has a verdict or wants a second."""

    pair: Pair
    rows: int
    threshold: float
    first: Rounds | None = None
    """The finished first replicate, if this is the second."""

    def unfinished(self, rounds: Rounds) -> Sequence[Runner]:
        return self.pair.runners if self.next(rounds) is Next.ANOTHER_PAIR else []

    def next(self, rounds: Rounds) -> Next:
        if not self.pair.can_go_on(rounds):
            return Next.STOP
        in_budget = self._seconds_spent(rounds) < self.pair.budget_seconds
        return self.replicates(rounds).next(in_budget)

    def replicates(self, rounds: Rounds) -> Replicates:
        if self.first is None:
            return Replicates(self.rows, self.threshold, self.pair.ratios(rounds))
        first = self.pair.ratios(self.first)
        return Replicates(self.rows, self.threshold, first, self.pair.ratios(rounds))

    def _seconds_spent(self, rounds: Rounds) -> float:
        """The very first pair compiles, so it is not charged."""
        charged = rounds[1:] if self.first is None else self.first[1:] + rounds[FREE_PAIRS:]
        return sum(one.seconds for one in charged)


@dataclass(frozen=True)
class Question:
    """What a bisection asks of a time: only which side of `threshold` it is on."""

    threshold: float | None
    """With None the time does not matter, and one pair is enough."""
    care: int = 0
    """Each step of it doubles the pairs, and makes a wrong answer ten times less likely."""


@dataclass(frozen=True)
class UntilAnswered:
    pair: Pair
    question: Question

    def unfinished(self, rounds: Rounds) -> Sequence[Runner]:
        if not rounds:
            return self.pair.runners
        if not self.pair.can_go_on(rounds):
            return []
        if sum(one.seconds for one in rounds[1:]) >= self.pair.budget_seconds:
            return []
        return [] if self._is_answered(self.pair.ratios(rounds)) else self.pair.runners

    def _is_answered(self, ratios: Sequence[float]) -> bool:
        threshold = self.question.threshold
        care = self.question.care
        if threshold is None or len(ratios) >= MOST_PAIRS_FOR_AN_ANSWER * 2**care:
            return True
        if len(ratios) < LEAST_PAIRS_FOR_AN_ANSWER * 2**care:
            return False
        interval = estimate(ratios, tail=WRONG_ANSWERS / 10**care)
        return not interval.low <= 1 + threshold <= interval.high
