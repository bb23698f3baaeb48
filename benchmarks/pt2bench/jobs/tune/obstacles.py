"""Why a plan cannot be made for a model, a goal or a machine."""

from pt2bench.jobs.tune.goal import Goal
from pt2bench.models.compile_plan import Option, Plan, Precision, Regions, Runtime
from pt2bench.models.facts import Facts
from pt2bench.scenarios.compile_granularity.case import Case

LIBRARIES = {
    Runtime.ONNX_RUNTIME: ["onnxscript", "onnxruntime"],
    Runtime.OPENVINO: ["onnxscript", "openvino"],
}


def obstacle_to(plan: Plan, facts: Facts, case: Case, goal: Goal, device: str) -> str | None:
    if plan.is_exported:
        obstacle = _to_exporting(plan, facts, case, goal, device)
        if obstacle:
            return obstacle
    if plan.is_lossy:
        obstacle = _to_lower_precision(plan, facts, case, device)
        if obstacle:
            return obstacle
    for option in plan.options & {Option.FUSED, Option.FOREACH}:
        if option not in facts.optimizer_options:
            return f"the step has no optimizer that could be made {option}"
    if Option.STATIC_CACHE in plan.options and not facts.can_change_cache:
        return "only --mode generate has a cache to choose, and only if the inputs choose none"
    missing = [name for name in _libraries_of(plan) if name not in facts.libraries]
    if missing:
        return f"it needs {' and '.join(missing)}. Fix: pip install {' '.join(missing)}"
    return None


def _to_exporting(plan: Plan, facts: Facts, case: Case, goal: Goal, device: str) -> str | None:
    if facts.why_no_calls:
        return f"the model cannot be exported, because {facts.why_no_calls}"
    if not facts.can_export:
        return "only a forward pass that returns plain tensors, without autocast, can be exported"
    if case.checkpoint:
        return "an exported program would bypass --checkpoint"
    if goal.max_memory is not None:
        return "its memory could not be counted, for --max-memory"
    if plan.runtime != Runtime.AOT_INDUCTOR and (device != "cpu" or not facts.is_float32):
        return "it is tried only on a CPU, for a model in float32"
    return None


def _to_lower_precision(plan: Plan, facts: Facts, case: Case, device: str) -> str | None:
    if case.quality is None:
        return "it changes the answers, so it needs --quality"
    if not facts.is_float32:
        return "the model does not run in float32"
    if not plan.lowerable_layers(facts.outline):
        return "the model has no layer that it would change"
    if plan.precision == Precision.FLOAT16 and device == "cpu":
        return "float16 is for a GPU"
    is_eager_int8 = plan.precision == Precision.INT8 and plan.regions == Regions.NONE
    if is_eager_int8 and device != "cpu":
        return "on a GPU, int8 must be compiled"
    return None


def _libraries_of(plan: Plan) -> list[str]:
    libraries = list(LIBRARIES.get(plan.runtime, []))
    if plan.precision == Precision.INT8 and plan.runtime == Runtime.OPENVINO:
        libraries.append("nncf")
    if plan.precision == Precision.INT8 and plan.regions != Regions.NONE:
        libraries.append("torchao")
    return libraries
