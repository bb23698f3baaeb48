"""A built step. It gives a time only for code that has been checked."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from pt2bench.answers import Place, name_of
from pt2bench.environment import torch_private
from pt2bench.environment.devices import this_device
from pt2bench.errors import first_lines
from pt2bench.scenario import Observed, Step
from pt2bench.worker import collectives, cuda_graphs, deferred
from pt2bench.worker.check import Check, Expected
from pt2bench.worker.inputs import Input
from pt2bench.worker.job import Job
from pt2bench.worker.judge import Judge, WrongAnswer
from pt2bench.worker.kept_outputs import KeptOutputs, returned_arrays
from pt2bench.worker.passes import leaves_of, output_of, seed
from pt2bench.worker.reference import PASSES, Reference
from pt2bench.worker.waiting import Waiting

MOST_WARM_UP_PASSES = 12


@dataclass(frozen=True)
class Timing:
    seconds: float
    """Of each step."""
    waited: float
    """The share of the time in which a thread waited for a CPU, on the worst rank."""


class Trial:
    """With `thorough`, it also keeps outputs and tries new inputs, as one process must."""

    def __init__(self, job: Job, reference: Reference, thorough: bool) -> None:
        self.job = job
        self.reference = reference
        self.thorough = thorough
        self.inputs = [Input(batch) for batch in job.batches]
        self.figures: dict[str, Any] = {}
        self.not_compared = list(reference.facts.uncomparable)
        self.deferring_types: set[str] = set()
        self.passes_checked = 0
        self.ran_unchecked = False
        self.checked_attempts = -1
        has_oracle = bool(job.variant.reference or job.scenario.make_reference)
        self.check = Check(job.tolerance, has_oracle)
        seed()
        step = Observed.of(job.variant.build(job.case))
        self.step = replace(step, run=this_device().stepping(step.run))
        self.kept = KeptOutputs()

    @property
    def timed_step(self) -> Step:
        """The step, with the reading of any output that could have put its work off."""
        if not self.deferring_types:
            return self.step.run

        def run_and_read(batch: Any) -> Any:
            output = self.step.run(batch)
            deferred.read(output)
            return output

        return run_and_read

    def limits(self) -> dict[str, Any]:
        """Return the entries of the row's `extra` that qualify its check and its time."""
        found = {}
        if self.not_compared:
            found["not_compared"] = self.not_compared
        if self.deferring_types:
            found["read_on_the_clock"] = sorted(self.deferring_types)
        return found

    @property
    def can_check(self) -> bool:
        """A step without state can be checked at any time; one with state only at the start."""
        if self.reference.stateless:
            return True
        return not self.ran_unchecked and self.passes_checked < self.reference.passes

    def checked_pass(self, run: Step | None = None) -> None:
        attempts, first = torch_private.attempt_count(), self.passes_checked == 0
        judge = self._judge("" if first else ", on a later pass")
        expected, for_totals = self.reference.whole_pass(self.passes_checked), []
        with judge:
            for position, given in enumerate(self.inputs):
                answer, leaves = self._answer(given, position, expected[position], run)
                judge.compare(position, leaves, expected[position])
                if first and position == 0:
                    self.figures = self.step.figures(answer)
                if first and self.step.totals:
                    # A CUDA graph's next replay overwrites its outputs.
                    for_totals.append(torch_private.map_tensors(torch.clone, answer))
        self._require_outputs_to_last()
        if first and self.step.totals:
            self.figures = self.figures | self.step.totals(self.job.batches, for_totals)
        self.passes_checked += 1
        # With state, the passes run out. Each compile so far was checked when it first ran.
        self.checked_attempts = attempts if self.can_check else torch_private.attempt_count()

    def check_new_inputs(self) -> None:
        """Run the reference's last pass. It may change state, so no other check can follow."""
        if not (self.thorough and self.reference.facts.has_new_pass):
            return
        new = self.job.new_stream()
        assert new is not None
        inputs = [Input(batch) for batch in new.batches]
        with self.without_compiling():
            if new.binding:
                self._require_right_answers(inputs)
            else:
                self._require_answers_that_move(inputs)
        self._require_outputs_to_last()
        self.reference.unload()

    def without_compiling(self) -> contextlib.AbstractContextManager[Any]:
        """Inputs that are not the stream's must not add to the counts of its compiles."""
        if not torch_private.graph_count():
            return contextlib.nullcontext()
        return torch.compiler.set_stance("eager_on_recompile")

    def _require_right_answers(self, inputs: Sequence[Input]) -> None:
        expected = self.reference.new_pass()
        with self._judge(", with new values after the stream") as judge:
            for position, given in enumerate(inputs):
                _, leaves = self._answer(given, position, expected[position])
                judge.compare(position, leaves, expected[position])

    def _require_answers_that_move(self, inputs: Sequence[Input]) -> None:
        before, expected = self.reference.whole_pass(0), self.reference.new_pass()
        for position, given in enumerate(inputs):
            try:
                _, leaves = self._answer(given, position, expected[position])
            except Exception as error:
                if collectives.is_joined():  # The other ranks may be waiting for this one.
                    raise
                self.not_compared.append(f"new inputs (it refuses them: {first_lines(error, 1)})")
                return
            if self.check.mismatch(leaves, expected[position]) is None:
                continue
            if self.check.mismatch(leaves, before[position]) is None:
                raise WrongAnswer(
                    f"batch {position + 1} of {len(inputs)}, with new values after the stream: "
                    "it gives the answer for the old ones, as if it had stored that"
                )
            self.not_compared.append("new inputs (it differs on values that may not be valid)")
            return

    def _judge(self, when: str) -> Judge:
        check = replace(self.check, growth=self.reference.growth(self.passes_checked))
        return Judge(check, len(self.inputs), when, self.reference.facts.unlearnt)

    def _answer(
        self, given: Input, position: int, expected: Expected, run: Step | None = None
    ) -> tuple[Any, dict[Place, Any]]:
        output = output_of(self.step, given, position, run)
        self.deferring_types |= deferred.read(output)
        answer = self.step.answer(output)
        leaves = leaves_of(answer, given, expected)
        if self.thorough and not self._replays_graphs:
            self.kept.keep(position, returned_arrays(answer, output, given))
        return answer, leaves

    @functools.cached_property
    def _replays_graphs(self) -> bool:
        """Whoever asks for CUDA graphs has agreed that each replay overwrites the last outputs."""
        return this_device().has_graphs and cuda_graphs.are_asked_for()

    def _require_outputs_to_last(self) -> None:
        as_in_the_reference = set(map(tuple, self.reference.facts.overwritten))
        overwritten = self.kept.overwritten() - as_in_the_reference
        if overwritten:
            raise WrongAnswer(
                f"{name_of(min(overwritten))} was right when it was returned, but a later step "
                "overwrote it, and the reference's stays as it was"
            )

    @property
    def settled(self) -> bool:
        """Nothing has been compiled since the start of the last checked pass."""
        return not collectives.largest(torch_private.attempt_count() != self.checked_attempts)

    def settle(self, least_passes: int = PASSES) -> None:
        for _ in range(least_passes + MOST_WARM_UP_PASSES):
            if (self.passes_checked >= least_passes and self.settled) or not self.can_check:
                return
            self.checked_pass()

    def warm_up(self) -> None:
        """One pass, which is checked if it still can be."""
        if self.can_check:
            self.checked_pass()
        else:
            self.run(0, len(self.inputs))

    def steps(self, run: Step) -> Iterator[Callable[[], object]]:
        """One unchecked pass. Each batch is put back before its step is handed out."""
        self._leave_the_check()
        return (functools.partial(run, given.restored()) for given in self.inputs)

    def run(self, first: int, count: int) -> float:
        """The seconds that these steps take. The stream goes round."""
        self._leave_the_check()
        clock, step = this_device().seconds, self.timed_step
        inputs = [self.inputs[at % len(self.inputs)] for at in range(first, first + count)]
        if any(given.gets_changed for given in inputs):  # Putting a batch back is not timed.
            return sum(clock(step, [given.restored()]) for given in inputs)
        return clock(step, [given.batch for given in inputs])

    def _leave_the_check(self) -> None:
        self.ran_unchecked = True
        self.kept.release()

    def timed(self, first: int, steps: int, warm_up: int = 0) -> Timing | None:
        """Return None if something was compiled meanwhile."""
        if not self.settled:
            return None
        self.run(first - warm_up, warm_up)
        waiting = Waiting()
        collectives.largest(0)  # Start together.
        seconds = self.run(first, steps) / steps
        waited = collectives.largest(waiting.share())
        if self.settled:
            return Timing(seconds, waited)
        if not self.can_check:
            passes = self.passes_checked
            raise RuntimeError(
                f"it compiled again after {passes} checked passes, too late to check"
            )
        self.settle()
        return None
