"""The plans of a lower precision: which to try, and which may be chosen."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from pt2bench import protocol
from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.jobs.tune.proposals import Outcome, Proposal
from pt2bench.jobs.tune.screening import Screening
from pt2bench.jobs.tune.sparing import Blame
from pt2bench.measure.quality import LEAST_INPUTS, Loss, percent, shortfall
from pt2bench.models.compile_plan import Option, Plan, Precision, Regions, Runtime
from pt2bench.processes.handles import Failure

# The shares of the budget for eager's answers on the search's inputs, and on the fresh ones.
SEARCH_SHARE = 0.015
FRESH_SHARE = 0.15
SEARCH_SHARE_OF_INPUTS = 0.2
MOST_SEARCH_INPUTS = 200
# A search aims under the limit, so that the whole interval can be under it.
AIM = 0.92
LEAST_AIM = 0.5
AIM_FOR_COUNTS = 0.25
WORTH_SPARING = 1.03
# A plan with exact layers that is still this many times over the limit shows the blame to be wrong.
FAR_OVER = 5
QUANTISING_SECONDS = 8


class LossyPlans:
    def __init__(self, screening: Screening) -> None:
        self.screening = screening
        self.board = screening.board
        self.facts = screening.facts
        self.max_loss: float | None = screening.case.max_loss
        self._blames: dict[tuple[str, ...], Blame | None] = {}

        eager = self.board.eager
        with screening.sampler.clock.charge("quality"):
            self.place = screening.references.examples(
                eager.job(),
                eager.spawn,
                share=SEARCH_SHARE_OF_INPUTS,
                most_inputs=MOST_SEARCH_INPUTS,
                seconds=SEARCH_SHARE * self.board.goal.budget,
            )
        self.searched = screening.references.examples_recorded

    @property
    def affordable_inputs(self) -> int:
        return int(FRESH_SHARE * self.board.goal.budget / self.searched.seconds_each)

    def fresh_inputs_for(self, one: PlanRunner) -> int:
        """Return how many to confirm it on. The search's estimate is rough, so it takes more."""
        assert one.measurements.loss is not None and self.max_loss is not None
        needed = one.measurements.loss.inputs_needed(self.max_loss) or 0
        wanted = max(3 * needed, self.affordable_inputs // 4, LEAST_INPUTS)
        return min(wanted, self.affordable_inputs, self.searched.inputs_left)

    def objection_to(self, one: PlanRunner) -> str | None:
        """Say why a plan that has just been screened cannot be chosen."""
        loss = one.measurements.loss
        assert loss is not None
        if self.max_loss is None:
            return "without --max-loss, it is not chosen"
        needed = loss.inputs_needed(self.max_loss)
        if needed is None or needed > self.searched.inputs_left:
            return shortfall(loss, self.max_loss, self.searched.inputs_left)
        if needed > self.affordable_inputs:
            budget = math.ceil(needed * self.searched.seconds_each / FRESH_SHARE)
            return (
                f"to show that it loses under {self.max_loss:g}% takes about {needed:,} inputs, "
                f"which need a --budget of {budget:,}"
            )
        return None

    def cheap_proposals(self, seconds_left: float) -> Iterator[Proposal]:
        """Yield those that compile nothing, with the most promising first."""
        for precision in self._precisions():
            # Convolutions stay exact in that plan, so it would gain little.
            if precision != Precision.INT8 or not self.facts.outline.has_convolutions:
                yield self._lowered(replace(self.screening.plain, regions=Regions.NONE), precision)
        if Precision.BFLOAT16 in self._precisions():
            yield from self._exported(Runtime.OPENVINO, Precision.BFLOAT16, 0)
        yield from self._exported(Runtime.ONNX_RUNTIME, Precision.INT8, QUANTISING_SECONDS)
        if self.max_loss is None:
            return
        if self.facts.int8_instructions or self.facts.outline.has_convolutions:
            yield from self._exported(Runtime.OPENVINO, Precision.INT8, 3 * QUANTISING_SECONDS)
        yield from self._sparing(seconds_left)

    def compiled_proposals(self, best: Outcome) -> Iterator[Proposal]:
        """Yield the best compiled plan in each lower precision."""
        if self.max_loss is None or best.plan.regions != Regions.WHOLE:
            return
        plan = best.plan
        if plan.backend == "inductor":
            plan = plan.adding(Option.FREEZING)
        for precision in self._precisions():
            yield replace(self._lowered(plan, precision), seconds=1.5 * best.seconds)

    def _precisions(self) -> list[Precision]:
        if self.screening.pool.device.name != "cpu":
            return [Precision.BFLOAT16, Precision.FLOAT16, Precision.INT8]
        if self.facts.bfloat16_instructions:  # Without them, it is slower than float32.
            return [Precision.BFLOAT16, Precision.INT8]
        return [Precision.INT8]

    def _lowered(self, plan: Plan, precision: Precision) -> Proposal:
        why = "--quality allows a lower precision"
        move = f"{plan.runtime} {plan.regions} {precision}"
        return Proposal(move, replace(plan, precision=precision), why, 0)

    def _exported(
        self, runtime: Runtime, precision: Precision, seconds: float
    ) -> Iterator[Proposal]:
        """It needs the ONNX file, which an exact plan has made by now if it can be made."""
        for one in self.board.plans:
            if one.plan.runtime in (Runtime.ONNX_RUNTIME, Runtime.OPENVINO) and one.has_time:
                plan = Plan(Regions.NONE, runtime=runtime)
                yield replace(self._lowered(plan, precision), seconds=seconds)
                return

    def _sparing(self, seconds_left: float) -> Iterator[Proposal]:
        """Yield plans that lost too much, with their worst layers exact, the quickest first."""
        latencies = self.board.searching.latencies(self.board.plans)
        leader = self.board.leader()
        to_beat = latencies[leader] / WORTH_SPARING if leader else math.inf
        found = []
        for one in self._too_lossy():
            blame = self._blame_for(one, seconds_left) if latencies[one] < to_beat else None
            if blame is None:
                continue
            assert one.measurements.loss is not None
            kept = blame.to_keep_exact(
                one.plan.kept_exact, self._share_to_leave(one.measurements.loss)
            )
            # Its time goes from what it is now to eager's, as the rest of the work is made exact.
            lowered_now = 1 - blame.share_of_work(one.plan.kept_exact)
            lowered_then = 1 - blame.share_of_work(kept)
            saved = latencies[self.board.eager] - latencies[one]
            expected = latencies[self.board.eager] - saved * lowered_then / max(lowered_now, 1e-9)
            if kept != one.plan.kept_exact and expected < to_beat:
                why = f"{one.name} loses {percent(one.measurements.loss.interval.centre)}"
                plan = replace(one.plan, kept_exact=kept)
                found.append((expected, Proposal(f"spare {one.name}", plan, why, one.cold_seconds)))
        found.sort(key=lambda pair: pair[0])
        yield from (proposal for _, proposal in found)

    def _too_lossy(self) -> list[PlanRunner]:
        """Return the plans that lose too much, and that a smaller loss would let be chosen."""
        assert self.max_loss is not None
        available = min(self.searched.inputs_left, self.affordable_inputs)
        found = []
        for one in self.board.plans:
            loss = one.measurements.loss
            if loss is None or not self.board.is_timed(one) or one.objection is None:
                continue
            if one.plan.kept_exact and loss.interval.centre > FAR_OVER * self.max_loss:
                return []
            nothing_lost = [replace(each, total=0, worst=0) for each in loss.losses.by_input]
            needed = Loss(replace(loss.losses, by_input=nothing_lost)).inputs_needed(self.max_loss)
            if needed is not None and needed <= available and self._share_to_leave(loss) < 1:
                found.append(one)
        return found

    def _share_to_leave(self, loss: Loss) -> float:
        """Return the share of the squared error that would meet the aim."""
        assert self.max_loss is not None
        now = max(loss.interval.centre, 1e-12)
        if loss.losses.are_counts:  # Choices change in step with the error, and not its square.
            return (AIM_FOR_COUNTS * self.max_loss / now) ** 2
        aim = max(AIM * now / max(loss.interval.high, now), LEAST_AIM)
        return aim * self.max_loss / now

    def _blame_for(self, one: PlanRunner, seconds_left: float) -> Blame | None:
        layers = one.plan.lowerable_layers(self.facts.outline)
        key = (one.plan.precision, *layers)
        if key in self._blames:
            return self._blames[key]
        if len(layers) * self.searched.seconds_each + one.cold_seconds > seconds_left:
            return None
        self.screening.say(f"looking for the layers that lose the most in {one.plan.precision}")
        request = protocol.BlameLayers(one.job(), self.place, layers, one.plan.precision)
        worker = self.screening.pool.worker(seconds_left)
        try:
            with contextlib.closing(worker), self.screening.sampler.clock.charge("quality"):
                self._blames[key] = Blame(worker.call(request))
        except Failure as failure:
            self.screening.say(f"the layers could not be told apart: {failure.reason}")
            self._blames[key] = None
        return self._blames[key]
