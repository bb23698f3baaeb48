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
    """Return the text of a plan's file. `paths` names modules to compile instead of its own."""
    paths = plan.modules(outline) if paths is None else paths
    settings = _settings(plan) if paths else []
    sections = [
        "\n".join([*_preamble(plan, outline), *_imports(settings)]),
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


def _imports(settings: Sequence[tuple[str, str]]) -> list[str]:
    private_modules = set()
    for name, _ in settings:
        module, _, _ = name.rpartition(".")
        if module.startswith("torch._"):
            private_modules.add(module)
    return [f"import {module}" for module in ["torch", *sorted(private_modules)]]


def _model_lines(plan: Plan, outline: Outline, paths: Sequence[str]) -> list[str]:
    lines = []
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
        lines += _listed("classes = [", map(repr, classes), "]")
        lines.append("for module in model.modules():")
        lines.append(INDENT + "if type(module).__name__ in classes:")
        lines.append(INDENT + INDENT + body)
    if others:
        lines += _listed("names = [", map(repr, others), "]")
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
        lines += _listed("options = {", options, "}")
        arguments.append("options=options")
    elif plan.mode != "default":
        arguments.append(f"mode={plan.mode!r}")
    return lines + _listed("return torch.compile(", arguments, ")")


def _backend(plan: Plan) -> list[str]:
    if plan.backend == "inductor":
        return []
    return [f"backend={plan.backend!r}"]


def _function(signature: str, body: Iterable[str]) -> str:
    return "\n".join([f"def {signature}:", *_indented(body)])


def _listed(start: str, items: Iterable[str], end: str) -> list[str]:
    """Write the items on one line if they fit, or else on a line each."""
    items = list(items)
    line = start + ", ".join(items) + end
    if len(INDENT + line) <= WIDTH:
        return [line]
    return [start, *_indented(f"{item}," for item in items), end]


def _indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines]
