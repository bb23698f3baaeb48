"""Tries one plan: compiles it, checks it, times it briefly, and explains it if it fails."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pt2bench import protocol
from pt2bench.errors import Unsupported
from pt2bench.jobs.tune import plan_files
from pt2bench.jobs.tune.criteria import UntilScreened, with_time
from pt2bench.jobs.tune.culprits import smallest_culprits
from pt2bench.jobs.tune.obstacles import obstacle_to
from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.jobs.tune.scoreboard import Scoreboard
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.quality import percent
from pt2bench.measure.references import References
from pt2bench.measure.sampler import Sampler
from pt2bench.models.compile_plan import Option, Plan, Precision, Regions, Runtime
from pt2bench.models.facts import Facts
from pt2bench.models.plan_file import lossy_declarations
from pt2bench.models.plan_source import source_of
from pt2bench.processes.handles import Failure
from pt2bench.scenarios.compile_granularity.case import CALIBRATION, named_plan
from pt2bench.units import human_seconds

# Of a plan's compile time. Timing is cheap, and a mistake would misdirect all later compiles.
SCREENING_SHARE = 0.25
# With empty caches, the compiler's one-off set-up may take this long.
MOST_SET_UP_SECONDS = 90
OUT_OF_TIME = "the budget ended before it was built and checked; see --budget"
ACTING_BESIDE_MODULES = {Option.CHANNELS_LAST, Option.OPTIMIZER, Option.FUSED, Option.STATIC_CACHE}


class Screening:
    def __init__(
        self,
        planned: PlannedCase,
        facts: Facts,
        references: References,
        board: Scoreboard,
        sampler: Sampler,
        say: Callable[[str], None],
    ) -> None:
        self.planned = planned
        self.case = planned.named.case
        self.facts = facts
        self.outline = facts.outline
        self.references = references
        self.pool = references.pool
        self.board = board
        self.sampler = sampler
        self.say = say
        self.plain = named_plan(self.case, Regions.WHOLE)
        self._compiler_is_set_up = False
        self._wrapper_is_set_up = False

    def runner_for(self, plan: Plan, paths: Sequence[str] | None = None) -> PlanRunner:
        """Raise Unsupported if the plan cannot be made for this model, or on this machine."""
        obstacle = obstacle_to(plan, self.facts, self.case, self.board.goal, self.pool.device.name)
        if obstacle:
            raise Unsupported(obstacle)
        if plan.runtime == Runtime.ONNX_RUNTIME and plan.precision == Precision.INT8:
            plan = replace(plan, seven_bits=not self.facts.int8_instructions)
        declarations = ""
        if plan.is_lossy:
            declarations = lossy_declarations(Path(self.case.quality).name, self.case.max_loss)
        source = source_of(plan, self.outline, paths, declarations)
        return PlanRunner(self.planned, self.references, plan, plan.name(self.plain), source)

    def screen(self, one: PlanRunner, rivals: Sequence[PlanRunner], deadline: float) -> None:
        """Give up building it at the deadline."""
        self.board.plans.append(one)
        one.deadline = deadline
        try:
            self._build(one)
        except Failure as unbuilt:
            one.fail(unbuilt)
        if one.has_time:
            self.sampler.take_round(with_time([one, *rivals]), self.board.searching)
        failure = one.measurements.failure
        if failure and failure.status == "timeout" and time.monotonic() >= deadline:
            one.measurements.failure = Failure("timeout", OUT_OF_TIME)
        one.deadline = math.inf

        until = min(time.monotonic() + SCREENING_SHARE * one.cold_seconds, deadline)
        self.sampler.run(UntilScreened(self.board, one, rivals, until), self.board.searching)
        self.say(f"{one.name}: {self._result(one)}")

    def _build(self, one: PlanRunner) -> None:
        """Build it before its first round, so that its rivals spend no time on one that fails."""
        with self.sampler.clock.charge("toolchain"):
            self._set_up_for(one)
        borrowed_seconds = self._provide_files(one)
        self.sampler.start_alone(one)
        # Its compile time must be the one that a user would meet.
        seconds = one.measurements.compile_seconds
        if borrowed_seconds:
            seconds[0] = borrowed_seconds + (seconds[0] or 0)
        if one.shares_cache_with is not one:
            seconds[0] = one.shares_cache_with.compile_seconds

    def _provide_files(self, one: PlanRunner) -> float:
        """Return the seconds of exporting that it is spared."""
        if one.plan.is_calibrated(self.outline):
            examples = self.references.examples(one.job(), one.spawn)
            plan_files.provide_calibration(one, self.references.path(examples) / CALIBRATION)
        if one.plan.runtime not in (Runtime.ONNX_RUNTIME, Runtime.OPENVINO):
            return 0.0
        for other in self.board.plans:
            is_plain_export = other.plan.is_exported and not other.plan.is_lossy
            is_built = other is not one and other.measurements.compile_seconds
            if is_plain_export and is_built and plan_files.lend_onnx_file(other, one):
                return other.compile_seconds
        return 0.0

    def _set_up_for(self, one: PlanRunner) -> None:
        """Pay the compiler's one-off costs, which no plan should be charged."""
        plan = one.plan
        if plan.compiles and not self._compiler_is_set_up:
            # The server cannot be cut short, so with little time a worker fills the caches first.
            if one.deadline - time.monotonic() < MOST_SET_UP_SECONDS:
                with contextlib.closing(one.spawn()) as worker:
                    worker.call(protocol.WarmUpCompiler(plan.backend))
            self.pool.prepare([f"backend:{plan.backend}"])
            self._compiler_is_set_up = True
        if Option.CPP_WRAPPER in plan.options and not self._wrapper_is_set_up:
            with contextlib.closing(one.spawn()) as worker:
                worker.call(protocol.WarmUpCompiler(plan.backend, options={"cpp_wrapper": True}))
            self._wrapper_is_set_up = True

    def _result(self, one: PlanRunner) -> str:
        measured = one.measurements
        if measured.failure:
            return measured.failure.status
        latencies = self.board.searching.latencies(self.board.plans)
        if one is self.board.eager:
            return f"{human_seconds(latencies[one])} a step"
        speedup = latencies[self.board.eager] / latencies[one]
        text = f"about {speedup:.2f}× eager, after {one.compile_seconds:.0f} s of building"
        if measured.loss:
            text += f"; it loses {percent(measured.loss.interval.centre)}"
        return text

    def diagnose(self, failed: PlanRunner, deadline: float) -> None:
        """Name the smallest module that shows the fault, or the smallest found by the deadline."""
        failure = failed.measurements.failure
        assert failure is not None
        plan = failed.plan
        regions = plan.modules(self.outline)
        if not regions:
            return
        self.say(f"{failed.name}: looking for the smallest module that shows the fault")
        # Past the limit on recompiles, a suspect would run eagerly and look innocent.
        probed = plan.adding(Option.ISOLATED) if self.facts.can_isolate else plan

        def fails(paths: Sequence[str], plan: Plan) -> bool:
            if time.monotonic() > deadline:
                return False
            probe = self.runner_for(plan, paths)
            probe.shares_cache_with = failed
            probe.deadline = deadline
            with self.sampler.clock.charge("diagnosing"):
                return probe.failure_status() == failure.status

        acts_beside_modules = plan.is_lossy or plan.options & ACTING_BESIDE_MODULES
        if acts_beside_modules and fails([], probed):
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
