"""Tries plans while the budget lasts, compares the finalists, and confirms the winner."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from pt2bench.errors import InputError, Unsupported
from pt2bench.jobs.tune.confirmation import Confirmation
from pt2bench.jobs.tune.criteria import UntilOneLeads
from pt2bench.jobs.tune.lossy import LossyPlans
from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.jobs.tune.proofs import Proofs
from pt2bench.jobs.tune.proposals import Outcome, Proposal, Strategy
from pt2bench.jobs.tune.screening import Screening
from pt2bench.models.compile_plan import Option, Plan, Regions
from pt2bench.processes.handles import Failure

FINALISTS_SHARE = 0.05
# What timing a new plan takes, in rounds of eager alone.
ROUNDS_TO_SCREEN = 6


class Search:
    def __init__(
        self,
        screening: Screening,
        deadline: float,
        set_up_seconds: float,
        store: Callable[[], None],
    ) -> None:
        """`store` is called after each plan, so that a kill loses only the one under way."""
        self.screening = screening
        self.deadline = deadline
        self.store = store
        self.board = screening.board
        self.sampler = screening.sampler
        self.say = screening.say
        self.outcomes: dict[PlanRunner, Outcome] = {}
        self.lossy: LossyPlans | None = None
        self.proofs = Proofs(screening)
        self.confirmation = Confirmation(screening, self.proofs, deadline, set_up_seconds)

    def time_eager(self) -> None:
        """Nothing can be said without it, so it runs whatever the budget."""
        self._try(replace(self.screening.plain, regions=Regions.NONE), "it is the baseline")

    def run(self, also: Sequence[Plan]) -> None:
        """`also` are the plans that the user wants tried."""
        if self.board.goal.has_ranges:
            self.proofs.require_model_to_take_ranges(self.deadline)
        if self.screening.case.quality:
            try:
                self.lossy = self.proofs.lossy = LossyPlans(self.screening)
            except Failure as failure:
                raise InputError(f"cannot measure quality: {failure.reason}") from None
        for plan in also:
            self._try(plan, "it was asked for", self._end_of_exploring(), is_asked_for=True)
        self._explore()
        self._compare_finalists()
        self.confirmation.run()

    def _explore(self) -> None:
        screening = self.screening
        case = screening.case
        strategy = Strategy(
            screening.plain,
            screening.outline,
            trains=case.mode == "train",
            generates=case.mode == "generate",
            has_optimizer=bool(case.optimizer),
            takes_gradients=case.grad,
            counts_compile_time=bool(self.board.goal.steps),
            checkpoints=case.checkpoint,
            on_gpu=screening.pool.device.name == "cuda",
            can_isolate=screening.facts.can_isolate,
            can_change_cache=screening.facts.can_change_cache,
            optimizer_options=screening.facts.optimizer_options,
            wants_quick_start=self.board.goal.quick_start,
            lossy=self.lossy,
        )
        made: set[str] = set()
        while True:
            proposal = self._next(strategy, made)
            if proposal is None:
                return
            made.add(proposal.move)
            self._try(proposal.plan, proposal.why, self._end_of_exploring())

    def _next(self, strategy: Strategy, made: set[str]) -> Proposal | None:
        strategy.outcomes = list(self.outcomes.values())
        best = self.board.best_compiled()
        tried = {one.name for one in self.board.plans}
        if self._seconds_to_build() <= 0:
            return None
        strategy.seconds_left = self._seconds_to_build()
        for proposal in strategy.proposals(self.outcomes[best] if best else None):
            is_new = proposal.move not in made and proposal.plan.name(strategy.plain) not in tried
            if is_new and proposal.seconds <= self._seconds_to_build():
                return proposal
        return None

    def _seconds_to_build(self) -> float:
        timing = ROUNDS_TO_SCREEN * self.board.eager.round_seconds
        return self._end_of_exploring() - time.monotonic() - timing

    def _end_of_exploring(self) -> float:
        return self.deadline - self.confirmation.seconds_needed()

    def _try(
        self, plan: Plan, why: str, deadline: float = math.inf, is_asked_for: bool = False
    ) -> None:
        board = self.board
        try:
            one = self.screening.runner_for(plan)
        except Unsupported as reason:
            self._pass_over(plan, str(reason), is_asked_for)
            return
        if any(one.source == other.source for other in board.plans):
            return
        one.why = why
        for other in board.plans:
            if other.has_time and _compile_the_same(other.plan, plan):
                one.shares_cache_with = other.shares_cache_with
        self.say(f"trying {one.name}, because {why}")

        began = time.monotonic()
        self.screening.screen(one, self._rivals(one), deadline)
        seconds = time.monotonic() - began
        one.needs_proof = self.proofs.are_needed_by(one)
        if self.lossy is not None and one.plan.is_lossy and one.has_time:
            one.objection = self.lossy.objection_to(one)
        self.store()
        if self._is_worth_diagnosing(one):
            self.screening.diagnose(one, deadline)
            self.store()
        self.outcomes[one] = self._outcome(one, seconds)

        still_needed = {*board.defaults, board.best_compiled(), *board.finalists()}
        for other in board.plans:
            if other not in still_needed:
                other.close()

    def _pass_over(self, plan: Plan, reason: str, is_asked_for: bool) -> None:
        name = plan.name(self.screening.plain)
        lacks_a_library = "Fix:" in reason
        if is_asked_for or lacks_a_library:
            self.board.not_tried[name] = reason
            self.say(f"no {name}: {reason}")

    def _rivals(self, new: PlanRunner) -> list[PlanRunner]:
        """Return what a new plan is timed beside. The one that it must beat comes last."""
        rivals = [*self.board.plans[:1], self.board.leader()]
        if new.plan.compiles:
            rivals.append(self.board.best_compiled())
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
            is_unsupported=measured.failure is not None
            and measured.failure.status == "unsupported",
            broken_classes=one.diagnostics.broken_classes,
            hit_the_limit=any("recompile limit" in cause for cause in measured.fallbacks),
            over_memory=one.has_time and self.board.excess(one) > 0,
            varying=one.diagnostics.varying if measured.recompiles else (),
            culprits=one.culprits,
        )

    def _compare_finalists(self) -> None:
        finalists = self.board.finalists()
        most_seconds = FINALISTS_SHARE * self.board.goal.budget
        until = min(self._end_of_exploring(), time.monotonic() + 2 * most_seconds)
        criterion = UntilOneLeads(self.board, self.screening.planned.budget, until)
        if criterion.unfinished(self.board.searching):
            self.say(f"comparing {', '.join(one.name for one in finalists)}")
        self.sampler.run(criterion, self.board.searching)


def _compile_the_same(first: Plan, second: Plan) -> bool:
    uncompiled = (Option.FUSED, Option.FOREACH)
    return first.compiles and first.without(*uncompiled) == second.without(*uncompiled)
