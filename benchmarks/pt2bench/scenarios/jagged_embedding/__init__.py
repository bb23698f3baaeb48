"""Pooled lookup over many embedding tables, alone or with a fused optimizer step."""

from pt2bench.scenario import Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.jagged_embedding.case import (
    PRESETS,
    Case,
    footprint,
    prepare,
    reduced,
    tolerance,
)

steps = Steps(__name__)
scenario = Scenario(
    "jagged-embedding",
    Case,
    version=1,
    summary="pooled lookup over many tables, alone or fused with SGD or row-wise Adagrad",
    presets=PRESETS,
)
scenario.prepare(prepare)
scenario.footprint(footprint)
scenario.batches(steps.stream)
scenario.reference(steps.float64)
scenario.tolerance(tolerance)
scenario.bytes_moved(steps.bytes_moved)
scenario.baseline(steps.fbgemm, needs=("fbgemm",))
scenario.variant(steps.aten)
scenario.variant(steps.compiled, eager_twin="aten")
scenario.variant(steps.native, needs=("native",))
scenario.variant(steps.triton, needs=("triton",), interpreted=reduced)
