"""A built step, which gives a time only for code that has been checked."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from pt2bench.answers import Place, name_of
from pt2bench.environment import torch_private
from pt2bench.environment.devices import this_device
from pt2bench.errors import Unsupported, first_lines
from pt2bench.scenario import Observed, Step
from pt2bench.worker import clock, collectives, cuda_graphs, deferred, threads
from pt2bench.worker.check import Check, Expected
from pt2bench.worker.clock import Timing
from pt2bench.worker.inputs import Input
from pt2bench.worker.job import Job
from pt2bench.worker.judge import Judge, WrongAnswer
from pt2bench.worker.kept_outputs import KeptOutputs, returned_arrays
from pt2bench.worker.passes import leaves_of, output_of, seed
from pt2bench.worker.reference import FIRST_PASS, NEW_PASS, PASSES, Reference

MAX_EXTRA_PASSES = 12
"""How many more passes a step gets, in which to stop compiling."""


class CheckedStep:
    """One variant's step, with the reference that it is checked against.

    A `thorough` one also watches for overwritten outputs and tries new inputs. One process of each
    variant must do that.
    """

    def __init__(self, job: Job, reference: Reference, thorough: bool) -> None:
        self.job = job
        self.reference = reference
        self.thorough = thorough
        self.inputs = [Input(batch) for batch in job.batches]
        self.kept = KeptOutputs()
        self.figures: dict[str, Any] = {}
        self.idle_threads: set[int] = set()
        """Those that slept through the latest checked pass, as a tokenizer's from the build do."""
        self._not_compared: list[str] = []
        self._lazy_types: set[str] = set()
        self._passes_checked = 0
        self._ran_unchecked = False
        self._compiles_checked: int | None = None

        has_own_reference = bool(job.variant.reference or job.scenario.make_reference)
        self._exact_check = Check(job.tolerance, has_own_reference=has_own_reference)
        self.check = replace(self._exact_check, only_form=job.variant.lossy_if(job.case))
        self._differs = False
        if self.check.only_form and not reference.stateless:
            raise Unsupported(
                "quality cannot be judged for a step whose answers depend on its past"
            )
        seed()
        step = Observed.of(job.variant.build(job.case))
        self.step = replace(step, run=this_device().stepping(step.run))

    # Timing

    def timed(self, first: int, steps: int, warm_up: int = 0) -> Timing | None:
        """Time some steps. Return None if any code was compiled that has not been checked."""
        if not self.is_stable:
            return None
        self._start_unchecked_steps()
        timing = clock.time_steps(
            self.timed_step, self.inputs, first=first, steps=steps, warm_up=warm_up
        )
        if self.is_stable:
            return timing
        if not self.can_check:
            raise RuntimeError(
                f"it compiled again after {self._passes_checked} checked passes, too late to check"
            )
        self.check_until_stable()
        return None

    def total_seconds(self, first: int, count: int) -> float:
        """Run some steps unchecked, and return their total seconds."""
        self._start_unchecked_steps()
        return clock.total_seconds(self.timed_step, self.inputs, first=first, steps=count)

    def steps(self, run: Step) -> Iterator[Callable[[], object]]:
        """Return the steps of one unchecked pass. Each batch is restored as its step is taken."""
        self._start_unchecked_steps()
        return (functools.partial(run, given.restored()) for given in self.inputs)

    def warm_up(self) -> None:
        """Run a step. One with state cannot be checked after timing, so it gets a checked pass."""
        if self.can_check and not self.reference.stateless:
            self.checked_pass()
        else:
            self.total_seconds(first=0, count=1)

    @property
    def timed_step(self) -> Step:
        """The step as it is timed. If its output is lazy, that includes reading the output."""
        if not self._lazy_types:
            return self.step.run

        def run_and_read(batch: Any) -> Any:
            output = self.step.run(batch)
            deferred.read(output)
            return output

        return run_and_read

    def _start_unchecked_steps(self) -> None:
        self._ran_unchecked = True
        self.kept.release()

    # Checking

    @property
    def can_check(self) -> bool:
        """Whether the reference has the next pass. With state, it has only the first few."""
        if self.reference.stateless:
            return True
        return not self._ran_unchecked and self._passes_checked < self.reference.passes

    @property
    def is_stable(self) -> bool:
        """Whether no rank has compiled anything since the start of the last checked pass."""
        compiled_since = torch_private.attempt_count() != self._compiles_checked
        return not collectives.on_any_rank(compiled_since)

    def check_until_stable(self, least_passes: int = PASSES) -> None:
        """Check at least this many passes, and then more until one compiles nothing."""
        for _ in range(least_passes + MAX_EXTRA_PASSES):
            if self._passes_checked >= least_passes and self.is_stable:
                return
            if not self.can_check:
                return
            self.checked_pass()

    def checked_pass(self, run: Step | None = None) -> None:
        """Run the stream once, and raise if an answer is wrong. `run` may wrap the step."""
        compiles_before = torch_private.attempt_count()
        wakes_before = threads.wake_counts()
        is_first_pass = self._passes_checked == 0
        pass_name = self.reference.pass_name(self._passes_checked)
        answers_for_totals = []
        with self._judge(pass_name, when="" if is_first_pass else ", on a later pass") as judge:
            for position, given in enumerate(self.inputs):
                answer, leaves = self._answer(given, position, judge.expected(position), run)
                judge.compare(position, leaves)
                if is_first_pass and position == 0:
                    self.figures = self.step.figures(answer)
                if is_first_pass and self.step.totals:
                    # A CUDA graph's next replay overwrites its outputs.
                    answers_for_totals.append(torch_private.map_tensors(torch.clone, answer))
        self._require_outputs_to_last()
        if is_first_pass and self.step.totals:
            self.figures = self.figures | self.step.totals(self.job.batches, answers_for_totals)

        self.idle_threads = threads.asleep_since(wakes_before)
        self._passes_checked += 1
        if self.can_check:
            self._compiles_checked = compiles_before
        else:
            # The reference has no more passes. Each compile so far was checked when it first ran.
            self._compiles_checked = torch_private.attempt_count()

    def check_new_inputs(self) -> None:
        """Run the reference's last pass. It may change state, so no other check can follow."""
        if not (self.thorough and self.reference.facts.has_new_pass):
            return
        new = self.job.new_stream()
        assert new is not None
        inputs = [Input(batch) for batch in new.batches]
        with self.without_compiling():
            if new.is_valid:
                self._require_right_answers(inputs)
            else:
                self._require_answers_to_change(inputs)
        self._require_outputs_to_last()
        self.reference.unload()

    def without_compiling(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which inputs from outside the stream add no compiles to the count."""
        if torch_private.graph_count() == 0:
            return contextlib.nullcontext()
        return torch.compiler.set_stance("eager_on_recompile")

    def caveats(self) -> dict[str, Any]:
        """Return the entries of the row's `extra` that qualify its check and its time."""
        found: dict[str, Any] = {}
        not_compared = self.reference.facts.uncomparable + self._not_compared
        if not_compared:
            found["not_compared"] = not_compared
        if self._differs:
            found["differs"] = True
        if self._lazy_types:
            found["read_on_the_clock"] = sorted(self._lazy_types)
        return found

    def _require_right_answers(self, inputs: Sequence[Input]) -> None:
        with self._judge(NEW_PASS, when=", with new values after the stream") as judge:
            for position, given in enumerate(inputs):
                _, leaves = self._answer(given, position, judge.expected(position))
                judge.compare(position, leaves)

    def _require_answers_to_change(self, inputs: Sequence[Input]) -> None:
        """Check inputs that may be invalid. On those, only the old inputs' answer is wrong."""
        new_answers = self.reference.whole_pass(NEW_PASS)
        for position, given in enumerate(inputs):
            try:
                _, leaves = self._answer(given, position, new_answers[position])
            except Exception as error:
                if collectives.is_joined():  # The other ranks may be waiting for this one.
                    raise
                self._not_compared.append(f"new inputs (it refuses them: {first_lines(error, 1)})")
                return
            if self.reference.worst(self.check, leaves, NEW_PASS, position) is None:
                continue
            if self.reference.worst(self.check, leaves, FIRST_PASS, position) is None:
                raise WrongAnswer(
                    f"batch {position + 1} of {len(inputs)}, with new values after the stream: "
                    "it gives the answer for the old ones, as if it had stored that"
                )
            self._not_compared.append("new inputs (it differs on values that may not be valid)")
            return

    def _require_outputs_to_last(self) -> None:
        allowed = {tuple(place) for place in self.reference.facts.overwritten}
        overwritten = self.kept.overwritten() - allowed
        if overwritten:
            raise WrongAnswer(
                f"{name_of(min(overwritten))} was right when it was returned, but a later step "
                "overwrote it, and the reference's stays as it was"
            )

    def _judge(self, pass_name: str, when: str) -> Judge:
        check = replace(self.check, growth=self.reference.growth(self._passes_checked))
        return Judge(check, self.reference, pass_name, when)

    def _answer(
        self, given: Input, position: int, expected: Expected, run: Step | None = None
    ) -> tuple[Any, dict[Place, Any]]:
        """Run one step, and return its answer with the leaves to compare."""
        output = output_of(self.step, given, position, run)
        self._lazy_types |= deferred.read(output)
        answer = self.step.answer(output)
        leaves = leaves_of(answer, given, expected)
        if self.check.only_form and not self._differs:
            self._differs = not self._exact_check.passes(leaves, expected)
        # Whoever asks for CUDA graphs has agreed that each replay overwrites the last outputs.
        if self.thorough and not self._replays_graphs:
            self.kept.keep(position, returned_arrays(answer, output, given))
        return answer, leaves

    @functools.cached_property
    def _replays_graphs(self) -> bool:
        return this_device().has_graphs and cuda_graphs.are_asked_for()
