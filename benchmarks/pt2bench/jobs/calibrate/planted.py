"""The calibration's scenario: equal units of work, to which a slowdown adds real ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pt2bench.scenario import Scenario, Step

TABLE_ROWS = 200_000
SPARE_UNITS = 1


@dataclass(frozen=True)
class Case:
    workload: str = "compute"
    units: int = 20
    loop: int = 1
    share: float = 1.0
    """Of the usual size of a unit."""
    spare: int = SPARE_UNITS
    extra: int = 0
    """Of the spare units, which are worked on and do not change the answer."""
    backend: str = "eager"


# Then a unit is one percent of the work.
IN_PERCENT = {"units": 100, "share": 0.25, "spare": 7}
scenario = Scenario("planted", Case)
scenario.tolerance(lambda case: 1e-4)  # Spares each trial the learning of its rounding.


@scenario.batches
def batches(case: Case) -> Iterator[Any]:
    import torch

    units = range(case.units + case.spare)
    if case.workload == "recompile":  # The extra work is a second shape.
        yield from (torch.randn(size) for size in (case.units, case.units + case.extra))
    elif case.workload == "memory":
        shape = (round(128 * case.share), 40)
        yield from ([torch.randint(TABLE_ROWS, shape) for _ in units] for _ in range(2))
    else:
        shape = (16, 16) if case.workload == "tiny" else (round(64 * case.share), 256)
        yield [torch.randn(shape) for _ in units]


def _units(case: Case, count: int) -> Step:
    import torch
    import torch.nn.functional as F

    if case.workload == "recompile":
        return torch.compile(lambda x: x.sin(), backend=case.backend)
    if case.workload == "memory":
        table = torch.arange(TABLE_ROWS * 128, dtype=torch.float32).view(TABLE_ROWS, 128)
        unit: Step = lambda ids: F.embedding_bag(ids, table, mode="sum")  # noqa: E731
    elif case.workload == "tiny":
        unit = torch.neg
    else:
        first, second = torch.randn(2, 256, 256)
        unit = lambda x: (x @ first).relu() @ second  # noqa: E731
    return lambda units: [unit(one) for one in units[:count]][: Case.units]


@scenario.baseline
def work(case: Case) -> Step:
    return _units(case, case.units + case.extra)


@scenario.variant
def twin(case: Case) -> Step:
    return work(case)


@scenario.variant
def slower(case: Case) -> Step:
    return _units(case, case.units + SPARE_UNITS)


@scenario.variant
def plain_loop(case: Case) -> Step:
    """Many steps in a row, so long that nothing the harness does around them can count."""
    step = work(case)

    def loop(units: Any) -> Any:
        for _ in range(case.loop - 1):
            step(units)
        return step(units)

    return loop
