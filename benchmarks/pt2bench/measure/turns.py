"""Takes one turn, and takes it again if other programs kept its worker from a CPU."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

MOST_WAITING = 0.05
MOST_RETAKES = 4
MOST_RETAKING_SECONDS = 2.0


@dataclass(frozen=True)
class Turn:
    step_seconds: float
    waited: float
    """The share of its time that may have been spent waiting for a CPU."""


def calm_turn(take: Callable[[], Turn]) -> tuple[Turn, int]:
    """Return the first calm turn or else the calmest, and the number of retakes."""
    taken = [take()]
    deadline = time.monotonic() + MOST_RETAKING_SECONDS
    while taken[-1].waited > MOST_WAITING:
        if len(taken) > MOST_RETAKES or time.monotonic() > deadline:
            break
        taken.append(take())
    return min(taken, key=lambda turn: turn.waited), len(taken) - 1


def stretch(turns: Sequence[Turn]) -> float:
    """Return the most by which waiting may have multiplied the typical step of these turns."""
    waited = statistics.median(turn.waited for turn in turns)
    if waited <= MOST_WAITING:
        return 1.0
    return 1 / (1 - min(waited, 0.99))
