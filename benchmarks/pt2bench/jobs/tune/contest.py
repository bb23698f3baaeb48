"""The plans that have been entered, their times so far, and their order."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pt2bench.jobs.tune.candidate import Candidate
from pt2bench.jobs.tune.goal import Goal
from pt2bench.measure.heats import Heats
from pt2bench.measure.intervals import TIE, Interval, paired
from pt2bench.measure.loop import Race
from pt2bench.measure.stopping import TAIL_WITH_LOOKS
from pt2bench.measure.wall_clock import WallClock
from pt2bench.models.compile_plan import Option

LEAST_FOR_AN_INTERVAL = 2
# What compiling, each option, each condition and a fallback must gain to be worth having.
BURDEN = 0.005


@dataclass
class Contest:
    goal: Goal
    clock: WallClock
    candidates: list[Candidate] = field(default_factory=list)
    """In the order of trying: eager first, and then plain compile."""
    searching: Heats = field(default_factory=Heats)
    confirming: Heats = field(default_factory=Heats)
    """These played no part in picking the winner."""
    winner: Candidate | None = None

    @property
    def eager(self) -> Candidate:
        return self.candidates[0]

    @property
    def defaults(self) -> list[Candidate]:
        """What the user would have without tuning."""
        return [one for one in self.candidates[:2] if self.is_timed(one)]

    def heat(self, field: Iterable[Candidate], heats: Heats) -> None:
        race = Race([one for one in dict.fromkeys(field) if one.has_time], self.clock)
        if race.running:
            race.generation()
            heats.record(race.running)

    def is_timed(self, one: Candidate) -> bool:
        return one.has_time and len(self.searching.times(one)) >= LEAST_FOR_AN_INTERVAL

    def is_confirmed(self, one: Candidate) -> bool:
        return len(self.confirming.times(one, self.eager)) >= LEAST_FOR_AN_INTERVAL

    def held_bytes(self, one: Candidate) -> int:
        """Between steps and beyond eager, as freezing holds a second copy of the weights."""
        return max(one.live_bytes - self.eager.live_bytes, 0)

    def memory(self, one: Candidate) -> int:
        return (one.evidence.peak_bytes or 0) + self.held_bytes(one)

    def excess(self, one: Candidate) -> int:
        return self.goal.excess(self.memory(one))

    def may_win(self, one: Candidate) -> bool:
        """A file that falls back in part is still what was measured. Wholly, it is just eager."""
        in_name_only = one.plan.compiles and not one.evidence.counts.get("graphs")
        return self.is_timed(one) and not in_name_only

    def ranking(self, heats: Heats, among: Iterable[Candidate] = ()) -> list[Candidate]:
        """Best first: those within the memory bound, or nearest to it, and then by cost."""
        levels = heats.levels()

        def order(one: Candidate) -> tuple[int, float]:
            plan = one.plan
            burdens = plan.compiles + len(plan.options - {Option.ISOLATED}) + len(plan.conditions)
            burdens += bool(one.evidence.fallbacks)
            cost = self.goal.cost(one.compile_seconds, levels[one])
            return self.excess(one), cost * (1 + BURDEN * burdens)

        return sorted((one for one in among or self.candidates if self.may_win(one)), key=order)

    def lead(self, one: Candidate, other: Candidate, heats: Heats) -> Interval | None:
        """How many times as costly `other` is, over the heats that they shared."""
        theirs, ours = (
            [self.goal.cost(a.compile_seconds, seconds) for seconds in heats.times(a, beside=b)]
            for a, b in ((other, one), (one, other))
        )
        if len(ours) < LEAST_FOR_AN_INTERVAL:
            return None
        ratio = paired(theirs, ours, TAIL_WITH_LOOKS)
        return ratio.allowing(other.evidence.stretch, one.evidence.stretch)

    def choice(self) -> Candidate | None:
        """The winner, unless fresh samples fail to bear it out against eager and plain compile."""
        winner = self.winner
        if not (winner and self.may_win(winner) and self.is_confirmed(winner)):
            return self._first_worth_having(self.ranking(self.searching), self.searching)
        rivals = [
            one
            for one in self.defaults
            if self.is_confirmed(one) and self.excess(one) <= self.excess(winner)
        ]
        leads = (self.lead(winner, one, self.confirming) for one in rivals if one is not winner)
        borne_out = all(lead and lead.centre > 1 and lead.low > 1 / (1 + TIE) for lead in leads)
        best_first = self.ranking(self.confirming, rivals) if rivals else []
        if borne_out and winner not in rivals:
            best_first.insert(0, winner)
        return self._first_worth_having(best_first, self.confirming)

    def _first_worth_having(self, ranked: list[Candidate], heats: Heats) -> Candidate | None:
        """A plan must be known to beat eager, or to fit a memory bound better."""
        for one in ranked:
            if one is self.eager or self.excess(one) < self.excess(self.eager):
                return one
            lead = self.lead(one, self.eager, heats)
            if lead and lead.low > 1:
                return one
        return self.eager if self.may_win(self.eager) else None
