"""Jagged rows to a padded block and back, and unpooled lookup into one."""

from typing import TYPE_CHECKING

from pt2bench.scenario import Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.jagged_layout.case import PRESETS, Case, footprint, reduced

if TYPE_CHECKING:
    from pt2bench.scenarios.jagged_layout import steps
else:
    steps = Steps(__name__)

scenario = Scenario(
    "jagged-layout",
    Case,
    version=1,
    summary="jagged to padded and back, with gradients, and unpooled lookup",
    presets=PRESETS,
)
scenario.footprint(footprint)
scenario.batches(steps.stream)
scenario.reference(steps.by_bag)
scenario.tolerance(lambda case: 0.0)  # Values are only moved.
scenario.bytes_moved(steps.bytes_moved)
scenario.baseline(steps.fbgemm, needs=("fbgemm",))
scenario.variant(steps.plain_torch, name="torch")
scenario.variant(steps.native, needs=("native",))
scenario.variant(steps.triton, needs=("triton",), interpreted=reduced)
