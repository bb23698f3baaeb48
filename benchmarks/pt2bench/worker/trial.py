"""A built step. It gives a time only for code that has been checked."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from pt2bench.answers import flatten
from pt2bench.environment import torch_private
from pt2bench.environment.devices import this_device
from pt2bench.scenario import Observed, Step
from pt2bench.worker import collectives
from pt2bench.worker.check import Check
from pt2bench.worker.inputs import Input
from pt2bench.worker.job import Job
from pt2bench.worker.reference import PASSES, Reference, answer_of, input_places, seed
from pt2bench.worker.waiting import Waiting

MOST_WARM_UP_PASSES = 12


class WrongAnswer(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    seconds: float
    """Of each step."""
    waited: float
    """The share of the time in which a thread waited for a CPU, on the worst rank."""


class Trial:
    def __init__(self, job: Job, reference: Reference) -> None:
        self.job = job
        self.reference = reference
        self.inputs = [Input(batch) for batch in job.batches]
        self.figures: dict[str, Any] = {}
        self.passes_checked = 0
        self.ran_unchecked = False
        self.checked_attempts = -1
        has_oracle = bool(job.variant.reference or job.scenario.make_reference)
        self.check = Check(job.tolerance, has_oracle)
        seed()
        step = Observed.of(job.variant.build(job.case))
        self.step = replace(step, run=this_device().stepping(step.run))

    @property
    def can_check(self) -> bool:
        """A step without state can be checked at any time; one with state only at the start."""
        if self.reference.stateless:
            return True
        return not self.ran_unchecked and self.passes_checked < self.reference.passes

    def checked_pass(self, run: Step | None = None) -> None:
        attempts, first = torch_private.attempt_count(), self.passes_checked == 0
        growth = 1 if self.reference.stateless else max((self.passes_checked + 1) / PASSES, 1)
        check, kept = replace(self.check, growth=growth), []
        for position, given in enumerate(self.inputs):
            answer = answer_of(self.step, given, position, run)
            expected = self.reference.expected(self.passes_checked, position)
            actual = flatten(answer) | given.changes(input_places(expected))
            if problem := check.mismatch(actual, expected):
                place = f"batch {position + 1} of {len(self.inputs)}"
                raise WrongAnswer(f"{place}{'' if first else ', on a later pass'}: {problem}")
            if first and position == 0:
                self.figures = self.step.figures(answer)
            if first and self.step.totals:
                # A CUDA graph's next replay overwrites its outputs.
                kept.append(torch_private.map_tensors(torch.clone, answer))
        if first and self.step.totals:
            self.figures = self.figures | self.step.totals(self.job.batches, kept)
        self.passes_checked += 1
        # With state, the passes run out. Each compile so far was checked when it first ran.
        self.checked_attempts = attempts if self.can_check else torch_private.attempt_count()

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
        self.ran_unchecked = True
        return (functools.partial(run, given.restored()) for given in self.inputs)

    def run(self, first: int, count: int) -> float:
        """The seconds that these steps take. The stream goes round."""
        self.ran_unchecked = True
        clock, step = this_device().seconds, self.step.run
        inputs = [self.inputs[at % len(self.inputs)] for at in range(first, first + count)]
        if any(given.gets_changed for given in inputs):  # Putting a batch back is not timed.
            return sum(clock(step, [given.restored()]) for given in inputs)
        return clock(step, [given.batch for given in inputs])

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
