"""A whole training step of torchrec's DLRM, with its tables in torchrec's modules or in ours."""

from typing import TYPE_CHECKING

from pt2bench.models.sparse_shape import NEEDS
from pt2bench.scenario import Normwise, Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.dlrm_step.case import PRESETS, Case, footprint

if TYPE_CHECKING:
    from pt2bench.scenarios.dlrm_step import steps
else:
    steps = Steps(__name__)

scenario = Scenario(
    "dlrm-step",
    Case,
    version=1,
    summary="a training step of torchrec's DLRM, with torchrec's embedding collections or ours",
    presets=PRESETS,
)
scenario.footprint(footprint)
scenario.tolerance(lambda case: Normwise(1e-3))
scenario.batches(steps.stream)
scenario.baseline(steps.torchrec, needs=NEEDS)
scenario.variant(steps.torchrec_fused, needs=NEEDS)
scenario.variant(steps.ours, needs=NEEDS)
scenario.variant(steps.ours_optim, needs=NEEDS)
scenario.variant(steps.ours_fused, needs=NEEDS)
