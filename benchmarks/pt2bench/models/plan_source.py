"""Writes a plan as a Python file. That file is what is measured, and what the user takes away."""

import textwrap
from collections.abc import Sequence

from pt2bench.models import plan_assembly, plan_file, plan_serving, plan_wrappers
from pt2bench.models.code_text import INDENT, WIDTH, function, listed
from pt2bench.models.compile_plan import Option, Plan, Precision, Regions, Shapes
from pt2bench.models.outline import ROOT, Outline

MOST_NAMED = 5
COMPILER_OPTIONS = {
    Option.CPP_WRAPPER: '"cpp_wrapper": True',
    Option.AUTOTUNE: '"max_autotune": True',
    Option.CUDA_GRAPHS: '"triton.cudagraphs": True',
}
# torch.compile's `options` come too late for these, and a global would reach other models.
ACTIVATIONS = "torch._functorch.config.activation_memory_budget"
SCOPED_SETTINGS = {
    Option.FREEZING: (plan_wrappers.FREEZING, "self.weights.may_freeze()"),
    Option.HALF_THE_ACTIVATIONS: (ACTIVATIONS, "0.5"),
    Option.NO_ACTIVATIONS: (ACTIVATIONS, "0.0"),
}
MODES_WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")


def source_of(
    plan: Plan, outline: Outline, paths: Sequence[str] | None = None, declarations: str = ""
) -> str:
    """Return the text of a plan's file. `paths` names modules to compile instead of its own."""
    paths = plan.modules(outline) if paths is None else paths
    settings = _settings(plan) if paths else []
    parts = plan_assembly.with_all_they_need(_part_names(plan, outline, paths))
    sections = [
        "\n".join([*_preamble(plan, outline), *_imports(settings, parts)]),
        declarations,
        function("compile_model(model)", [*_model_lines(plan, outline, paths), "return model"]),
        *plan_serving.functions(plan, outline, compiles=bool(paths)),
        _optimizer_function(plan),
    ]
    if paths:
        sections.append(function("_compile(forward)", _compiling_lines(plan)))
        if plan.shapes == Shapes.VARYING:
            sections.append("\n".join(listed("_VARYING = [", map(repr, plan.varying), "]")))
        sections.append(plan_wrappers.compiled_class(settings))
    if _marks_steps(plan, paths):
        sections.append(plan_wrappers.STEP_MARK)
    if _nests(plan, paths):
        sections.append(plan_wrappers.NESTED)
    sections += [part.code for part in parts]
    return plan_file.signed("\n\n\n".join(filter(None, sections)) + "\n")


def _part_names(plan: Plan, outline: Outline, paths: Sequence[str]) -> list[str]:
    names = plan_serving.part_names(plan, outline, compiles=bool(paths))
    if Option.FREEZING in plan.options and paths:
        names.append("weights")
    if plan.is_lossy and not plan.is_exported:
        part, _ = _conversion(plan)
        names += ["layers", part]
    return names


def _conversion(plan: Plan) -> tuple[str, str]:
    """Return the part that lowers a layer's precision, and the code of the function for that."""
    if plan.precision != Precision.INT8:
        return "half", f"lambda layer: _in_16_bits(layer, torch.{plan.precision})"
    if plan.regions == Regions.NONE:
        return "eager_int8", "_in_int8"
    return "torchao_int8", "_in_torchao_int8"


def _optimizer_function(plan: Plan) -> str:
    if Option.OPTIMIZER in plan.options:
        arguments = ", ".join(["optimizer.step", *_backend(plan)])
        return plan_wrappers.OPTIMIZER.format(arguments=arguments)
    if not plan.options & {Option.FUSED, Option.FOREACH}:
        return ""
    fused = Option.FUSED in plan.options
    return plan_wrappers.IMPLEMENTATION.format(fused=fused, foreach=not fused)


def _preamble(plan: Plan, outline: Outline) -> list[str]:
    remarks = [f"Condition: {condition}" for condition in plan.conditions]
    if plan.left_eager:
        names = [repr(path or outline.kinds[path]) for path in plan.left_eager]
        listed = ", ".join(names[:MOST_NAMED])
        if len(names) > MOST_NAMED:
            listed += f" and {len(names) - MOST_NAMED} more"
        remarks.append(f"Left eager, for being wrong or failing when compiled: {listed}.")
    lines = []
    for remark in remarks:
        lines += [f"# {line}" for line in textwrap.wrap(remark, WIDTH - 2)]
    return lines


def _imports(settings: Sequence[tuple[str, str]], parts: Sequence[plan_assembly.Part]) -> list[str]:
    lines = {"import torch"}
    for name, _ in settings:
        module, _, _ = name.rpartition(".")
        if module.startswith("torch._"):
            lines.add(f"import {module}")
    for part in parts:
        lines.update(part.imports)
    return sorted(lines, key=lambda line: ("torch" in line, line.startswith("from"), line))


def _model_lines(plan: Plan, outline: Outline, paths: Sequence[str]) -> list[str]:
    if plan.is_exported:
        return plan_serving.exporting_lines(plan, outline)
    lines = []
    if plan.is_lossy:
        layers = [path for path in plan.lowerable_layers(outline) if path not in plan.kept_exact]
        _, convert = _conversion(plan)
        lines += listed("layers = [", map(repr, layers), "]")
        lines.append(f"_replace(model, layers, {convert})")
    if Option.STATIC_CACHE in plan.options:
        lines.append('model.generation_config.cache_implementation = "static"')
        lines.append("model.generation_config.disable_compile = True  # Or it compiles by itself.")
    if Option.CHANNELS_LAST in plan.options:
        lines.append("model.to(memory_format=torch.channels_last)")
    if _nests(plan, paths):
        nesting = "module.__class__ = _nested(type(module), made)"
        lines.append("made = {}")
        lines += _for_each(outline.blocks, outline, nesting)
    if ROOT in paths:
        lines.append("model.forward = _Compiled(model)")
    parts = [path for path in paths if path != ROOT]
    lines += _for_each(parts, outline, "module.forward = _Compiled(module)")
    if _marks_steps(plan, paths):
        lines.append("model.forward = _Marked(model.forward)")
    return lines


def _marks_steps(plan: Plan, paths: Sequence[str]) -> bool:
    asks_for_graphs = Option.CUDA_GRAPHS in plan.options or plan.mode in MODES_WITH_CUDA_GRAPHS
    return asks_for_graphs and bool(paths)


def _nests(plan: Plan, paths: Sequence[str]) -> bool:
    return plan.regions == Regions.NESTED and ROOT in paths


def _for_each(paths: Sequence[str], outline: Outline, body: str) -> list[str]:
    """Write loops that run `body` on each module. One by class also fits a deeper model."""
    classes, others = outline.by_class(paths)
    lines = []
    if classes:
        lines += listed("classes = [", map(repr, classes), "]")
        lines.append("for module in model.modules():")
        lines.append(INDENT + "if type(module).__name__ in classes:")
        lines.append(INDENT + INDENT + body)
    if others:
        lines += listed("names = [", map(repr, others), "]")
        lines.append("for module in map(model.get_submodule, names):")
        lines.append(INDENT + body)
    return lines


def _settings(plan: Plan) -> list[tuple[str, str]]:
    settings = [setting for option, setting in SCOPED_SETTINGS.items() if option in plan.options]
    if plan.shapes == Shapes.VARYING:
        settings.append(("torch.compiler.config.dynamic_sources", '",".join(_VARYING)'))
    return settings


def _compiling_lines(plan: Plan) -> list[str]:
    lines = []
    arguments = ["forward", *_backend(plan)]
    if plan.shapes in (Shapes.STATIC, Shapes.DYNAMIC):
        arguments.append(f"dynamic={plan.shapes == Shapes.DYNAMIC}")
    if plan.fullgraph:
        arguments.append("fullgraph=True")
    if Option.ISOLATED in plan.options:
        arguments.append("isolate_recompiles=True")
    options = [entry for option, entry in COMPILER_OPTIONS.items() if option in plan.options]
    if options:
        if plan.mode != "default":  # torch.compile takes a mode or options, and not both.
            options.insert(0, f"**torch._inductor.list_mode_options({plan.mode!r})")
        lines += listed("options = {", options, "}")
        arguments.append("options=options")
    elif plan.mode != "default":
        arguments.append(f"mode={plan.mode!r}")
    return lines + listed("return torch.compile(", arguments, ")")


def _backend(plan: Plan) -> list[str]:
    if plan.backend == "inductor":
        return []
    return [f"backend={plan.backend!r}"]
