"""Writes a plan as a Python file. That file is what is measured, and what the user takes away."""

import textwrap
from collections.abc import Iterable, Sequence

from pt2bench.models import plan_file, plan_wrappers
from pt2bench.models.compile_plan import Option, Plan, Regions, Shapes
from pt2bench.models.outline import ROOT, Outline

WIDTH = 88
INDENT = "    "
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


def source_of(plan: Plan, outline: Outline, paths: Sequence[str] | None = None) -> str:
    """With `paths`, those modules are compiled in place of the plan's own."""
    paths = plan.modules(outline) if paths is None else paths
    settings = _settings(plan) if paths else []
    private = sorted(
        {name.rpartition(".")[0] for name, _ in settings if name.startswith("torch._")}
    )
    imports = ["import torch", *(f"import {module}" for module in private)]
    sections = [
        "\n".join([*_preamble(plan, outline), *imports]),
        _function("compile_model(model)", [*_model_lines(plan, outline, paths), "return model"]),
    ]
    if Option.OPTIMIZER in plan.options:
        arguments = ", ".join(["optimizer.step", *_backend(plan)])
        sections.append(plan_wrappers.OPTIMIZER.format(arguments=arguments))
    if paths:
        sections.append(_function("_compile(forward)", _compiling_lines(plan)))
        if plan.shapes == Shapes.VARYING:
            sections.append("\n".join(_listed("_VARYING = [", map(repr, plan.varying), "]")))
        sections.append(plan_wrappers.compiled_class(settings))
        if Option.FREEZING in plan.options:
            sections.append(plan_wrappers.WEIGHTS)
    if _marks_steps(plan, paths):
        sections.append(plan_wrappers.STEP_MARK)
    if _nests(plan, paths):
        sections.append(plan_wrappers.NESTED)
    return plan_file.signed("\n\n\n".join(sections) + "\n")


def _preamble(plan: Plan, outline: Outline) -> list[str]:
    remarks = [f"Condition: {condition}" for condition in plan.conditions]
    if faulty := [repr(path or outline.kinds[path]) for path in plan.left_eager]:
        more = f" and {len(faulty) - MOST_NAMED} more" * (len(faulty) > MOST_NAMED)
        named = ", ".join(faulty[:MOST_NAMED]) + more
        remarks.append(f"Left eager, for being wrong or failing when compiled: {named}.")
    return [f"# {line}" for remark in remarks for line in textwrap.wrap(remark, WIDTH - 2)]


def _model_lines(plan: Plan, outline: Outline, paths: Sequence[str]) -> list[str]:
    lines = []
    if Option.CHANNELS_LAST in plan.options:
        lines.append("model.to(memory_format=torch.channels_last)")
    if _nests(plan, paths):
        nesting = "module.__class__ = _nested(type(module), made)"
        lines += ["made = {}", *_for_each(outline.blocks, outline, nesting)]
    if ROOT in paths:
        lines.append("model.forward = _Compiled(model)")
    else:
        lines += _for_each(paths, outline, "module.forward = _Compiled(module)")
    if _marks_steps(plan, paths):
        lines.append("model.forward = _Marked(model.forward)")
    return lines


def _marks_steps(plan: Plan, paths: Sequence[str]) -> bool:
    asks_for_graphs = Option.CUDA_GRAPHS in plan.options or plan.mode in MODES_WITH_CUDA_GRAPHS
    return asks_for_graphs and bool(paths)


def _nests(plan: Plan, paths: Sequence[str]) -> bool:
    return plan.regions == Regions.NESTED and ROOT in paths


def _for_each(paths: Sequence[str], outline: Outline, body: str) -> list[str]:
    """By class where that says the same, which also fits a deeper model of this kind."""
    classes, others = outline.by_class(paths)
    lines = []
    if classes:
        lines += _listed("classes = [", map(repr, classes), "]")
        lines += ["for module in model.modules():", f"{INDENT}if type(module).__name__ in classes:"]
        lines += [2 * INDENT + body]
    if others:
        lines += _listed("names = [", map(repr, others), "]")
        lines += ["for module in map(model.get_submodule, names):", INDENT + body]
    return lines


def _settings(plan: Plan) -> list[tuple[str, str]]:
    settings = [setting for option, setting in SCOPED_SETTINGS.items() if option in plan.options]
    if plan.shapes == Shapes.VARYING:
        settings.append(("torch.compiler.config.dynamic_sources", '",".join(_VARYING)'))
    return settings


def _compiling_lines(plan: Plan) -> list[str]:
    lines, arguments = [], ["forward", *_backend(plan)]
    if plan.shapes in (Shapes.STATIC, Shapes.DYNAMIC):
        arguments.append(f"dynamic={plan.shapes == Shapes.DYNAMIC}")
    arguments += ["fullgraph=True"] * plan.fullgraph
    arguments += ["isolate_recompiles=True"] * (Option.ISOLATED in plan.options)
    options = [entry for option, entry in COMPILER_OPTIONS.items() if option in plan.options]
    if options:
        if plan.mode != "default":  # torch.compile takes a mode or options, and not both.
            options.insert(0, f"**torch._inductor.list_mode_options({plan.mode!r})")
        lines += _listed("options = {", options, "}")
        arguments.append("options=options")
    elif plan.mode != "default":
        arguments.append(f"mode={plan.mode!r}")
    return lines + _call("return torch.compile", arguments)


def _backend(plan: Plan) -> list[str]:
    return [f"backend={plan.backend!r}"] * (plan.backend != "inductor")


def _function(signature: str, body: Iterable[str]) -> str:
    return "\n".join([f"def {signature}:", *_indented(body)])


def _call(start: str, arguments: Iterable[str]) -> list[str]:
    return _listed(start + "(", arguments, ")")


def _listed(start: str, items: Iterable[str], end: str) -> list[str]:
    items = list(items)
    if len(line := start + ", ".join(items) + end) <= WIDTH - len(INDENT):
        return [line]
    return [start, *_indented(f"{item}," for item in items), end]


def _indented(lines: Iterable[str]) -> list[str]:
    return [line and INDENT + line for line in lines]
