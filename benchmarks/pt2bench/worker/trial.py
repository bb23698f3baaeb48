"""A built step. It gives a time only for code that has been checked."""

from typing import Any

from pt2bench.environment import torch_private
from pt2bench.environment.devices import this_device
from pt2bench.scenario import Observed, Step
from pt2bench.worker import collectives
from pt2bench.worker.job import Job
from pt2bench.worker.reference import PASSES, Reference, answer_of, seed

MOST_WARM_UP_PASSES = 12


class WrongAnswer(Exception):
    pass


class Trial:
    def __init__(self, job: Job, reference: Reference) -> None:
        self.job = job
        self.reference = reference
        self.tolerance = job.scenario.tolerance_of(job.case)
        self.figures: dict[str, Any] = {}
        self.passes_checked = 0
        self.ran_unchecked = False
        self.checked_attempts = -1
        seed()
        self.step = Observed.of(job.variant.build(job.case))

    @property
    def can_check(self) -> bool:
        """A step without state can be checked at any time; one with state only at the start."""
        if self.reference.stateless:
            return True
        return not self.ran_unchecked and self.passes_checked < PASSES

    def checked_pass(self, run: Step | None = None) -> None:
        attempts, first = torch_private.attempt_count(), self.passes_checked == 0
        answers = []
        for position, batch in enumerate(self.job.batches):
            answer = answer_of(self.step, batch, position, run)
            if problem := self.reference.mismatch(
                answer, self.passes_checked, position, self.tolerance
            ):
                place = f"batch {position + 1} of {len(self.job.batches)}"
                raise WrongAnswer(f"{place}{'' if first else ', on a later pass'}: {problem}")
            if first and position == 0:
                self.figures = self.step.figures(answer)
            if first and self.step.totals:
                answers.append(answer)
        if first and self.step.totals:
            self.figures = self.figures | self.step.totals(self.job.batches, answers)
        self.passes_checked += 1
        self.checked_attempts = attempts

    @property
    def settled(self) -> bool:
        """Nothing has been compiled since the start of the last checked pass."""
        return not collectives.largest(torch_private.attempt_count() != self.checked_attempts)

    def settle(self, least_passes: int = PASSES) -> None:
        for _ in range(MOST_WARM_UP_PASSES):
            if (self.passes_checked >= least_passes and self.settled) or not self.can_check:
                return
            self.checked_pass()

    def calls(self, first: int, count: int) -> list[Any]:
        """Batches from the stream, which goes round."""
        batches = self.job.batches
        return [batches[position % len(batches)] for position in range(first, first + count)]

    def run(self, calls: list[Any]) -> float:
        self.ran_unchecked = True
        return this_device().seconds(self.step.run, calls)

    def timed(self, first: int, steps: int, warm_up: int = 0) -> float | None:
        """Seconds for each step, or None if something was compiled meanwhile."""
        if not self.settled:
            return None
        calls = self.calls(first, steps)
        self.run(self.calls(first - warm_up, warm_up))
        collectives.largest(0)  # Start together.
        seconds = self.run(calls) / steps
        if self.settled:
            return seconds
        self.settle()
        return None
