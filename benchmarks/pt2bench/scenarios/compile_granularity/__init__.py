"""Where should `torch.compile` go: around each Linear, each block, or the whole model?"""

from typing import TYPE_CHECKING

from pt2bench.scenario import ModelTools, Scenario
from pt2bench.scenarios import Steps
from pt2bench.scenarios.compile_granularity.case import (
    FIRST_TOKEN,
    PRESETS,
    TOKEN_RATE,
    Case,
    footprint,
    plan_compiles,
    prepare,
    reference_footprint,
)

if TYPE_CHECKING:
    from pt2bench.scenarios.compile_granularity import steps
else:
    steps = Steps(__name__)

scenario = Scenario(
    "compile-granularity",
    Case,
    version=2,
    summary="torch.compile around each Linear, each block or the whole of a Llama or your model",
    presets=PRESETS,
    metrics=[TOKEN_RATE, FIRST_TOKEN],
    takes_any_input=True,
)
scenario.prepare(prepare)
scenario.footprint(footprint)
scenario.reference_footprint(reference_footprint)
scenario.built_once(lambda case: True)
scenario.model_tools = ModelTools(
    steps.survey, steps.record_examples, steps.measure_losses, steps.blame_layers
)
scenario.batches(steps.stream)
scenario.reference(steps.reference)
scenario.tolerance(steps.tolerance)
scenario.baseline(steps.eager)
# A candidate is set against plain compile alone.
scenario.variant(steps.per_linear, compiled=True, only_if=lambda case: not case.candidate)
scenario.variant(steps.per_block, compiled=True, only_if=lambda case: not case.candidate)
scenario.variant(steps.whole, compiled=True)
scenario.variant(
    steps.plan,
    compiled=True,
    compiled_if=plan_compiles,
    only_if=lambda case: bool(case.plan),
    lossy_if=lambda case: bool(case.quality),
)
scenario.variant(
    steps.candidate,
    reference=steps.reference_for_a_candidate,
    only_if=lambda case: bool(case.candidate),
)
