"""Says which part of a step an operator, or the time between two, belongs to."""

import functools
import linecache
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pt2bench.environment.torch_profiles import (
    BACKWARD_EVENT,
    FUSED_KERNEL_EVENT,
    GUARDS_EVENT,
    HANDLE_COMMENT,
    Event,
    Origin,
)
from pt2bench.parts import BACKWARD, BREAK, FUSED, GUARDS, OPTIMIZER, WRAPPERS, Part, Site
from pt2bench.worker.profiling.files import Kind, kind_of, name_and_code
from pt2bench.worker.profiling.module_names import ModuleNames, Named
from pt2bench.worker.profiling.tracer import Line, Place

FRAME = re.compile(r'File "(.+)", line (\d+)')
MOST_SHAPES = 3
DTYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "int": "int32",
    "long int": "int64",
}


class Forward(NamedTuple):
    """Where an autograd node was made."""

    place: Place
    shapes: str


class Labeller:
    def __init__(self, names: ModuleNames, kernels: Sequence[Sequence[Origin]]) -> None:
        self._names = names
        self._kernels = kernels

    def between_operators(self, place: Place, in_backward_of: Forward | None) -> Part:
        if place.in_wrappers or in_backward_of is not None:
            return _overhead(WRAPPERS, place)
        return Part(_phase(place), None, (_site(place.module, place.line),))

    def backward_node(self, event: Event, forward: Forward | None) -> Part:
        name = event.name.removeprefix(BACKWARD_EVENT).removeprefix("torch::autograd::")
        if forward is None:
            return Part(BACKWARD, name, ())
        return Part(BACKWARD, name, (_site(forward.place.module, forward.place.line),))

    def operator(self, name: str, place: Place, in_backward_of: Forward | None) -> Part:
        """`in_backward_of` is for what runs in the backward pass of a compiled graph."""
        if name == GUARDS_EVENT:
            return _overhead(GUARDS, place)
        phase = _phase(place) if in_backward_of is None else BACKWARD
        caller = place if in_backward_of is None else in_backward_of.place
        origins = self._origins_at(place.generated_line)
        sites = Counter(self._site_of(origin, caller) for origin in origins)
        if name == FUSED_KERNEL_EVENT:
            name = FUSED + ", ".join(sorted({origin.operator for origin in origins} - {""}))
        weighed = [site._replace(nodes=count) for site, count in sites.items()]
        weighed.sort(key=lambda site: (site.module or "", site.code or ""))
        return Part(phase, name, tuple(weighed) or (_site(caller.module, caller.line),))

    def allocation(self, place: Place, in_backward_of: Forward | None) -> Part:
        """Return the part for memory that no operator asked for, as generated code's buffers."""
        if place.generated_line is None:
            return self.between_operators(place, in_backward_of)
        return self.operator(FUSED_KERNEL_EVENT, place, in_backward_of)

    def _origins_at(self, generated_line: Line | None) -> Sequence[Origin]:
        handle = None if generated_line is None else _handle_for(*generated_line)
        return () if handle is None else self._kernels[handle]

    def _site_of(self, origin: Origin, caller: Place) -> Site:
        frames = [(file, int(number)) for file, number in FRAME.findall(origin.stack_trace)]
        measured = [frame for frame in frames if kind_of(frame[0]) is Kind.MEASURED]
        module = self._names.in_graph(origin.module, caller.module)
        # Many Linears share one graph, whose trace has the line that called the first of them.
        is_shared = module is not None and module.is_torchs and module == caller.module
        return _site(module, caller.line if is_shared or not measured else measured[-1])


def shapes_of(event: Event) -> str:
    """Describe an operator's first tensors, as `[64, 512] × [512, 10] in bfloat16`."""
    tensors = event.first_tensors[:MOST_SHAPES]
    shapes = " × ".join(str(shape) for _, shape in tensors)
    if not tensors:
        return shapes
    dtype, _ = tensors[0]
    return f"{shapes} in {DTYPES.get(dtype, dtype)}"


def _phase(place: Place) -> str | None:
    return OPTIMIZER if place.in_optimizer else None


def _overhead(name: str, place: Place) -> Part:
    """Each compiled call has little, so those of a whole step are one part."""
    if place.after is not None and place.after.line is not None:
        return Part(None, BREAK, (_site(place.after.module, place.after.line),))
    return Part(None, name, ())


@functools.cache
def _site(module: Named | None, line: Line | None) -> Site:
    name, code = (None, None) if line is None else name_and_code(*line)
    if module is None:
        return Site(None, None, name, code)
    return Site(module.folded, module.class_name, name, code)


@functools.cache
def _handle_for(file: str, number: int) -> int | None:
    """Return the handle of the kernel that a generated line calls, or prepares for."""
    for text in linecache.getlines(file)[max(number - 2, 0) :]:
        if text.lstrip().startswith(HANDLE_COMMENT):
            return int(text.rpartition(":")[2])
        if text.lstrip().startswith("return "):
            return None
    return None
