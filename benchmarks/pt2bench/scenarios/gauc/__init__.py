"""Group AUC: torchrec's metric, padded forms with a host sync, and padding-free ones."""

from typing import TYPE_CHECKING

from pt2bench.scenario import Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.gauc.case import PRESETS, Case, footprint, prepare, reduced

if TYPE_CHECKING:
    from pt2bench.scenarios.gauc import steps
else:
    steps = Steps(__name__)

scenario = Scenario(
    "gauc",
    Case,
    version=2,
    summary="group AUC: torchrec, padded and padding-free forms, with and without compile",
    presets=PRESETS,
)
scenario.prepare(prepare)
scenario.footprint(footprint)
scenario.batches(steps.stream)
scenario.reference(steps.by_pairs)
scenario.tolerance(lambda case: 1e-6)
TORCHREC = {"needs": ("fbgemm", "torchrec"), "reference": steps.by_sort_order}
scenario.baseline(steps.torchrec, **TORCHREC)
scenario.variant(steps.torchrec_compiled, **TORCHREC, expect="fallback")
scenario.variant(
    steps.torchrec_bounded,
    needs=("fbgemm", "torchrec"),
    reference=steps.by_sort_order_at_the_bound,
    compiled=True,
)
scenario.variant(steps.padded)
scenario.variant(steps.padded_compiled, eager_twin="padded")
scenario.variant(steps.padded_mended, max_recompiles=0, eager_twin="padded")
scenario.variant(steps.jagged)
scenario.variant(steps.jagged_compiled, max_recompiles=0, eager_twin="jagged")
scenario.variant(steps.native, needs=("native",))
scenario.variant(steps.triton, needs=("triton",), interpreted=reduced)
