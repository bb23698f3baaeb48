"""Tries one plan: compiles it, checks it, times it briefly, and explains it if it fails."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from pt2bench.jobs.tune.candidate import Candidate
from pt2bench.jobs.tune.contest import LEAST_FOR_AN_INTERVAL, Contest
from pt2bench.jobs.tune.culprits import smallest_culprits
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.references import References
from pt2bench.models.compile_plan import Option, Plan, Regions
from pt2bench.models.outline import Outline
from pt2bench.models.plan_source import source_of
from pt2bench.processes.handles import Failure
from pt2bench.scenarios.compile_granularity.case import named_plan
from pt2bench.units import human_seconds

LEAST_HEATS, MOST_HEATS = 3, 8
# Of a plan's compile time. Timing is cheap, and a mistake would misdirect all later compiles.
SCREENING_SHARE = 0.25
NO_OUTLINE = Outline({}, [], [], [])


class Trials:
    def __init__(
        self,
        planned: PlannedCase,
        references: References,
        contest: Contest,
        say: Callable[[str], None],
    ) -> None:
        self.planned, self.references, self.contest, self.say = planned, references, contest, say
        self.plain = named_plan(planned.named.case, Regions.WHOLE)
        self.outline = NO_OUTLINE
        self.can_isolate = False
        self._wrapper_is_set_up = False

    def survey(self) -> None:
        with contextlib.closing(self.references.pool.worker(self.planned.effort.timeout)) as worker:
            reply = worker.call("survey", job=self.contest.eager.job())
        self.outline, self.can_isolate = Outline(**reply["outline"]), reply["can_isolate"]

    def candidate(self, plan: Plan, paths: Sequence[str] | None = None) -> Candidate:
        source = source_of(plan, self.outline, paths)
        return Candidate(self.planned, self.references, plan, plan.name(self.plain), source)

    def screen(self, one: Candidate, rivals: Sequence[Candidate], deadline: float) -> None:
        """Beside `rivals`, until it is clearly ahead of the last of them or behind it."""
        contest, heats = self.contest, self.contest.searching
        contest.candidates.append(one)
        self._set_up_for(one.plan)
        usual, one.timeout = one.timeout, min(one.timeout, deadline - time.monotonic())
        contest.heat([one, *rivals], heats)
        if (
            (failure := one.evidence.failure)
            and failure.status == "timeout"
            and one.timeout < usual
        ):
            failure.reason = "the budget ended before it had compiled; see --budget"
        one.timeout = usual
        until = min(time.monotonic() + SCREENING_SHARE * one.cold_seconds, deadline)
        while one.has_time and (count := len(heats.times(one))) < MOST_HEATS:
            if count >= LEAST_FOR_AN_INTERVAL and not rivals:
                break
            lead = contest.lead(one, rivals[-1], heats) if count >= LEAST_HEATS else None
            if count >= LEAST_HEATS and (not lead or lead.shows_order or time.monotonic() > until):
                break
            contest.heat([one, *rivals], heats)
        self.say(f"{one.name}: {self._result(one)}")

    def _set_up_for(self, plan: Plan) -> None:
        """Its header is compiled once on each machine, which no plan should pay for."""
        if Option.CPP_WRAPPER in plan.options and not self._wrapper_is_set_up:
            self._wrapper_is_set_up = True
            with self.contest.clock.charge("toolchain"), contextlib.suppress(Failure):
                self.references.pool.ask(
                    "warm_up", backend=plan.backend, options={"cpp_wrapper": True}
                )

    def _result(self, one: Candidate) -> str:
        if failure := one.evidence.failure:
            return failure.status
        levels = self.contest.searching.levels()
        if one is self.contest.eager:
            return f"{human_seconds(levels[one])} a step"
        speedup = levels[self.contest.eager] / levels[one]
        return f"about {speedup:.2f}× eager, after {one.compile_seconds:.0f} s of compiling"

    def diagnose(self, failed: Candidate, deadline: float = math.inf) -> None:
        """At the deadline, the culprit is the smallest so far."""
        failure, plan = failed.evidence.failure, failed.plan
        assert failure is not None
        self.say(f"{failed.name}: looking for the smallest module that shows the fault")
        # Past the limit, a suspect would run eagerly and look innocent.
        probed = plan.adding(Option.ISOLATED) if self.can_isolate else plan
        regions = plan.modules(self.outline)

        def fails(paths: Sequence[str], plan: Plan) -> bool:
            if time.monotonic() > deadline:
                return False
            probe = self.candidate(plan, paths)
            probe.shares_cache_with = failed
            with self.contest.clock.charge("diagnosing"):
                return probe.failure_status() == failure.status

        acts_beside_modules = plan.options & {Option.CHANNELS_LAST, Option.OPTIMIZER}
        if not regions or (acts_beside_modules and fails([], probed)):
            return
        quick = replace(probed, backend="aot_eager", mode="default")
        if (
            plan.backend == "inductor"
            and plan.options <= {Option.ISOLATED}
            and fails(regions, quick)
        ):
            probed = quick
            failure.reason += ". It does so with aot_eager too, so inductor is not the cause"
        failed.culprits = smallest_culprits(self.outline, regions, lambda part: fails(part, probed))
        first, *others = map(self.outline.label, failed.culprits)
        more = f", and {len(others)} more" * bool(others)
        size = (
            "smallest module" if time.monotonic() <= deadline else "smallest module found in time"
        )
        failure.reason += f". The {size} that shows it is {first}{more}"
