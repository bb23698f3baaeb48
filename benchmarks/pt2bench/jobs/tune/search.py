"""Tries plans while the budget lasts, races the finalists, and confirms the winner."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from pt2bench.errors import InputError, Unsupported
from pt2bench.jobs.tune.candidate import Candidate
from pt2bench.jobs.tune.proposals import Outcome, Proposal, Strategy
from pt2bench.jobs.tune.trials import Trials
from pt2bench.measure.heats import Heats
from pt2bench.measure.stopping import LEAST_WHEN_FAR, Stake, is_known
from pt2bench.models.compile_plan import Plan, Regions
from pt2bench.processes.handles import Failure

MOST_FINALISTS = 3
FINALISTS_WITHIN = 1.1
RACING_SHARE, CONFIRMING_SHARE = 0.05, 0.1
"""Of the budget, kept back for timing."""
WARM_SHARE = 0.4
"""Of a cold start, what one with filled caches takes."""


class Search:
    def __init__(self, trials: Trials, deadline: float, store: Callable[[], None]) -> None:
        """`store` is called after each plan, so that a kill loses only the one under way."""
        self.store = store
        self.trials, self.contest, self.say = trials, trials.contest, trials.say
        self.deadline = deadline
        self.effort = trials.planned.effort
        self.outcomes: dict[Candidate, Outcome] = {}

    def run(self, also: Sequence[Regions]) -> None:
        """`also` are named plans that the user wants tried."""
        plain = self.trials.plain
        self._try(replace(plain, regions=Regions.NONE), "it is the baseline")
        if self.contest.eager.has_time:
            self._survey()
        whole = self._try(plain, "it is plain torch.compile")
        if not self.contest.eager.has_time:
            return
        for regions in also:
            self._try(replace(plain, regions=regions), "it was asked for")
        if not (
            whole and whole.evidence.failure and whole.evidence.failure.status == "unsupported"
        ):
            self._explore()
        self._race()
        self._confirm()

    def _survey(self) -> None:
        try:
            self.trials.survey()
        except Failure as failure:
            raise InputError(f"cannot list the model's modules: {failure.reason}") from None

    def _explore(self) -> None:
        trials, case = self.trials, self.trials.planned.named.case
        strategy = Strategy(
            trials.plain,
            trials.outline,
            trains=case.mode == "train",
            has_optimizer=bool(case.optimizer),
            takes_gradients=case.grad,
            counts_compile_time=bool(self.contest.goal.steps),
            checkpoints=case.checkpoint,
            on_gpu=trials.references.pool.device.name == "cuda",
            can_isolate=trials.can_isolate,
        )
        made: set[str] = set()
        while proposal := self._next(strategy, made):
            made.add(proposal.move)
            self._try(
                proposal.plan, proposal.why, self._end_of_search if proposal.seconds else math.inf
            )

    def _next(self, strategy: Strategy, made: set[str]) -> Proposal | None:
        strategy.outcomes = list(self.outcomes.values())
        best, left = self._best_compiled(), self._end_of_search - time.monotonic()
        tried = {one.name for one in self.contest.candidates}
        for proposal in strategy.proposals(self.outcomes[best] if best else None):
            is_new = proposal.move not in made and proposal.plan.name(strategy.plain) not in tried
            if is_new and proposal.seconds <= max(left, 0):
                return proposal
        return None

    def _best_compiled(self) -> Candidate | None:
        ranking = self.contest.ranking(self.contest.searching)
        return next((one for one in ranking if one.plan.regions != Regions.NONE), None)

    @property
    def _end_of_search(self) -> float:
        return self._end_of_race - RACING_SHARE * self.contest.goal.budget

    @property
    def _end_of_race(self) -> float:
        contest = self.contest
        confirmed = {*contest.ranking(contest.searching)[:1], *contest.defaults}
        starts = WARM_SHARE * sum(one.cold_seconds for one in confirmed)
        return self.deadline - starts - CONFIRMING_SHARE * contest.goal.budget

    def _try(self, plan: Plan, why: str, deadline: float = math.inf) -> Candidate | None:
        contest = self.contest
        try:
            one = self.trials.candidate(plan)
        except Unsupported as reason:
            self.say(f"no {plan.name(self.trials.plain)}: {reason}")
            return None
        if any(one.source == other.source for other in contest.candidates):
            return None
        one.why = why
        self.say(f"trying {one.name}, because {why}")
        best = self._best_compiled()
        rivals = [
            *contest.candidates[:1],
            *contest.ranking(contest.searching)[:1],
            *[best] * bool(best),
        ]
        began = time.monotonic()
        # A compile that is nearly done may borrow from the race.
        self.trials.screen(
            one, list(filter(None, rivals)), deadline + RACING_SHARE * contest.goal.budget
        )
        seconds = time.monotonic() - began
        self.store()
        if (failure := one.evidence.failure) and contest.eager.has_time:
            basic = plan.is_basic(self.trials.plain)
            if failure.status == "wrong" or (failure.status == "error" and basic):
                self.trials.diagnose(one, deadline)
                self.store()
        self.outcomes[one] = self._outcome(one, seconds)
        for loser in set(contest.candidates) - {
            contest.eager,
            self._best_compiled(),
            *self._finalists(),
        }:
            loser.close()
        return one

    def _outcome(self, one: Candidate, seconds: float) -> Outcome:
        seen = one.evidence
        return Outcome(
            one.plan,
            seconds=one.cold_seconds or seconds,
            works=one.has_time,
            broken_classes=one.broken_classes,
            hit_the_limit=any("recompile limit" in cause for cause in seen.fallbacks),
            over_memory=one.has_time and self.contest.excess(one) > 0,
            varying=one.varying if seen.counts.get("recompiles") else (),
            culprits=one.culprits,
        )

    def _finalists(self) -> list[Candidate]:
        """The leader, and those that may yet prove better."""
        contest, heats = self.contest, self.contest.searching
        ranking, levels = contest.ranking(heats), heats.levels()

        def may_prove_better(one: Candidate) -> bool:
            own, best = (contest.goal.cost(x.compile_seconds, levels[x]) for x in (one, ranking[0]))
            lead = contest.lead(ranking[0], one, heats)
            beaten = own > FINALISTS_WITHIN * best or (lead and lead.low > 1)
            return not beaten and contest.excess(one) == contest.excess(ranking[0])

        return [*ranking[:1], *filter(may_prove_better, ranking[1:])][:MOST_FINALISTS]

    def _race(self) -> None:
        heats = self.contest.searching
        if len(finalists := self._finalists()) > 1:
            self.say(f"racing {', '.join(one.name for one in finalists)}")
        while finalists[1:] and time.monotonic() < self._end_of_race:
            if self._is_settled(finalists, heats, Stake.LEAD):
                break
            self.contest.heat([self.contest.eager, *finalists], heats)
            finalists = self._finalists()

    def _confirm(self) -> None:
        """In new processes, so that whatever luck picked the winner cannot help it again."""
        contest = self.contest
        while ranking := contest.ranking(contest.searching):
            for one in contest.candidates:
                one.close()
            contest.winner, contest.confirming = ranking[0], Heats()
            field = list(dict.fromkeys([ranking[0], *contest.defaults]))
            self.say(f"confirming {', '.join(one.name for one in field)} on fresh samples")
            while ranking[0].has_time and contest.eager.has_time and not self._is_confirmed(field):
                contest.heat(field, contest.confirming)
            if ranking[0].has_time or not contest.eager.has_time:
                return

    def _is_confirmed(self, field: Sequence[Candidate]) -> bool:
        heats = self.contest.confirming
        count = len(heats.times(field[0]))
        if self.effort.processes or count < LEAST_WHEN_FAR:  # Fewer could bear nothing out.
            return count >= max(self.effort.processes or 0, LEAST_WHEN_FAR)
        return time.monotonic() > self.deadline or self._is_settled(
            field, heats, Stake.SPEEDUP | Stake.LEAD
        )

    def _is_settled(self, field: Sequence[Candidate], heats: Heats, stake: Stake) -> bool:
        first, *others = (one for one in field if one.has_time)
        return all(
            (lead := self.contest.lead(first, other, heats))
            and is_known(lead, len(heats.times(first, other)), self.effort.precision, stake)
            for other in others
        )
