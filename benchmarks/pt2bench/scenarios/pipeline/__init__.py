"""Which sharded modules does torchrec's sparse pipeline take, and what does it gain?"""

from typing import TYPE_CHECKING

from pt2bench.models.sparse_shape import NEEDS, footprint
from pt2bench.scenario import Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.pipeline.case import PRESETS, Case, prepare

if TYPE_CHECKING:
    from pt2bench.scenarios.pipeline import steps
else:
    steps = Steps(__name__)

scenario = Scenario(
    "pipeline",
    Case,
    version=1,
    summary="TrainPipelineBase against TrainPipelineSparseDist, and the modules left out",
    presets=PRESETS,
)
scenario.prepare(prepare)
scenario.footprint(footprint)
scenario.tolerance(lambda case: 1e-4)
# Only a count: a pipeline reads ahead, so it draws the seeded batches itself.
scenario.batches(lambda case: range(case.batches))
scenario.baseline(steps.base, needs=NEEDS)
scenario.variant(steps.sparse_dist, needs=NEEDS)
scenario.variant(steps.sparse_dist_postproc, needs=NEEDS)
