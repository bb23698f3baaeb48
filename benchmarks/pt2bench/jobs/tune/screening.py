"""Tries one plan: compiles it, checks it, times it briefly, and explains it if it fails."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from pt2bench import protocol
from pt2bench.jobs.tune.criteria import UntilScreened, with_time
from pt2bench.jobs.tune.culprits import smallest_culprits
from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.jobs.tune.scoreboard import Scoreboard
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.references import References
from pt2bench.measure.sampler import Sampler
from pt2bench.models.compile_plan import Option, Plan, Regions
from pt2bench.models.outline import Outline
from pt2bench.models.plan_source import source_of
from pt2bench.processes.handles import Failure
from pt2bench.scenarios.compile_granularity.case import named_plan
from pt2bench.units import human_seconds

# Of a plan's compile time. Timing is cheap, and a mistake would misdirect all later compiles.
SCREENING_SHARE = 0.25
NO_OUTLINE = Outline({}, [], [], [])


class Screening:
    def __init__(
        self,
        planned: PlannedCase,
        references: References,
        board: Scoreboard,
        sampler: Sampler,
        say: Callable[[str], None],
    ) -> None:
        self.planned = planned
        self.references = references
        self.board = board
        self.sampler = sampler
        self.say = say
        self.plain = named_plan(planned.named.case, Regions.WHOLE)
        self.outline = NO_OUTLINE
        self.can_isolate = False
        self._wrapper_is_set_up = False

    def survey(self) -> None:
        worker = self.references.pool.worker(self.planned.budget.timeout)
        with contextlib.closing(worker):
            surveyed = worker.call(protocol.Survey(self.board.eager.job()))
        self.outline = Outline(**surveyed.outline)
        self.can_isolate = surveyed.can_isolate

    def runner_for(self, plan: Plan, paths: Sequence[str] | None = None) -> PlanRunner:
        source = source_of(plan, self.outline, paths)
        return PlanRunner(self.planned, self.references, plan, plan.name(self.plain), source)

    def screen(self, one: PlanRunner, rivals: Sequence[PlanRunner], deadline: float) -> None:
        self.board.plans.append(one)
        self._set_up_for(one.plan)
        self._take_first_round(one, rivals, deadline)
        until = min(time.monotonic() + SCREENING_SHARE * one.cold_seconds, deadline)
        self.sampler.run(UntilScreened(self.board, one, rivals, until), self.board.searching)
        self.say(f"{one.name}: {self._result(one)}")

    def _take_first_round(
        self, one: PlanRunner, rivals: Sequence[PlanRunner], deadline: float
    ) -> None:
        """Give up compiling at the deadline."""
        usual_timeout = one.timeout
        one.timeout = min(usual_timeout, deadline - time.monotonic())
        self.sampler.take_round(with_time([one, *rivals]), self.board.searching)
        failure = one.measurements.failure
        if failure and failure.status == "timeout" and one.timeout < usual_timeout:
            failure.reason = "the budget ended before it had compiled; see --budget"
        one.timeout = usual_timeout

    def _set_up_for(self, plan: Plan) -> None:
        """The C++ wrapper's header is compiled once on each machine, which no plan should pay."""
        if Option.CPP_WRAPPER in plan.options and not self._wrapper_is_set_up:
            self._wrapper_is_set_up = True
            request = protocol.WarmUpCompiler(plan.backend, options={"cpp_wrapper": True})
            with self.sampler.clock.charge("toolchain"), contextlib.suppress(Failure):
                self.references.pool.ask(request)

    def _result(self, one: PlanRunner) -> str:
        if one.measurements.failure:
            return one.measurements.failure.status
        latencies = self.board.searching.latencies(self.board.plans)
        if one is self.board.eager:
            return f"{human_seconds(latencies[one])} a step"
        speedup = latencies[self.board.eager] / latencies[one]
        return f"about {speedup:.2f}× eager, after {one.compile_seconds:.0f} s of compiling"

    def diagnose(self, failed: PlanRunner, deadline: float = math.inf) -> None:
        """Name the smallest module that shows the fault, or the smallest found by the deadline."""
        failure = failed.measurements.failure
        assert failure is not None
        plan = failed.plan
        self.say(f"{failed.name}: looking for the smallest module that shows the fault")
        # Past the limit on recompiles, a suspect would run eagerly and look innocent.
        probed = plan.adding(Option.ISOLATED) if self.can_isolate else plan
        regions = plan.modules(self.outline)

        def fails(paths: Sequence[str], plan: Plan) -> bool:
            if time.monotonic() > deadline:
                return False
            probe = self.runner_for(plan, paths)
            probe.shares_cache_with = failed
            with self.sampler.clock.charge("diagnosing"):
                return probe.failure_status() == failure.status

        acts_beside_modules = plan.options & {Option.CHANNELS_LAST, Option.OPTIMIZER}
        if not regions or (acts_beside_modules and fails([], probed)):
            return
        quick = replace(probed, backend="aot_eager", mode="default")
        is_plain_inductor = plan.backend == "inductor" and plan.options <= {Option.ISOLATED}
        if is_plain_inductor and fails(regions, quick):
            probed = quick
            failure.reason += ". It does so with aot_eager too, so inductor is not the cause"

        failed.culprits = smallest_culprits(self.outline, regions, lambda part: fails(part, probed))
        first, *others = map(self.outline.label, failed.culprits)
        in_time = "" if time.monotonic() <= deadline else " found in time"
        failure.reason += f". The smallest module{in_time} that shows it is {first}"
        if others:
            failure.reason += f", and {len(others)} more"
