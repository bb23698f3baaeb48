"""The plans that have been tried, their times so far, and their order."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pt2bench.jobs.tune.goal import Goal
from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.measure.intervals import TIE, Interval, across_groups
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.until_known import TAIL_WITH_INTERIM_TESTS
from pt2bench.models.compile_plan import Option, Regions

LEAST_FOR_AN_INTERVAL = 2
MOST_FINALISTS = 3
FINALISTS_WITHIN = 1.1
# What compiling, each option, each condition and a fallback must gain to be worth having.
BURDEN = 0.005
LOSSY_BURDENS = 4


@dataclass
class Scoreboard:
    goal: Goal
    plans: list[PlanRunner] = field(default_factory=list)
    """In the order of trying: eager first."""
    searching: Rounds = field(default_factory=Rounds)
    confirming: Rounds = field(default_factory=Rounds)
    """Later rounds, which played no part in picking the winner."""
    winner: PlanRunner | None = None
    not_tried: dict[str, str] = field(default_factory=dict)
    """By the name of a plan that the user would miss, the reason."""

    @property
    def eager(self) -> PlanRunner:
        return self.plans[0]

    @property
    def defaults(self) -> list[PlanRunner]:
        """What the user would have without tuning."""
        plain = [one for one in self.plans if one.name in (Regions.NONE, Regions.WHOLE)]
        return [one for one in plain if self.is_timed(one)]

    def is_timed(self, one: PlanRunner) -> bool:
        return one.has_time and len(self.searching.times(one)) >= LEAST_FOR_AN_INTERVAL

    def is_confirmed(self, one: PlanRunner) -> bool:
        return len(self.confirming.times(one, beside=self.eager)) >= LEAST_FOR_AN_INTERVAL

    def held_bytes(self, one: PlanRunner) -> int:
        """Return what it holds between steps beyond eager, such as a frozen copy of the weights."""
        return max(one.diagnostics.live_bytes - self.eager.diagnostics.live_bytes, 0)

    def memory(self, one: PlanRunner) -> int:
        return (one.measurements.peak_bytes or 0) + self.held_bytes(one)

    def excess(self, one: PlanRunner) -> int:
        """Return the bytes by which it is over the memory bound."""
        return self.goal.excess(self.memory(one))

    def may_win(self, one: PlanRunner) -> bool:
        """A plan that falls back in part may win. One that compiled nothing is only eager."""
        compiled_nothing = one.plan.compiles and one.measurements.graphs == 0
        if not self.is_timed(one) or compiled_nothing or one.objection:
            return False
        if one.plan.is_exported and one.measurements.fallbacks:
            return False
        return not (self.goal.quick_start and one.plan.compiles)

    def ranking(self, rounds: Rounds, among: Sequence[PlanRunner] = ()) -> list[PlanRunner]:
        """Put the best first: those within the memory bound, or nearest to it, and then by cost."""
        latencies = rounds.latencies(self.plans)

        def order(one: PlanRunner) -> tuple[int, float]:
            cost = self.goal.cost(one.compile_seconds, latencies[one])
            return self.excess(one), cost * (1 + BURDEN * _burdens(one))

        return sorted(filter(self.may_win, among or self.plans), key=order)

    def leader(self) -> PlanRunner | None:
        return next(iter(self.ranking(self.searching)), None)

    def best_compiled(self) -> PlanRunner | None:
        for one in self.ranking(self.searching):
            if one.plan.regions != Regions.NONE and not one.plan.is_lossy:
                return one
        return None

    def finalists(self) -> list[PlanRunner]:
        """Return the leader, and the plans that may yet prove better."""
        ranking = self.ranking(self.searching)
        if not ranking:
            return []
        leader, *others = ranking
        latencies = self.searching.latencies(self.plans)
        best_cost = self.goal.cost(leader.compile_seconds, latencies[leader])
        finalists = [leader]
        for one in others:
            cost = self.goal.cost(one.compile_seconds, latencies[one])
            is_far_behind = cost > FINALISTS_WITHIN * best_cost
            is_beaten = self._is_known_to_beat(leader, one, self.searching)
            if not is_far_behind and not is_beaten and self.excess(one) == self.excess(leader):
                finalists.append(one)
        return finalists[:MOST_FINALISTS]

    def lead(self, one: PlanRunner, other: PlanRunner, rounds: Rounds) -> Interval | None:
        """Estimate how many times as costly `other` is, if they have shared enough rounds."""
        ratios = []
        for own, theirs in zip(rounds.times(one, other), rounds.times(other, one), strict=True):
            their_cost = self.goal.cost(other.compile_seconds, theirs)
            ratios.append(their_cost / self.goal.cost(one.compile_seconds, own))
        if len(ratios) < LEAST_FOR_AN_INTERVAL:
            return None
        interval = across_groups(ratios, TAIL_WITH_INTERIM_TESTS)
        return interval.allowing(other.measurements.stretch, one.measurements.stretch)

    def choice(self) -> PlanRunner | None:
        """Return the winner, unless fresh rounds fail to bear it out against the defaults."""
        winner = self.winner
        if not (winner and self.may_win(winner) and self.is_confirmed(winner)):
            return self._first_worth_having(self.ranking(self.searching), self.searching)
        rivals = [
            one
            for one in self.defaults
            if self.is_confirmed(one) and self.excess(one) <= self.excess(winner)
        ]
        rivals = [one for one in rivals if self.may_win(one) and not one.needs_proof]
        best_first = self.ranking(self.confirming, rivals) if rivals else []
        if winner not in rivals and all(self._is_borne_out(winner, rival) for rival in rivals):
            best_first.insert(0, winner)
        return self._first_worth_having(best_first, self.confirming)

    def _is_borne_out(self, winner: PlanRunner, rival: PlanRunner) -> bool:
        lead = self.lead(winner, rival, self.confirming)
        return lead is not None and lead.centre > 1 and lead.low > 1 / (1 + TIE)

    def _is_known_to_beat(self, one: PlanRunner, other: PlanRunner, rounds: Rounds) -> bool:
        lead = self.lead(one, other, rounds)
        return lead is not None and lead.low > 1

    def _first_worth_having(self, ranked: list[PlanRunner], rounds: Rounds) -> PlanRunner | None:
        """A plan must be known to beat eager, or to fit a memory bound better."""
        for one in ranked:
            if one.needs_proof:
                continue
            if one is self.eager or self.excess(one) < self.excess(self.eager):
                return one
            if self._is_known_to_beat(one, self.eager, rounds):
                return one
        return self.eager if self.may_win(self.eager) else None


def _burdens(one: PlanRunner) -> int:
    count = len(one.plan.options - {Option.ISOLATED}) + len(one.plan.conditions)
    if one.plan.compiles:
        count += 1
    if one.plan.is_lossy:
        count += LOSSY_BURDENS
    if one.measurements.fallbacks:
        count += 1
    return count
