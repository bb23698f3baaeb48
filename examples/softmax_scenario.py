"""A scenario of your own: `bench run examples/softmax_scenario.py --width 256,4096`."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from pt2bench import Scenario, Step


@dataclass(frozen=True)
class Case:
    width: int = 1024
    backend: str = "inductor"


scenario = Scenario("softmax", Case, version=1, presets={"smoke": [Case(width=16)]})


@scenario.batches
def batches(case: Case) -> Iterator[torch.Tensor]:
    for rows in (200, 300, 400):
        yield torch.randn(rows, case.width)


@scenario.baseline
def eager(case: Case) -> Step:
    return lambda x: (2 * x + 1).softmax(-1)


@scenario.variant(max_recompiles=0)
def compiled(case: Case) -> Step:
    return torch.compile(eager(case), backend=case.backend, fullgraph=True, dynamic=True)
