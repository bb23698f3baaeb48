"""Profiles two steps that have been timed, until their difference is explained."""

import time
from collections.abc import Callable

from pt2bench.causes import Explanation
from pt2bench.errors import InputError
from pt2bench.measure.explaining.differences import causes_of_memory, causes_of_time
from pt2bench.measure.explaining.profiles import Profile, take_round
from pt2bench.measure.runner import Runner
from pt2bench.processes.handles import Failure
from pt2bench.progress import Progress

LEAST_ROUNDS = 3
# The rounds after which it may stop. Looking after each would find more by chance.
INTERIM_TESTS = (6, 10, 16, 24, 40)
GOOD_ENOUGH = 0.05
"""The share of the difference that may stay unexplained."""


class Explainer:
    """It fails softly, because the figures that it explains stand without it."""

    def __init__(self, before: Runner, after: Runner) -> None:
        self._profiles = (Profile(before), Profile(after))
        self._budget = after.planned.budget.explaining
        self._progress = Progress(f"profiling {after.label}, to find the causes")
        self._is_started = False

    def of_time(self, step_seconds: float, difference: float) -> Explanation:
        return self._attempt(lambda: self._of_time(step_seconds, difference))

    def of_memory(self, peak: int, difference: int) -> Explanation:
        return self._attempt(lambda: causes_of_memory(*self._profiles, peak, difference))

    def close(self) -> None:
        for profile in self._profiles:
            profile.close()

    def _attempt(self, explain: Callable[[], Explanation]) -> Explanation:
        try:
            with self._progress.shown():
                if not self._is_started:
                    self._start_round()
                    self._is_started = True
                return explain()
        except (Failure, InputError) as error:
            self.close()
            self._is_started = False
            reason = error.reason if isinstance(error, Failure) else str(error)
            return Explanation(explain_error=reason)

    def _start_round(self) -> None:
        for profile in self._profiles:
            profile.start_round()

    def _of_time(self, step_seconds: float, difference: float) -> Explanation:
        began = time.monotonic()
        rounds = 0
        while True:
            take_round(self._profiles)
            rounds += 1
            seconds_with_another = (time.monotonic() - began) * (rounds + 1) / rounds
            is_out_of_time = rounds >= LEAST_ROUNDS and seconds_with_another > self._budget
            is_last = is_out_of_time or rounds == INTERIM_TESTS[-1]
            if is_last or rounds in INTERIM_TESTS:
                found = causes_of_time(*self._profiles, step_seconds, difference)
                assert found.unexplained is not None
                if is_last or abs(found.unexplained) <= GOOD_ENOUGH * abs(difference):
                    return found
            self._start_round()
