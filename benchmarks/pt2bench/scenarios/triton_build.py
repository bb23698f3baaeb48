"""Builds each Triton kernel for GPUs that need not be present, to catch one getting worse."""

import functools
from dataclasses import dataclass

from pt2bench import Scenario, Step, param, workloads

TARGETS = ("sm_80", "sm_90", "gfx942")
DTYPES = ("float32", "bfloat16", "float16")
KERNELS = (
    "pooled-lookup",
    "locate",
    "span-sums",
    "update-rows",
    "sample-gradient",
    "copy-bags",
    "sweep-groups",
    "check-offsets",
)


@dataclass(frozen=True)
class Case:
    target: str = param("sm_80", "the GPU to build for", choices=TARGETS)
    dim: int = param(128, "of a row", minimum=1)
    dtype: str = param("float32", "of the tables", choices=DTYPES)
    every_form: bool = param(False, "build each tuning choice for each pooling mode and optimizer")


def _cases(*shapes: tuple[int, str], every_form: bool = False) -> dict[str, Case]:
    return {
        f"{target=} {dim=} {dtype=}": Case(target, dim, dtype, every_form)
        for dim, dtype in shapes
        for target in TARGETS
    }


scenario = Scenario(
    "triton-build",
    Case,
    version=1,
    summary="registers, spills, shared memory and load width of the Triton kernels, with no GPU",
    presets={
        "smoke": _cases((128, "float32")),
        "quick": _cases((128, "float32"), (128, "float16")),
        "full": _cases(
            (128, "float32"),
            (128, "float16"),
            (32, "bfloat16"),
            (1024, "float32"),
            (7, "float32"),
            every_form=True,
        ),
    },
)


@scenario.batches
def batches(case: Case) -> list[None]:
    return [None]


@scenario.reference
def the_target_asked_for(case: Case) -> Step:
    return lambda _: [case.target]


def build(case: Case, kernel: str) -> Step:
    return workloads.triton_builds.step_of(case, kernel)


for name in KERNELS:
    scenario.variant(
        functools.partial(build, kernel=name), name=name, needs=("triton",), timed=False
    )
