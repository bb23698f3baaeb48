"""One way to compile a model: which modules, which shapes and which options."""

import enum
from dataclasses import dataclass, replace

from pt2bench.errors import Unsupported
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
    Shapes.STATIC: "Each new shape of input compiles again, and after eight the rest run eagerly.",
}


@dataclass(frozen=True)
class Plan:
    regions: Regions
    shapes: Shapes = Shapes.AUTO
    options: frozenset[Option] = frozenset()
    varying: tuple[str, ...] = ()
    """For `Shapes.VARYING`, in the syntax of torch's `dynamic_sources`."""
    left_eager: tuple[str, ...] = ()
    """Modules that fail or are wrong when compiled."""
    broken: tuple[str, ...] = ()
    """For `Regions.UNBROKEN`, the modules in which the graph breaks."""
    backend: str = "inductor"
    mode: str = "default"
    fullgraph: bool = False

    def adding(self, *options: Option) -> "Plan":
        return replace(self, options=self.options | set(options))

    def without(self, *options: Option) -> "Plan":
        return replace(self, options=self.options - set(options))

    @property
    def compiles(self) -> bool:
        return self.regions != Regions.NONE or Option.OPTIMIZER in self.options

    @property
    def conditions(self) -> list[str]:
        """What must hold in the user's job for its answer to stay right, and its speed."""
        return [text for key, text in CONDITIONS.items() if key in (*self.options, self.shapes)]

    def is_basic(self, plain: "Plan") -> bool:
        """Its faults are the model's own, and not those of a choice that can just be dropped."""
        usual = self.shapes == plain.shapes and self.regions != Regions.NESTED
        return usual and self.options <= {Option.ISOLATED}

    def name(self, plain: "Plan") -> str:
        """Its regions, and what it adds to the flags that the user gave."""
        words: list[str] = [self.regions]
        words += [self.shapes] * (self.shapes != plain.shapes and self.regions != Regions.NONE)
        words += [option for option in Option if option in self.options - plain.options]
        words += [f"skip-{len(self.left_eager)}"] * bool(self.left_eager)
        return "+".join(words)

    def modules(self, outline: Outline) -> list[str]:
        """The paths of those that `torch.compile` is put on."""
        if self.regions == Regions.LINEARS and not outline.linears:
            raise Unsupported("the model has no Linear")
        by_blocks = self.regions in (Regions.BLOCKS, Regions.BLOCKS_AND_REST, Regions.NESTED)
        if by_blocks and not outline.blocks:
            raise Unsupported(NO_BLOCKS)
        regions = {
            Regions.NONE: [],
            Regions.LINEARS: outline.linears,
            Regions.BLOCKS: outline.blocks,
        }.get(self.regions, [ROOT])
        if self.regions == Regions.BLOCKS_AND_REST:
            rest = outline.around(regions, outline.blocks)
            regions = outline.blocks + [
                path for path in rest if not any(is_within(path, b) for b in outline.blocks)
            ]
        paths = outline.around(regions, left_out := self.left_eager + self.broken)
        if left_out and self.regions != Regions.LINEARS:
            return [path for path in paths if path not in outline.stock_layers] or paths
        return paths
