"""What a plan is judged by."""

import math
from dataclasses import dataclass

from pt2bench.errors import InputError, unknown
from pt2bench.units import parse_bytes

DEFAULT_BUDGETS = {"smoke": 60.0, "quick": 300.0, "full": 1800.0}


@dataclass(frozen=True)
class Goal:
    budget: float
    """Seconds for the whole command."""
    steps: int | None = None
    max_memory: int | None = None

    @classmethod
    def of(cls, preset: str, budget: object, steps: object, max_memory: object) -> "Goal":
        """From what the user gave."""
        if preset not in DEFAULT_BUDGETS:
            raise unknown("preset", preset, DEFAULT_BUDGETS)
        budget = DEFAULT_BUDGETS[preset] if budget is None else budget
        if not (isinstance(budget, int | float) and 0 < budget < math.inf):
            raise InputError(f"--budget must be a number above 0, not {budget!r}")
        if not (steps is None or (isinstance(steps, int) and steps > 0)):
            raise InputError(f"--steps must be a whole number above 0, not {steps!r}")
        most = None if max_memory is None else parse_bytes(max_memory, "--max-memory")
        return cls(budget, steps, most)

    def cost(self, compile_s: float, step_s: float) -> float:
        return compile_s + self.steps * step_s if self.steps else step_s

    def excess(self, memory: int) -> int:
        return 0 if self.max_memory is None else max(memory - self.max_memory, 0)
