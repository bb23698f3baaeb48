"""The criteria of `bench tune`, one for each stage: screening, the finalists and confirmation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.jobs.tune.scoreboard import LEAST_FOR_AN_INTERVAL, Scoreboard
from pt2bench.measure.budget import Budget
from pt2bench.measure.purpose import Purpose
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.runner import Runner
from pt2bench.measure.until_known import LEAST_ROUNDS_WHEN_FAR, is_known

LEAST_SCREENING_ROUNDS = 3
MOST_SCREENING_ROUNDS = 8
# So far from its rival, two rounds place a plan well enough.
FAR = 1.2


@dataclass(frozen=True)
class UntilScreened:
    """Times a new plan beside its rivals, until it is clearly ahead of the last one or behind."""

    board: Scoreboard
    plan: PlanRunner
    rivals: Sequence[PlanRunner]
    deadline: float

    def unfinished(self, rounds: Rounds) -> Sequence[Runner]:
        count = len(rounds.times(self.plan))
        if not self.plan.has_time or count >= MOST_SCREENING_ROUNDS:
            return []
        running = with_time([self.plan, *self.rivals])
        if count < LEAST_FOR_AN_INTERVAL:
            return running
        lead = self.board.lead(self.plan, self.rivals[-1], rounds) if self.rivals else None
        if lead is None or not 1 / FAR < lead.centre < FAR:
            return []
        if count >= LEAST_SCREENING_ROUNDS and lead.shows_order:
            return []
        return running if _fits(running, rounds, self.deadline) else []


@dataclass(frozen=True)
class UntilOneLeads:
    board: Scoreboard
    budget: Budget
    deadline: float

    def unfinished(self, rounds: Rounds) -> Sequence[Runner]:
        finalists = self.board.finalists()
        running = with_time([self.board.eager, *finalists])
        if len(finalists) < 2 or not _fits(running, rounds, self.deadline):
            return []
        if _is_settled(self.board, finalists, rounds, self.budget.precision, Purpose.LEAD):
            return []
        return running


@dataclass(frozen=True)
class UntilConfirmed:
    board: Scoreboard
    plans: Sequence[PlanRunner]
    """The winner, and then the defaults that it must beat."""
    budget: Budget
    deadline: float
    deadline_for_least_rounds: float

    def unfinished(self, rounds: Rounds) -> Sequence[Runner]:
        winner = self.plans[0]
        if not (winner.has_time and self.board.eager.has_time):
            return []
        running = with_time(self.plans)
        # Fewer rounds could bear nothing out.
        least_rounds = max(self.budget.processes or 0, LEAST_ROUNDS_WHEN_FAR)
        if len(rounds) < LEAST_FOR_AN_INTERVAL:
            return running
        if len(rounds) < least_rounds:
            return running if _fits(running, rounds, self.deadline_for_least_rounds) else []
        if self.budget.processes or not _fits(running, rounds, self.deadline):
            return []
        purpose = Purpose.SPEEDUP | Purpose.LEAD
        if _is_settled(self.board, running, rounds, self.budget.precision, purpose):
            return []
        return running


def with_time(plans: Iterable[PlanRunner]) -> list[PlanRunner]:
    return [one for one in dict.fromkeys(plans) if one.has_time]


def seconds_of_a_round(plans: Iterable[PlanRunner]) -> float:
    return sum(one.round_seconds for one in plans)


def _fits(plans: Sequence[PlanRunner], rounds: Rounds, deadline: float) -> bool:
    rebuilding = sum(one.seconds_to_rebuild for one in plans)
    return rounds[-1].ended + rebuilding + seconds_of_a_round(plans) <= deadline


def _is_settled(
    board: Scoreboard,
    plans: Sequence[PlanRunner],
    rounds: Rounds,
    precision: float,
    purpose: Purpose,
) -> bool:
    """Say whether the first plan's lead over each of the others is known."""
    first, *others = plans
    for other in others:
        lead = board.lead(first, other, rounds)
        shared_rounds = len(rounds.times(first, beside=other))
        if lead is None or not is_known(lead, shared_rounds, precision, purpose):
            return False
    return True
