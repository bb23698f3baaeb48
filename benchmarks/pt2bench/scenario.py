"""The public API for writing a scenario: cases, a stream of batches, and variants."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pt2bench.metrics import BUILT_IN, Metric

CaseT = TypeVar("CaseT")
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

Step = Callable[[Any], Any]
"""Takes one batch and returns the answer: tensors and numbers, nested in any way."""

Cases = Sequence[CaseT] | Mapping[str, CaseT]
SCRATCH_VARIABLE = "PT2BENCH_SCRATCH"
DEVICE_VARIABLE = "PT2BENCH_DEVICE"
OTHER_TREE_VARIABLE = "PT2BENCH_OTHER_TREE"


def current_device() -> str:
    """Return the run's `--device`. The harness moves batches there, but not a variant's state."""
    return os.environ.get(DEVICE_VARIABLE, "cpu")


def torchrun_world_size() -> int | None:
    """Return the number of ranks under torchrun, or None outside it."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    return int(os.environ["WORLD_SIZE"])


def default_world_size() -> int:
    """Return a default for a case's `world_size` field, which sets its number of ranks."""
    return torchrun_world_size() or 2


def param(
    default: Any,
    help: str = "",  # noqa: A002 - argparse's name for it, which users pass by keyword
    *,
    choices: Sequence[str] = (),
    minimum: float | None = None,
    file: bool = False,
    replaced_by: str | None = None,
    derived: bool = False,
    only_with: str | None = None,
) -> Any:
    """Declare a field of a case, with help and bounds for its flag.

    `file` marks a user's file, which is stored as its name and digest.
    `replaced_by` names a file field. When that is given, this field has no meaning.
    `only_with` names a file field. Unless that is given, this field has no meaning.
    A `derived` field has no flag, and is filled by `Scenario.prepare`.
    """
    metadata = {
        "help": help,
        "choices": choices,
        "minimum": minimum,
        "file": file,
        "replaced_by": replaced_by,
        "derived": derived,
        "only_with": only_with,
    }
    return dataclasses.field(default=default, metadata=metadata)


class Normwise(float):
    """A tolerance on a tensor as a whole, for answers whose error does not follow each element."""


class Rounding(float):
    """A tolerance to which is added whatever the rounding in the reference can explain.

    With it, the answer must also have the reference's dtypes.
    """


@dataclass(frozen=True)
class Exported:
    """What a step knows of a program that it runs outside torch, where the harness cannot look."""

    build_seconds: float | None
    """None if the program was already on disk."""
    eager_calls: int


@dataclass(frozen=True)
class Observed:
    """A step with an untimed second half, such as reading the weights that it updated."""

    run: Step
    answer: Callable[[Any], Any] = lambda output: output
    """Turns the step's output into what is checked."""
    figures: Callable[[Any], dict[str, Any]] = lambda answer: {}
    """Turns the first batch's answer into entries of the row's `extra`."""
    before: Callable[[], object] = lambda: None
    """Runs before each checked step, to reset what the step accumulates."""
    totals: Callable[[Sequence[Any], Sequence[Any]], dict[str, Any]] | None = None
    """Turns all the stream's batches and their answers into entries of the row's `extra`."""
    splits: Callable[[int], dict[str, float]] = lambda steps: {}
    """Gives the mean seconds to named points inside the latest `steps` steps, which were timed."""
    exported: Callable[[], Exported | None] = lambda: None
    """For a plan of `bench tune` that runs an exported program."""

    @classmethod
    def of(cls, step: Step) -> Observed:
        return step if isinstance(step, Observed) else cls(step)

    def __call__(self, batch: Any) -> Any:
        return self.run(batch)


@dataclass(frozen=True)
class Variant:
    """One way to do a scenario's work. The fields are the options of `Scenario.variant`."""

    name: str
    build: Callable[[Any], Step]
    needs: tuple[str, ...] = ()
    """What it is `unsupported` without: `fbgemm`, `torchrec`, `triton`, `native` or `cuda`."""
    compiled: bool = False
    """Whether the label promises compiled code, so that eager execution is a `fallback`."""
    max_recompiles: int | None = None
    expect: str | Callable[[Any], str | None] | None = None
    """The status of a known failure, or a function from the case to it."""
    reference: Callable[[Any], Step] | None = None
    """Replaces the scenario's reference, for a peer that defines the answer differently."""
    eager_twin: str | None = None
    """The variant that compiling must beat to pay for itself; the baseline by default."""
    interpreted: Callable[[Any], Any] | None = None
    """A function that shrinks a case. Without a GPU, Triton's interpreter runs that, untimed."""
    timed: bool = True
    only_if: Callable[[Any], bool] = lambda case: True
    """Whether the variant has a row for a case."""
    compiled_if: Callable[[Any], bool] = lambda case: True
    """Whether `compiled` holds for a case."""
    lossy_if: Callable[[Any], bool] = lambda case: False
    """Whether it is judged by its quality on a case. That needs the scenario's `ModelTools`."""


@dataclass(frozen=True)
class ModelTools:
    """What `bench tune` and `--quality` need from the scenario of a user's model.

    They carry out the requests of the same names in `protocol.py`.
    """

    survey: Callable[..., Any]
    record_examples: Callable[..., Any]
    measure_losses: Callable[..., Any]
    blame_layers: Callable[..., Any]


class Scenario(Generic[CaseT]):
    """Work to measure. Its methods are decorators that register the parts."""

    def __init__(
        self,
        name: str,
        case_type: type[CaseT],
        *,
        version: int = 1,
        presets: Mapping[str, Cases[CaseT]] | None = None,
        summary: str = "",
        processes: Mapping[str, int] | None = None,
        metrics: Sequence[Metric] = (),
        takes_any_input: bool = False,
    ) -> None:
        """Declare a scenario whose cases are instances of the dataclass `case_type`.

        `processes` overrides, by preset, the least number of processes for each variant.
        `metrics` declares entries of the rows' `extra`, to be shown, compared and alerted on.
        With `takes_any_input`, the variants must agree on whatever the reference accepts.
        """
        keys = [metric.key for metric in (*BUILT_IN, *metrics)]
        for key in keys:
            if keys.count(key) > 1:
                raise ValueError(f"there is already a metric '{key}'")
        if not dataclasses.is_dataclass(case_type):
            raise TypeError(f"the case type of scenario '{name}' must be a dataclass")
        self.name = name
        self.case_type: type[CaseT] = case_type
        self.version = version
        self.presets = presets or {}
        self.summary = summary
        self.processes = processes or {}
        self.metrics = list(metrics)
        self.takes_any_input = takes_any_input
        self.variants: dict[str, Variant] = {}
        self.baseline_name: str | None = None
        self.make_batches: Callable[[CaseT], Iterable[Any]] | None = None
        self.make_reference: Callable[[CaseT], Step] | None = None
        self.tolerance_of: Callable[[CaseT], float | Mapping[str, float] | None] = lambda case: None
        self.bytes_of: Callable[[CaseT, Any], int] | None = None
        self.flops_of: Callable[[CaseT, Any], int] | None = None
        self.footprint_of: Callable[[CaseT], int] = lambda case: 0
        self.shared_of: Callable[[CaseT], int] = lambda case: 0
        self.reference_footprint_of: Callable[[CaseT, str], int] = lambda case, device: 0
        self.is_built_once: Callable[[CaseT], bool] = lambda case: False
        self.model_tools: ModelTools | None = None
        self.prepared: Callable[[CaseT], CaseT] = lambda case: case
        self.note_stream: Callable[[Sequence[Any]], None] = lambda batches: None
        """Is shown a worker's batches before a step is built, for a step that shares a tensor."""

    def batches(self, function: FunctionT) -> FunctionT:
        """Register `function(case)`, which yields the stream.

        torch, numpy and random are seeded before it runs.
        """
        self.make_batches = function
        return function

    def reference(self, function: FunctionT) -> FunctionT:
        """Register `function(case)`, which builds the step that gives the right answer.

        Without one, the baseline gives it.
        """
        self.make_reference = function
        return function

    def tolerance(self, function: FunctionT) -> FunctionT:
        """Register `function(case)`, which gives the relative tolerance.

        For an answer that is a dict, it may give one for each key.
        """
        self.tolerance_of = function
        return function

    def bytes_moved(self, function: FunctionT) -> FunctionT:
        """Register `function(case, batch)`, which gives the bytes that a step reads and writes."""
        self.bytes_of = function
        return function

    def flops(self, function: FunctionT) -> FunctionT:
        """Register `function(case, batch)`, which gives a step's multiplications and additions."""
        self.flops_of = function
        return function

    def footprint(self, function: FunctionT) -> FunctionT:
        """Register `function(case)`, which estimates one worker's bytes.

        A case that would not fit in memory is then refused.
        """
        self.footprint_of = function
        return function

    def shared_footprint(self, function: FunctionT) -> FunctionT:
        """Register `function(case)`, which gives the bytes of the footprint that workers share."""
        self.shared_of = function
        return function

    def reference_footprint(self, function: FunctionT) -> FunctionT:
        """Register `function(case, device)`, which estimates the reference's bytes.

        It is needed only if they exceed a step's.
        """
        self.reference_footprint_of = function
        return function

    def built_once(self, function: FunctionT) -> FunctionT:
        """Register `function(case)`, which is true if workers should share one build.

        That saves time where each build compiles anew.
        """
        self.is_built_once = function
        return function

    def prepare(self, function: FunctionT) -> FunctionT:
        """Register `function(case)`, which returns the case to run, or raises `InputError`.

        It runs before any worker starts.
        """
        self.prepared = function
        return function

    def variant(self, build: Callable[[CaseT], Step] | None = None, **options: Any) -> Any:
        """Register `build(case) -> Step` as a variant, bare or with the options of `Variant`."""
        if build is None:
            return lambda function: self.variant(function, **options)
        name = _variant_name(build, options)
        if name in self.variants:
            raise ValueError(f"scenario '{self.name}' already has a variant '{name}'")
        promises_compile = _says_compiled(name) or options.get("max_recompiles") is not None
        options.setdefault("compiled", promises_compile)
        options["name"] = name
        self.variants[name] = Variant(build=build, **options)
        return build

    def baseline(self, build: Callable[[CaseT], Step] | None = None, **options: Any) -> Any:
        """Register the variant that speed-ups are taken against."""
        if build is None:
            return lambda function: self.baseline(function, **options)
        self.baseline_name = _variant_name(build, options)
        return self.variant(build, **options)

    def baseline_and_peers(self) -> list[Variant]:
        """Return the baseline, and then the variants that would stand in for it, in order."""
        variants = list(self.variants.values())
        start = list(self.variants).index(self.baseline_name or variants[0].name)
        return variants[start:] + variants[:start]

    def reference_for(self, variant: Variant) -> Callable[[CaseT], Step]:
        """Return the function that builds the step against which a variant is checked."""
        if variant.reference is not None:
            return variant.reference
        if self.make_reference is not None:
            return self.make_reference
        return self.variants[self.baseline_name or ""].build


def _says_compiled(name: str) -> bool:
    """Return whether a variant's name says "compiled", other than as in "uncompiled"."""
    without_denials = re.sub(r"(?<![a-z])(un|non|not|no|never)[-_ ]?compiled", "", name)
    return "compiled" in without_denials


def _variant_name(build: Callable[..., Any], options: Mapping[str, Any]) -> str:
    return options.get("name") or build.__name__.replace("_", "-")
