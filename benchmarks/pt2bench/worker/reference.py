"""The right answers for a case: worked out once, in a worker of their own, and kept on disk."""

import pickle
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pt2bench.errors import InputError
from pt2bench.scenario import Observed, Scenario, Step
from pt2bench.worker import check, collectives

# After a recompile, other code serves the first batches than did the first time round.
PASSES = 2


def seed(value: int = 0) -> None:
    random.seed(value)
    np.random.seed(value)
    torch.manual_seed(value)


def answer_of(step: Observed, batch: Any, position: int, run: Step | None = None) -> Any:
    seed(position)  # So that dropout draws the same mask in every variant.
    step.before()
    return step.answer((run or step.run)(batch))


def load_stream(scenario: Scenario[Any], case: Any, file: Path) -> list[Any]:
    """The case's batches, made once and read back by later workers."""
    if file.exists():
        return torch.load(file, weights_only=False)
    assert scenario.make_batches is not None
    seed(collectives.rank())
    batches = list(scenario.make_batches(case))
    if not batches:
        raise InputError(f"scenario '{scenario.name}' yielded no batches")
    try:
        torch.save(batches, file)
    except (pickle.PicklingError, AttributeError, TypeError):
        file.unlink()  # Each worker then makes them again from the same seed.
    return batches


class Reference:
    def __init__(self, file: Path) -> None:
        self._passes = torch.load(file, weights_only=False, mmap=True)
        self.stateless = len(self._passes) == 1

    @staticmethod
    def record(step: Observed, batches: Sequence[Any], file: Path) -> None:
        passes: list[list[Any]] = []
        for _ in range(PASSES):
            passes.append([])
            for position, batch in enumerate(batches):
                flat = check.flatten(answer_of(step, batch, position))
                if all(leaf is None for leaf in flat.values()):
                    raise InputError("the step returns nothing to check; return what it computes")
                flat = {k: v.clone() if isinstance(v, torch.Tensor) else v for k, v in flat.items()}
                passes[-1].append((flat, check.typical_sizes(flat)))
        repeats = all(
            check.mismatch(again, first, sizes, 1e-12) is None
            for (first, sizes), (again, _) in zip(passes[0], passes[-1], strict=True)
        )
        torch.save(passes if collectives.largest(not repeats) else passes[:1], file)

    def mismatch(
        self, answer: Any, pass_number: int, position: int, tolerance: check.Tolerance
    ) -> str | None:
        expected, sizes = self._passes[min(pass_number, len(self._passes) - 1)][position]
        return check.mismatch(check.flatten(answer), expected, sizes, tolerance)
