"""Attention within each history of a jagged batch, alone or in a training step of HSTU."""

from typing import TYPE_CHECKING

from pt2bench.scenario import Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.jagged_attention import case

if TYPE_CHECKING:
    from pt2bench.scenarios.jagged_attention import steps
else:
    steps = Steps(__name__)

scenario = Scenario(
    "jagged-attention",
    case.Case,
    version=1,
    summary="softmax or HSTU's SiLU attention over jagged histories, alone or in a training step",
    presets=case.PRESETS,
)
scenario.prepare(case.prepare)
scenario.footprint(case.footprint)
scenario.batches(steps.stream)
scenario.reference(steps.float64)
scenario.tolerance(case.tolerance)
scenario.flops(steps.flops)
scenario.baseline(steps.loop)
scenario.variant(steps.padded)
scenario.variant(steps.padded_compiled, eager_twin="padded")
scenario.variant(steps.sdpa_padded, only_if=case.has_softmax)
scenario.variant(steps.sdpa_loop, only_if=case.has_softmax)
scenario.variant(steps.nested, only_if=case.has_softmax)
scenario.variant(steps.flex, compiled=True, only_if=case.has_softmax)
scenario.variant(steps.fbgemm, needs=("fbgemm",), only_if=case.has_softmax)
scenario.variant(steps.native, needs=("native",))
scenario.variant(steps.triton, needs=("triton",), interpreted=case.reduced)
