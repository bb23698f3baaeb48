"""Pooled lookup over many embedding tables, alone or with a fused optimizer step.

A user's variant takes its weights from `tables(case)`, and returns `checked(case, step, tables)`.
"""

from typing import TYPE_CHECKING

from pt2bench.scenario import Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.jagged_embedding import case
from pt2bench.scenarios.jagged_embedding.case import EPS, LEARNING_RATE

__all__ = ["EPS", "LEARNING_RATE", "checked", "scenario", "tables"]

if TYPE_CHECKING:
    from pt2bench.scenarios.jagged_embedding import steps
else:
    steps = Steps(__name__)

tables = steps.tables
checked = steps.checked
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
scenario.variant(steps.aten, only_if=lambda case: not case.bits)
scenario.variant(steps.aten_stacked, only_if=case.can_be_stacked)
scenario.variant(steps.compiled, eager_twin="aten", only_if=lambda case: not case.bits)
scenario.variant(steps.native, needs=("native",))
scenario.variant(steps.native_optim, needs=("native",), only_if=case.trains)
scenario.variant(steps.embedding_bag, needs=("native",), only_if=case.reads_one_table)
scenario.variant(steps.triton, needs=("triton",), interpreted=case.reduced)
