"""Builds each Triton kernel for GPUs that need not be present, to catch one getting worse."""

import functools
from typing import TYPE_CHECKING

from pt2bench.scenario import Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.triton_build.case import KERNELS, PRESETS, Case

if TYPE_CHECKING:
    from pt2bench.scenarios.triton_build import steps
else:
    steps = Steps(__name__)

scenario = Scenario(
    "triton-build",
    Case,
    version=1,
    summary="the Triton kernels' launches, barriers, registers and spills, with no GPU",
    presets=PRESETS,
)
scenario.batches(lambda case: [None])
scenario.reference(lambda case: lambda _: [case.target])
for name in KERNELS:
    build = functools.partial(steps.build, kernel=name)
    scenario.variant(build, name=name, needs=("triton",), timed=False)
