"""What does the path that torchrec takes under compile cost, apart from the compiler's gain?"""

from typing import TYPE_CHECKING

from pt2bench.models.sparse_shape import NEEDS, footprint
from pt2bench.scenario import Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.compile_path.case import PRESETS, Case, fails_when_empty

if TYPE_CHECKING:
    from pt2bench.scenarios.compile_path import steps
else:
    steps = Steps(__name__)

scenario = Scenario(
    "compile-path",
    Case,
    version=1,
    summary="torchrec's operations in eager, on its compile-time path in eager, and compiled",
    presets=PRESETS,
)
scenario.footprint(footprint)
scenario.batches(steps.stream)
scenario.baseline(steps.eager, needs=NEEDS)
scenario.variant(steps.eager_compile_path, needs=NEEDS, expect=fails_when_empty)
scenario.variant(steps.compiled, needs=NEEDS, expect=fails_when_empty)
