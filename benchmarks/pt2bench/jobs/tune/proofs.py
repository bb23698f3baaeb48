"""What a plan must pass, beyond its timing, before it is chosen."""

import contextlib
import math
from dataclasses import asdict, replace

from pt2bench import protocol
from pt2bench.errors import InputError
from pt2bench.jobs.tune import plan_files
from pt2bench.jobs.tune.lossy import LossyPlans
from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.jobs.tune.screening import Screening
from pt2bench.measure.quality import Loss, shortfall
from pt2bench.models.calls import describe_ranges
from pt2bench.models.compile_plan import Plan, Regions
from pt2bench.models.plan_file import files_of
from pt2bench.processes.handles import Failure

# Each further try on the same fresh inputs is another chance for a bad plan to pass by luck.
MOST_TRIES_ON_FRESH_INPUTS = 2


class Proofs:
    def __init__(self, screening: Screening) -> None:
        self.screening = screening
        self.lossy: LossyPlans | None = None
        self.board = screening.board
        self.references = screening.references
        self.calls = screening.outline.calls
        self._shapes: protocol.CheckShapes | None = None
        self._fresh = self.references.place("fresh-examples")
        self._fresh_inputs = 0
        self._tries = 0

    def are_needed_by(self, one: PlanRunner) -> bool:
        return one.plan.is_lossy or self._has_ranges(one)

    def _has_ranges(self, one: PlanRunner) -> bool:
        """An exported plan serves all the sizes between those of the inputs, declared or not."""
        if self.calls is None or not self.calls.ranges or one is self.board.eager:
            return False
        return self.calls.is_declared or one.plan.is_exported

    def seconds_for(self, one: PlanRunner) -> float:
        """Estimate what its proofs will take."""
        seconds = 0.0
        if one.plan.is_lossy and self.lossy is not None:
            passes = 1 if self._fresh_inputs else 1.7
            seconds += passes * self.lossy.fresh_inputs_for(one) * self.lossy.searched.seconds_each
        if self._has_ranges(one):
            assert self.calls is not None
            timed = math.prod(self.calls.timed[0].values())
            steps = sum(math.prod(sizes.values()) / timed for sizes in self.calls.to_check())
            passes = (1 if self._shapes else 2) + one.plan.is_lossy
            seconds += passes * steps * self.screening.facts.step_seconds
        return seconds + one.round_seconds if seconds else 0.0

    def require_model_to_take_ranges(self, deadline: float) -> None:
        """Run eager at the ends of the declared ranges, before any time is spent on plans."""
        eager = self.board.eager
        eager.deadline = deadline
        try:
            with self.screening.sampler.clock.charge("checking"):
                self._request_for_shapes(eager)
        except (Failure, InputError) as error:
            assert self.calls is not None
            ranges = describe_ranges(self.calls.ranges)
            if isinstance(error, Failure) and error.status == "timeout":
                raise InputError(f"checking {ranges} needs a larger --budget") from None
            raise InputError(f"the model cannot be run on all of {ranges}: {error}") from None
        finally:
            eager.deadline = math.inf

    def prove(self, one: PlanRunner, deadline: float) -> None:
        """Afterwards it is proven, or has an objection, or has failed."""
        one.deadline = deadline
        try:
            if one.plan.is_lossy:
                with self.screening.sampler.clock.charge("quality"):
                    one.objection = self._objection_to_quality(one)
            if one.objection is None and self._has_ranges(one):
                with self.screening.sampler.clock.charge("checking"):
                    one.objection = self._objection_to_ranges(one)
            one.needs_proof = one.objection is not None
        except InputError as error:  # The model itself refuses inputs that were cut or repeated.
            one.objection = f"it could not be checked on other inputs: {error}"
        except Failure as failure:
            if failure.status == "timeout":
                one.objection = "the budget ended before it was checked on other inputs"
            else:
                one.close()
                one.measurements.failure = failure
        finally:
            one.deadline = math.inf

    def _objection_to_quality(self, one: PlanRunner) -> str | None:
        assert self.lossy is not None and self.lossy.max_loss is not None
        if self._tries == MOST_TRIES_ON_FRESH_INPUTS:
            return "the fresh inputs have been used up on other plans"
        self._tries += 1
        self.screening.say(f"measuring the quality of {one.name} on fresh inputs")
        if not self._fresh_inputs:
            request = protocol.RecordExamples(
                one.job(),
                self._fresh,
                skip=self.lossy.searched.inputs,
                most_inputs=self.lossy.fresh_inputs_for(one),
            )
            with contextlib.closing(one.spawn()) as worker:
                self._fresh_inputs = worker.call(request).inputs
        one.fresh_loss = Loss(one.ask(protocol.MeasureLosses(self._fresh)))
        if one.fresh_loss.is_within(self.lossy.max_loss):
            return None
        needed = one.fresh_loss.inputs_needed(self.lossy.max_loss)
        spare = self.lossy.searched.inputs_left
        if needed is not None and needed <= spare:
            return (
                f"{self._fresh_inputs:,} fresh inputs did not show that it loses under "
                f"{self.lossy.max_loss:g}%; about {needed:,} would, with a larger --budget"
            )
        return f"on fresh inputs, {shortfall(one.fresh_loss, self.lossy.max_loss, spare)}"

    def _objection_to_ranges(self, one: PlanRunner) -> str | None:
        assert self.calls is not None
        self.screening.say(f"checking {one.name} on {describe_ranges(self.calls.ranges)}")
        request = self._request_for_shapes(one)
        if one.plan.is_lossy and one.plan.is_exported:
            self._check_export_of(one, request)
        checked = one.ask(request, request.answers)
        if checked.compiles:
            return f"it compiled {checked.compiles} more time(s) after warm_up"
        one.measurements.figures["served"] = {
            "ranges": self.calls.ranges,
            "shapes_checked": len(self.calls.to_check()),
            "ran_eagerly": checked.ran_eagerly,
        }
        return None

    def _check_export_of(self, lossy: PlanRunner, request: protocol.CheckShapes) -> None:
        """One example cannot tell rounding from a wrong export, so the exact plan is checked."""
        exact = self.screening.runner_for(Plan(Regions.NONE, runtime=lossy.plan.runtime))
        if not files_of(exact.file).exists():
            plan_files.lend_onnx_file(lossy, exact)
        exact.deadline = lossy.deadline
        exact.ask(request, request.answers)

    def _request_for_shapes(self, one: PlanRunner) -> protocol.CheckShapes:
        """Return the request, after recording eager's answers for it if that is yet to do."""
        if self._shapes is None:
            eager = self.board.eager
            case = replace(eager.case, at_ends_of_ranges=True)
            job = replace(eager.job(), fields=asdict(case), stream=self.references.stream(case))
            self._shapes = protocol.CheckShapes(job, self.references.answers_once(job, one.spawn))
        return self._shapes
