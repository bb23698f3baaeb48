"""Does a training step over KeyedJaggedTensors recompile as the lengths change?"""

from typing import TYPE_CHECKING

from pt2bench.models.sparse_shape import NEEDS, footprint
from pt2bench.scenario import Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.kjt_compile.case import PRESETS, Case, fails_when_sharded, prepare

if TYPE_CHECKING:
    from pt2bench.scenarios.kjt_compile import steps
else:
    steps = Steps(__name__)

scenario = Scenario(
    "kjt-compile",
    Case,
    version=1,
    summary="recompiles of a DLRM-style training step as KeyedJaggedTensor lengths change",
    presets=PRESETS,
    processes={"quick": 2},  # aot_eager has no cache, so each process compiles it all again.
)
scenario.prepare(prepare)
scenario.footprint(footprint)
scenario.tolerance(lambda case: 1e-4)
scenario.batches(steps.stream)
scenario.baseline(steps.eager, needs=NEEDS)
scenario.variant(steps.compiled, needs=NEEDS)
for build in (steps.fullgraph, steps.fullgraph_flag, steps.fullgraph_unbacked):
    scenario.variant(build, needs=NEEDS, compiled=True, expect=fails_when_sharded)
scenario.variant(
    steps.fullgraph_patched, needs=NEEDS, compiled=True, only_if=lambda case: case.sharded
)
