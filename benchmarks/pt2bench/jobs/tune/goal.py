"""What a plan is judged by."""

import math
import re
from dataclasses import dataclass

from pt2bench.cases import as_text
from pt2bench.errors import InputError, unknown
from pt2bench.units import parse_bytes

DEFAULT_BUDGETS = {"smoke": 60.0, "quick": 300.0, "full": 1800.0}


@dataclass(frozen=True)
class Goal:
    budget: float
    """Seconds for the whole command."""
    steps: int | None = None
    max_memory: int | None = None
    batch_range: tuple[int, ...] = ()
    length_range: tuple[int, ...] = ()
    quick_start: bool = False
    """Whether a plan must start without compiling."""

    @classmethod
    def of(
        cls,
        preset: str,
        budget: object,
        steps: object,
        max_memory: object,
        batch_range: object = None,
        length_range: object = None,
        quick_start: bool = False,
    ) -> "Goal":
        """From what the user gave."""
        if preset not in DEFAULT_BUDGETS:
            raise unknown("preset", preset, DEFAULT_BUDGETS)
        budget = DEFAULT_BUDGETS[preset] if budget is None else budget
        if not (isinstance(budget, int | float) and 0 < budget < math.inf):
            raise InputError(f"--budget must be a number above 0, not {budget!r}")
        if not (steps is None or (isinstance(steps, int) and steps > 0)):
            raise InputError(f"--steps must be a whole number above 0, not {steps!r}")
        return cls(
            budget,
            steps,
            max_memory=None if max_memory is None else parse_bytes(max_memory, "--max-memory"),
            batch_range=_range(batch_range, "--batch-range"),
            length_range=_range(length_range, "--length-range"),
            quick_start=quick_start,
        )

    @property
    def has_ranges(self) -> bool:
        return bool(self.batch_range or self.length_range)

    def cost(self, compile_s: float, step_s: float) -> float:
        return compile_s + self.steps * step_s if self.steps else step_s

    def excess(self, memory: int) -> int:
        return 0 if self.max_memory is None else max(memory - self.max_memory, 0)


def _range(given: object, flag: str) -> tuple[int, ...]:
    if given is None:
        return ()
    text = as_text(tuple(given) if isinstance(given, list) else given)
    found = re.fullmatch(r"\s*(\d+)\s*[:,-]\s*(\d+)\s*", text)
    if found is None or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(
            f"{flag} takes the least and the most, from 1 up, as in 1:32, not '{text}'"
        )
    return int(found[1]), int(found[2])
