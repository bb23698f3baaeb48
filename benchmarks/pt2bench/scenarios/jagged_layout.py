"""Jagged rows to a padded block and back, and unpooled lookup into one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pt2bench import Scenario, Step, param, workloads

STEPS = ("forward", "backward", "lookup")


@dataclass(frozen=True)
class Case:
    step: str = param("forward", "there and back, with gradients too, or a lookup", choices=STEPS)
    bags: int = param(512, "in a batch", minimum=1)
    length: int = param(20, "mean rows in a bag", minimum=0)
    lengths: str = param("even", "of bags or groups", choices=("fixed", "even", "skewed"))
    max_length: int = param(30, "of the padded block; longer bags are cut", minimum=1)
    dim: int = param(128, "of a row", minimum=1)
    rows: int = param(100_000, "in the table of a lookup", minimum=1)
    dtype: str = param("float32", "of the rows", choices=("float32", "bfloat16", "float16"))
    batches: int = param(3, "in the stream", minimum=1)
    seed: int = param(0, "of the stream", minimum=0)


SHAPES = {
    "even": Case(),
    "skewed": Case(lengths="skewed", max_length=200, dim=64, dtype="float16"),
    "scalars": Case(bags=16384, length=6, lengths="skewed", max_length=64, dim=1),
}

scenario = Scenario(
    "jagged-layout",
    Case,
    version=1,
    summary="jagged to padded and back, with gradients, and unpooled lookup",
    presets={
        "smoke": {"tiny": Case(bags=16, length=4, max_length=5, dim=8, rows=100)},
        "quick": {f"even step={step}": Case(step=step) for step in STEPS},
        "full": {
            f"{name} step={step}": replace(case, step=step)
            for step in STEPS
            for name, case in SHAPES.items()
        },
    },
)


@scenario.footprint
def footprint(case: Case) -> int:
    rows = case.bags * (2 * case.max_length + (2 + 2 * case.batches) * case.length)
    return 4 * case.dim * (rows + case.rows * (case.step == "lookup"))


@scenario.batches
def batches(case: Case) -> Iterator[Any]:
    return workloads.layout_steps.stream(case)


@scenario.reference
def by_bag(case: Case) -> Step:
    return workloads.layout_steps.step_of(case, workloads.layout_steps.by_bag())


@scenario.tolerance
def tolerance(case: Case) -> float:
    return 0.0  # Values are only moved.


@scenario.bytes_moved
def bytes_moved(case: Case, batch: Any) -> int:
    return workloads.layout_steps.bytes_moved(case, batch)


@scenario.baseline(needs=("fbgemm",))
def fbgemm(case: Case) -> Step:
    return workloads.layout_steps.step_of(case, workloads.layout_steps.fbgemm())


@scenario.variant
def torch(case: Case) -> Step:
    return workloads.layout_steps.step_of(case, workloads.layout_steps.plain_torch())


@scenario.variant(needs=("native",))
def native(case: Case) -> Step:
    return workloads.layout_steps.step_of(case, workloads.layout_steps.kernel("native"))


def reduced(case: Case) -> Case:
    case = replace(case, bags=min(case.bags, 6), rows=min(case.rows, 100), batches=1)
    return replace(case, length=min(case.length, 4), max_length=min(case.max_length, 5))


@scenario.variant(needs=("triton",), interpreted=reduced)
def triton(case: Case) -> Step:
    return workloads.layout_steps.step_of(case, workloads.layout_steps.kernel("triton"))
