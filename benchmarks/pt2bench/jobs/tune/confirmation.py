"""The end of a search: the winner is proven, timed afresh, and started in a new process."""

import time

from pt2bench.jobs.tune import starting
from pt2bench.jobs.tune.criteria import UntilConfirmed, seconds_of_a_round
from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.jobs.tune.proofs import Proofs
from pt2bench.jobs.tune.screening import Screening
from pt2bench.measure.rounds import Rounds
from pt2bench.report.tuning import QUICK_START_SECONDS

USUAL_ROUNDS = 6
LEAST_ROUNDS = 2
MOST_SHARE = 0.5
"""Of the budget, the most that the search leaves for all this."""
OVERRUN_SHARE = 0.06
"""Of the budget, by how much a step that is under way may pass the deadline."""


class Confirmation:
    def __init__(
        self, screening: Screening, proofs: Proofs, deadline: float, set_up_seconds: float
    ) -> None:
        self.screening = screening
        self.proofs = proofs
        self.board = screening.board
        self.deadline = deadline
        self.last_moment = deadline + OVERRUN_SHARE * self.board.goal.budget
        self.set_up_seconds = set_up_seconds
        self.serves = screening.case.mode in ("infer", "generate") and not screening.case.grad

    def seconds_needed(self) -> float:
        leader = self.board.leader() or self.board.eager
        seconds = USUAL_ROUNDS * seconds_of_a_round(self._beside(leader))
        if leader.needs_proof:
            seconds += self.proofs.seconds_for(leader)
        seconds += self._seconds_for_starts(leader)
        return min(seconds, MOST_SHARE * self.board.goal.budget)

    def _beside(self, winner: PlanRunner) -> list[PlanRunner]:
        return list(dict.fromkeys([winner, *self.board.defaults]))

    def _seconds_for_starts(self, winner: PlanRunner) -> float:
        return starting.seconds_to_measure(winner, self.set_up_seconds) if self.serves else 0.0

    def run(self) -> None:
        board = self.board
        while board.eager.has_time:
            winner = self._proven_leader()
            if winner is None:
                return
            self._time_afresh(winner)
            # If the winner has failed meanwhile, the next plan takes its place.
            if winner.has_time:
                break
        chosen = board.choice()
        if self.serves and chosen is not None:
            self._measure_starts(chosen)

    def _proven_leader(self) -> PlanRunner | None:
        while True:
            leader = self.board.leader()
            if leader is None or not leader.needs_proof:
                return leader
            self.proofs.prove(leader, self.deadline)

    def _time_afresh(self, winner: PlanRunner) -> None:
        """Time it in new processes, so that the luck that picked it cannot help again."""
        board = self.board
        plans = self._beside(winner)
        for one in board.defaults:  # One that is close may take its place, and must then be proven.
            if one.needs_proof and one in board.finalists():
                self.proofs.prove(one, self.deadline)
        for one in board.plans:
            if one not in plans:
                one.close()
        seconds_left = self.last_moment - time.monotonic()
        if seconds_left < LEAST_ROUNDS * seconds_of_a_round(plans) + winner.seconds_to_rebuild:
            return
        board.winner = winner
        board.confirming = Rounds()
        self.screening.say(f"confirming {', '.join(one.name for one in plans)} on fresh samples")
        until = self.deadline - self._seconds_for_starts(winner)
        criterion = UntilConfirmed(
            board, plans, self.screening.planned.budget, until, self.deadline
        )
        self.screening.sampler.run(criterion, board.confirming)

    def _measure_starts(self, chosen: PlanRunner) -> None:
        """Start the chosen plan. If that is slow, start the best of those that compile nothing."""
        board = self.board
        if not self._measure_start(chosen):
            return
        if (
            chosen.measurements.figures.get("start_s", QUICK_START_SECONDS + 1)
            <= QUICK_START_SECONDS
        ):
            return
        for one in board.ranking(board.searching):
            if one is chosen or one.plan.compiles or (one.plan.is_lossy and one.needs_proof):
                continue
            if one.needs_proof:
                self.proofs.prove(one, self.deadline)
            if not one.needs_proof:
                self._measure_start(one)
                return

    def _measure_start(self, one: PlanRunner) -> bool:
        """Return whether there was time to try."""
        if time.monotonic() + self.set_up_seconds > self.last_moment:
            one.measurements.figures["start_unknown"] = "the budget had ended"
            return False
        starting.measure_start(self.screening, one, self.last_moment)
        return True
