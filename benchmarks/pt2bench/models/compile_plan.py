"""One way to run a model: its runtime, precision, compiled modules, shapes and options."""

import enum
from dataclasses import dataclass, replace

from pt2bench.errors import Unsupported, unknown
from pt2bench.models.outline import ROOT, Outline, is_within

NO_BLOCKS = "the model has no repeated blocks; name their class with --block"


class Regions(enum.StrEnum):
    NONE = "eager"
    LINEARS = "per-linear"
    BLOCKS = "per-block"
    BLOCKS_AND_REST = "blocks-and-rest"
    UNBROKEN = "unbroken"
    """The largest modules without a graph break."""
    NESTED = "nested"
    """The whole model, in which one block is traced and stands for the others."""
    WHOLE = "whole"


class Runtime(enum.StrEnum):
    """What runs the model. All but torch take a program that was exported from it."""

    TORCH = "torch"
    ONNX_RUNTIME = "onnxruntime"
    OPENVINO = "openvino"
    AOT_INDUCTOR = "aot-inductor"


class Precision(enum.StrEnum):
    EXACT = "exact"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    INT8 = "int8"


class Shapes(enum.StrEnum):
    AUTO = "auto"
    STATIC = "static"
    DYNAMIC = "dynamic"
    VARYING = "varying"
    """Dynamic from the first call, in only the dims that were seen to change."""


class Option(enum.StrEnum):
    ISOLATED = "isolated"
    FREEZING = "freezing"
    CPP_WRAPPER = "cpp"
    AUTOTUNE = "autotune"
    CUDA_GRAPHS = "cuda-graphs"
    CHANNELS_LAST = "channels-last"
    HALF_THE_ACTIVATIONS = "recompute-half"
    NO_ACTIVATIONS = "recompute-all"
    OPTIMIZER = "optimizer"
    FUSED = "fused"
    FOREACH = "foreach"
    STATIC_CACHE = "static-cache"


EXPORTED_CONDITION = (
    "Call the model in eval mode, under torch.no_grad() or torch.inference_mode(). A call with "
    "other arguments, or with sizes outside the plan's ranges, runs eagerly. So do all calls after "
    "the model has been changed, or called with gradients on."
)
REPLACING_CONDITION = (
    "Load the weights before compile_model, which replaces layers for good. Do not train it or "
    "save it as your checkpoint."
)
LOSSY_CONDITION = "Its quality was measured for these weights, on this kind of processor."
IMPLEMENTATION_CONDITION = "Pass the optimizer to compile_optimizer before its first step."

CONDITIONS: dict[Option | Shapes, str] = {
    Option.FREEZING: (
        "Load the weights before the first call, and call the model under torch.no_grad(). If it "
        "is then trained or its weights change, it compiles again without freezing, and is slower. "
        "Do not write to them through numpy, or through a `.data` taken before compile_model."
    ),
    Option.CUDA_GRAPHS: "Each call overwrites the outputs of the last; clone those that you keep.",
    Option.CHANNELS_LAST: "Images come out channels-last, so use reshape() on them, not view().",
    Option.OPTIMIZER: (
        "Pass the optimizer to compile_optimizer. A learning rate that changes must be a tensor, "
        "or each change compiles again."
    ),
    Option.FUSED: IMPLEMENTATION_CONDITION,
    Option.FOREACH: IMPLEMENTATION_CONDITION,
    Shapes.STATIC: "Each new shape of input compiles again, and after eight the rest run eagerly.",
}


PRECISIONS_OF = {
    Runtime.ONNX_RUNTIME: [Precision.INT8],
    Runtime.OPENVINO: [Precision.BFLOAT16, Precision.INT8],
    Runtime.AOT_INDUCTOR: [],
}


@dataclass(frozen=True)
class Plan:
    regions: Regions
    shapes: Shapes = Shapes.AUTO
    options: frozenset[Option] = frozenset()
    varying: tuple[str, ...] = ()
    """The sizes that `Shapes.VARYING` makes dynamic, in the syntax of torch's `dynamic_sources`."""
    left_eager: tuple[str, ...] = ()
    """Modules that fail or are wrong when compiled."""
    broken: tuple[str, ...] = ()
    """The modules in which the graph breaks, which `Regions.UNBROKEN` leaves eager."""
    backend: str = "inductor"
    mode: str = "default"
    fullgraph: bool = False
    runtime: Runtime = Runtime.TORCH
    precision: Precision = Precision.EXACT
    kept_exact: tuple[str, ...] = ()
    """The layers that a lower precision spares, because they lose the most."""
    seven_bits: bool = False
    """Whether int8 weights leave a bit unused, as a CPU without VNNI needs."""

    @classmethod
    def named(cls, name: str, plain: "Plan") -> "Plan":
        """Return the plan that a user names, as in `per-block` or `openvino+int8`."""
        first, *additions = name.split("+")
        regions = set(Regions) - {Regions.UNBROKEN}
        runtimes = set(Runtime) - {Runtime.TORCH}
        precisions = set(Precision) - {Precision.EXACT}
        shapes = {Shapes.STATIC, Shapes.DYNAMIC}
        if first in regions:
            plan = replace(plain, regions=Regions(first))
            known = {*precisions, *shapes, *Option}
        elif first in runtimes:
            plan = Plan(Regions.NONE, runtime=Runtime(first))
            known = {*PRECISIONS_OF[plan.runtime]}
        else:
            raise unknown("named plan", first, {*regions, *runtimes})
        for word in additions:
            if word not in known:
                raise unknown(f"addition to {first}", word, known)
            if word in precisions:
                plan = replace(plan, precision=Precision(word))
            elif word in shapes:
                plan = replace(plan, shapes=Shapes(word))
            else:
                plan = plan.adding(Option(word))
        return plan

    def adding(self, *options: Option) -> "Plan":
        return replace(self, options=self.options | set(options))

    def without(self, *options: Option) -> "Plan":
        return replace(self, options=self.options - set(options))

    @property
    def compiles(self) -> bool:
        return self.regions != Regions.NONE or Option.OPTIMIZER in self.options

    @property
    def is_exported(self) -> bool:
        return self.runtime != Runtime.TORCH

    @property
    def is_lossy(self) -> bool:
        return self.precision != Precision.EXACT

    def is_calibrated(self, outline: Outline) -> bool:
        """Return whether its scales come from sample inputs, and not from each call's own."""
        if self.precision != Precision.INT8 or not self.is_exported:
            return False
        return self.runtime == Runtime.OPENVINO or outline.has_convolutions

    def lowerable_layers(self, outline: Outline) -> list[str]:
        """Return the layers that its precision applies to, with those that are kept exact."""
        layers = list(outline.linears)
        if self.is_exported or self.precision != Precision.INT8:
            layers += outline.convolutions
        left_out = {ROOT, *outline.uncalled}
        if not self.is_exported:
            left_out.update(outline.custom_layers)
        return [path for path in layers if path not in left_out]

    @property
    def conditions(self) -> list[str]:
        """What must hold in the user's job for the plan to stay right and fast."""
        choices = {*self.options, self.shapes}
        found = [text for choice, text in CONDITIONS.items() if choice in choices]
        if self.is_exported:
            found.append(EXPORTED_CONDITION)
        elif self.is_lossy:
            found.append(REPLACING_CONDITION)
        if self.is_lossy:
            found.append(LOSSY_CONDITION)
        return found

    def is_basic(self, plain: "Plan") -> bool:
        """Return whether a fault would be the model's own, and not that of an optional choice."""
        if self.shapes != plain.shapes or self.regions == Regions.NESTED:
            return False
        if self.is_exported or self.is_lossy:
            return False
        return self.options <= {Option.ISOLATED}

    def name(self, plain: "Plan") -> str:
        """Name the plan by its regions, and by what it adds to `plain`, the user's own flags."""
        words: list[str] = [self.runtime if self.is_exported else self.regions]
        if self.shapes != plain.shapes and self.regions != Regions.NONE:
            words.append(self.shapes)
        added = self.options - plain.options
        words += [option for option in Option if option in added]
        if self.left_eager:
            words.append(f"skip-{len(self.left_eager)}")
        if self.is_lossy:
            words.append(self.precision)
        if self.kept_exact:
            words.append(f"exact-{len(self.kept_exact)}")
        return "+".join(words)

    def modules(self, outline: Outline) -> list[str]:
        """Return the paths of the modules that `torch.compile` is put on."""
        left_out = self.left_eager + self.broken
        paths = list(dict.fromkeys(outline.around(self._region_paths(outline), left_out)))
        if left_out and self.regions != Regions.LINEARS:
            # A stock layer has nothing to fuse, so it is compiled only if nothing else would be.
            worth_compiling = [path for path in paths if path not in outline.stock_layers]
            if worth_compiling:
                return worth_compiling
        return paths

    def _region_paths(self, outline: Outline) -> list[str]:
        """Return the paths that the regions stand for, before any module is left out."""
        if self.regions == Regions.NONE:
            return []
        if self.regions == Regions.LINEARS:
            if not outline.linears:
                raise Unsupported("the model has no Linear")
            return outline.linears

        needs_blocks = self.regions in (Regions.BLOCKS, Regions.BLOCKS_AND_REST, Regions.NESTED)
        if needs_blocks and not outline.blocks:
            raise Unsupported(NO_BLOCKS)
        if self.regions == Regions.BLOCKS:
            return outline.blocks
        if self.regions == Regions.BLOCKS_AND_REST:
            paths = list(outline.blocks)
            for path in outline.around([ROOT], outline.blocks):
                if not any(is_within(path, block) for block in outline.blocks):
                    paths.append(path)
            return paths
        return [ROOT, *outline.called_directly]
