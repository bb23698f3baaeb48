"""The calibration's scenario: ten equal units of work, to which a slowdown adds real ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pt2bench.scenario import Scenario, Step

UNITS = 10
TABLE_ROWS = 200_000


@dataclass(frozen=True)
class Case:
    workload: str = "compute"
    extra_units: int = 0
    backend: str = "eager"


scenario = Scenario("planted", Case)


@scenario.batches
def batches(case: Case) -> Iterator[Any]:
    import torch

    for number in range(2):
        if case.workload == "compute":
            yield [torch.randn(64, 256) for _ in range(UNITS + case.extra_units)]
        elif case.workload == "memory":
            yield [torch.randint(TABLE_ROWS, (128, 40)) for _ in range(UNITS + case.extra_units)]
        else:  # "recompile": the extra work is a second shape.
            yield torch.randn(8 + number * case.extra_units)


@scenario.baseline
def work(case: Case) -> Step:
    import torch
    import torch.nn.functional as F

    if case.workload == "compute":
        first, second = torch.randn(2, 256, 256)
        return lambda units: [(unit @ first).relu() @ second for unit in units]
    if case.workload == "memory":
        table = torch.arange(TABLE_ROWS * 128, dtype=torch.float32).view(TABLE_ROWS, 128)
        return lambda units: [F.embedding_bag(ids, table, mode="sum") for ids in units]
    return torch.compile(lambda x: x.sin(), backend=case.backend)
