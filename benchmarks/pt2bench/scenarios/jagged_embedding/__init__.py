"""Pooled lookup over many embedding tables, alone or with a fused optimizer step."""

from pt2bench.scenario import Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.jagged_embedding import case

steps = Steps(__name__)
scenario = Scenario(
    "jagged-embedding",
    case.Case,
    version=2,
    summary="pooled lookup over many tables, alone or fused with SGD or row-wise Adagrad",
    presets=case.PRESETS,
)
scenario.prepare(case.prepare)
scenario.footprint(case.footprint)
scenario.shared_footprint(case.shared_footprint)
scenario.batches(steps.stream)
scenario.reference(steps.float64)
scenario.tolerance(case.tolerance)
scenario.bytes_moved(steps.bytes_moved)
scenario.baseline(steps.fbgemm, needs=("fbgemm",))
scenario.variant(steps.aten)
scenario.variant(steps.compiled, eager_twin="aten")
scenario.variant(steps.native, needs=("native",))
scenario.variant(steps.triton, needs=("triton",), interpreted=case.reduced)
