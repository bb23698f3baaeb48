"""Tries plans while the budget lasts, compares the finalists, and confirms the winner."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from pt2bench.errors import InputError, Unsupported
from pt2bench.jobs.tune.criteria import UntilConfirmed, UntilOneLeads
from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.jobs.tune.proposals import Outcome, Proposal, Strategy
from pt2bench.jobs.tune.screening import Screening
from pt2bench.measure.rounds import Rounds
from pt2bench.models.compile_plan import Plan, Regions
from pt2bench.processes.handles import Failure

# The shares of the budget that are kept back for timing.
FINALISTS_SHARE = 0.05
CONFIRMING_SHARE = 0.1
# What a start with filled caches takes, as a share of a cold one.
WARM_SHARE = 0.4


class Search:
    def __init__(self, screening: Screening, deadline: float, store: Callable[[], None]) -> None:
        """`store` is called after each plan, so that a kill loses only the one under way."""
        self.screening = screening
        self.deadline = deadline
        self.store = store
        self.board = screening.board
        self.sampler = screening.sampler
        self.say = screening.say
        self.budget = screening.planned.budget
        self.outcomes: dict[PlanRunner, Outcome] = {}

    def run(self, also: Sequence[Regions]) -> None:
        """`also` are named plans that the user wants tried."""
        plain = self.screening.plain
        self._try(replace(plain, regions=Regions.NONE), "it is the baseline")
        if self.board.eager.has_time:
            self._survey()
        whole = self._try(plain, "it is plain torch.compile")
        if not self.board.eager.has_time:
            return
        for regions in also:
            self._try(replace(plain, regions=regions), "it was asked for")
        failure = whole.measurements.failure if whole else None
        if failure is None or failure.status != "unsupported":
            self._explore()
        self._compare_finalists()
        self._confirm()

    def _survey(self) -> None:
        try:
            self.screening.survey()
        except Failure as failure:
            raise InputError(f"cannot list the model's modules: {failure.reason}") from None

    def _explore(self) -> None:
        screening = self.screening
        case = screening.planned.named.case
        strategy = Strategy(
            screening.plain,
            screening.outline,
            trains=case.mode == "train",
            has_optimizer=bool(case.optimizer),
            takes_gradients=case.grad,
            counts_compile_time=bool(self.board.goal.steps),
            checkpoints=case.checkpoint,
            on_gpu=screening.references.pool.device.name == "cuda",
            can_isolate=screening.can_isolate,
        )
        made: set[str] = set()
        while True:
            proposal = self._next(strategy, made)
            if proposal is None:
                return
            made.add(proposal.move)
            deadline = self._end_of_exploring() if proposal.seconds else math.inf
            self._try(proposal.plan, proposal.why, deadline)

    def _next(self, strategy: Strategy, made: set[str]) -> Proposal | None:
        strategy.outcomes = list(self.outcomes.values())
        best = self.board.best_compiled()
        seconds_left = max(self._end_of_exploring() - time.monotonic(), 0)
        tried = {one.name for one in self.board.plans}
        for proposal in strategy.proposals(self.outcomes[best] if best else None):
            is_new = proposal.move not in made and proposal.plan.name(strategy.plain) not in tried
            if is_new and proposal.seconds <= seconds_left:
                return proposal
        return None

    def _end_of_exploring(self) -> float:
        return self._end_of_finalists() - FINALISTS_SHARE * self.board.goal.budget

    def _end_of_finalists(self) -> float:
        to_confirm = {self.board.leader(), *self.board.defaults}
        cold_seconds = sum(one.cold_seconds for one in to_confirm if one is not None)
        confirming = WARM_SHARE * cold_seconds + CONFIRMING_SHARE * self.board.goal.budget
        return self.deadline - confirming

    def _try(self, plan: Plan, why: str, deadline: float = math.inf) -> PlanRunner | None:
        board = self.board
        try:
            one = self.screening.runner_for(plan)
        except Unsupported as reason:
            self.say(f"no {plan.name(self.screening.plain)}: {reason}")
            return None
        if any(one.source == other.source for other in board.plans):
            return None
        one.why = why
        self.say(f"trying {one.name}, because {why}")

        began = time.monotonic()
        # A compile that is nearly done may borrow the finalists' time.
        self.screening.screen(one, self._rivals(), deadline + FINALISTS_SHARE * board.goal.budget)
        seconds = time.monotonic() - began
        self.store()
        if self._is_worth_diagnosing(one):
            self.screening.diagnose(one, deadline)
            self.store()
        self.outcomes[one] = self._outcome(one, seconds)

        still_needed = {board.eager, board.best_compiled(), *board.finalists()}
        for other in board.plans:
            if other not in still_needed:
                other.close()
        return one

    def _rivals(self) -> list[PlanRunner]:
        """Return what a new plan is timed beside. The one that it must beat comes last."""
        rivals = [*self.board.plans[:1], self.board.leader(), self.board.best_compiled()]
        return [one for one in rivals if one is not None]

    def _is_worth_diagnosing(self, one: PlanRunner) -> bool:
        failure = one.measurements.failure
        if failure is None or not self.board.eager.has_time:
            return False
        if failure.status == "error":
            return one.plan.is_basic(self.screening.plain)
        return failure.status == "wrong"

    def _outcome(self, one: PlanRunner, seconds: float) -> Outcome:
        measured = one.measurements
        return Outcome(
            one.plan,
            seconds=one.cold_seconds or seconds,
            works=one.has_time,
            broken_classes=one.diagnostics.broken_classes,
            hit_the_limit=any("recompile limit" in cause for cause in measured.fallbacks),
            over_memory=one.has_time and self.board.excess(one) > 0,
            varying=one.diagnostics.varying if measured.recompiles else (),
            culprits=one.culprits,
        )

    def _compare_finalists(self) -> None:
        finalists = self.board.finalists()
        if len(finalists) > 1:
            self.say(f"comparing {', '.join(one.name for one in finalists)}")
        criterion = UntilOneLeads(self.board, self.budget, self._end_of_finalists())
        self.sampler.run(criterion, self.board.searching)

    def _confirm(self) -> None:
        """Time the winner in new processes, so that the luck that picked it cannot help again."""
        board = self.board
        while True:
            winner = board.leader()
            if winner is None:
                return
            for one in board.plans:
                one.close()
            board.winner = winner
            board.confirming = Rounds()
            plans = list(dict.fromkeys([winner, *board.defaults]))
            self.say(f"confirming {', '.join(one.name for one in plans)} on fresh samples")
            criterion = UntilConfirmed(board, plans, self.budget, self.deadline)
            self.sampler.run(criterion, board.confirming)
            # If the winner has failed meanwhile, the next plan takes its place.
            if winner.has_time or not board.eager.has_time:
                return
