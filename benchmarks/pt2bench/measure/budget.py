"""How long, and how precisely, a case is measured."""

from dataclasses import dataclass, replace
from typing import Self

USUAL_COLD_SECONDS = 30
USUAL_STEP_SECONDS = 0.25
MOST_PACE_FOR_STEPS = 10
MOST_SECONDS = 1800.0
ROUNDS_IN_A_BUDGET = 8
PATIENCE = 4  # For a --precision that comes without a --budget.
BUDGET_SECONDS = 180.0  # Of process pairs, for each row of a live comparison.


@dataclass(frozen=True)
class Budget:
    timeout: float
    """Seconds for one worker."""
    processes: int | None = None
    """A fixed count. Without one, a case runs until its precision or its `seconds`."""
    precision: float = 0.02
    seconds: float = 22.0
    seconds_are_given: bool = False
    share_for_minor_ratios: float = 0.3
    """What may go to ratios that are far from 1, or that the table does not show."""
    least_processes: int = 3
    has_short_rounds: bool = False
    """Whether a round of slow steps may end after one pass. Its time is then rougher."""
    least_timing: float = 0.05
    """Seconds of turns, for each variant in each round."""
    most_timing: float = 3.0
    """Seconds of turns for all variants, after which a round ends even if it is not steady."""
    explaining: float = 18.0
    """Seconds of profiling, to find the causes of one difference."""

    def paced(self, cold_seconds: float, step_seconds: float = 0.0) -> Self:
        """Lengthen it for a slow machine or a large model, which needs longer for an answer.

        The two times are the sums over all variants, of the first start and of one step.
        """
        for_the_steps = min(step_seconds / USUAL_STEP_SECONDS, MOST_PACE_FOR_STEPS)
        pace = max(cold_seconds / USUAL_COLD_SECONDS, for_the_steps, 1)
        seconds = self.seconds
        if not self.seconds_are_given:
            seconds = min(pace * seconds, MOST_SECONDS)
        return replace(self, seconds=seconds, most_timing=pace * self.most_timing)

    @property
    def round_timing(self) -> float:
        """The most seconds of turns in a round. A short budget must still buy several rounds."""
        return min(self.most_timing, self.seconds / ROUNDS_IN_A_BUDGET)

    def for_precision(self, precision: float) -> Self:
        # An interval narrows with the square root of the time.
        enough = PATIENCE * self.seconds * (self.precision / precision) ** 2
        seconds = min(max(enough, self.seconds), MOST_SECONDS)
        return replace(self, precision=precision, seconds=seconds, share_for_minor_ratios=1)


PRESETS = {
    "smoke": Budget(timeout=300, processes=3, most_timing=0, explaining=1.5),
    "quick": Budget(timeout=600),
    "full": Budget(timeout=7200, seconds=120, least_timing=0.3, most_timing=6),
}
