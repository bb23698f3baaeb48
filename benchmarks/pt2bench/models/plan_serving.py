"""Writes the lines of a plan's file that depend on its inputs: the export, and `warm_up`."""

from pt2bench.models.calls import Calls
from pt2bench.models.code_text import function, indented, listed
from pt2bench.models.compile_plan import Plan, Precision, Runtime
from pt2bench.models.outline import Outline

WARM_UP = '"""Do all that would stall a request. Call it after compile_model and eval()."""'


def part_names(plan: Plan, outline: Outline, compiles: bool) -> list[str]:
    if plan.is_exported:
        part, _, _ = _loader(plan, outline)
        return [part]
    if outline.calls and compiles:
        return ["serving"]
    return []


def exporting_lines(plan: Plan, outline: Outline) -> list[str]:
    assert outline.calls is not None
    _, name, arguments = _loader(plan, outline)
    lines = []
    if plan.precision == Precision.INT8:
        lines += listed("kept_exact = [", map(repr, plan.kept_exact), "]")
        lines.append("")
    lines.append("def load(exported):")
    lines += indented(listed(f"return {name}(", ["exported", *arguments], ")"))
    lines.append("")
    arguments = ["model", "_inputs()", repr(outline.calls.typical()), "load"]
    return lines + listed("model.forward = _Exported(", arguments, ")")


def _loader(plan: Plan, outline: Outline) -> tuple[str, str, list[str]]:
    """Return the part that loads the exported program, its function, and further arguments."""
    if plan.runtime == Runtime.AOT_INDUCTOR:
        return "aot_inductor", "_aot_inductor", []
    if plan.runtime == Runtime.ONNX_RUNTIME:
        if plan.precision == Precision.EXACT:
            return "onnx_runtime", "_onnxruntime", []
        settings = [f"calibrated={plan.is_calibrated(outline)}", f"seven_bits={plan.seven_bits}"]
        return "onnx_runtime_int8", "_onnxruntime_int8", ["kept_exact", *settings]
    if plan.precision == Precision.INT8:
        setting = f"has_convolutions={outline.has_convolutions}"
        return "open_vino_int8", "_openvino_int8", ["kept_exact", setting]
    precision = "bf16" if plan.precision == Precision.BFLOAT16 else "f32"
    return "open_vino", "_openvino", [f"precision={precision!r}"]


def functions(plan: Plan, outline: Outline, compiles: bool) -> list[str]:
    """Return `warm_up`, and the description of the inputs if that needs it."""
    calls = outline.calls
    if calls is None:
        return []
    if plan.is_exported:
        body = [
            "inputs = _inputs()",
            "with torch.no_grad():",
            f"    inputs.call(model.forward, inputs.made_up({calls.typical()!r}))",
        ]
    elif compiles:
        body = listed("shapes = [", map(repr, calls.to_warm_up()), "]")
        arguments = f"{calls.method!r}, _inputs(), shapes, for_whole_ranges={calls.is_declared}"
        body.append(f"_warm_up(model, {arguments})")
    else:
        return [function("warm_up(model)", ["return model  # Nothing is compiled."])]
    return [function("warm_up(model)", [WARM_UP, *body, "return model"]), _inputs_function(calls)]


def _inputs_function(calls: Calls) -> str:
    tensors = []
    for name, one in calls.tensors.items():
        tensors.append(f"{name!r}: _Tensor({one.shape!r}, {one.dtype}, {one.low}, {one.high})")
    arguments = [
        *listed("names=[", map(repr, calls.names), "],"),
        f"positional={calls.positional},",
        *listed("tensors={", tensors, "},"),
        f"constants={calls.constants!r},",
        f"ranges={calls.ranges!r},",
        f"device={calls.device!r},",
    ]
    return function("_inputs()", ["return _Inputs(", *indented(arguments), ")"])
