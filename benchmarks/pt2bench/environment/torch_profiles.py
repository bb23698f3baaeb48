"""The private torch APIs that explaining needs: the profiler's raw events, and inductor's notes."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch._functorch.config
import torch._inductor.config
import torch._inductor.debug
from torch._C._dynamo.eval_frame import set_eval_frame
from torch._inductor.codecache import PyCodeCache
from torch._inductor.codegen import cpp

from pt2bench.environment.torch_private import profiler_events

__all__ = ["set_eval_frame"]

Span = torch._C._profiler._RecordFunctionFast
"""A context manager that puts a named event in the profile, at little cost."""

GUARDS_EVENT = "TorchDynamo Cache Lookup"
BACKWARD_EVENT = "autograd::engine::evaluate_function: "
COMPILED_BACKWARD_EVENT = BACKWARD_EVENT + "CompiledFunctionBackward"
FUSED_KERNEL_EVENT = "inductor::fused_kernel"
MEMORY_EVENT = "[memory]"
HANDLE_COMMENT = "# [Provenance debug handles] "
"""Generated code has this above each call of a kernel, and then `NAME:HANDLE`."""


class Event(NamedTuple):
    name: str
    start: int
    """In nanoseconds, as `end` is."""
    end: int
    raw: Any

    @property
    def node(self) -> int:
        """The number of the autograd node that it makes or runs, or -1."""
        return self.raw.sequence_nr()

    @property
    def first_tensors(self) -> list[tuple[str, list[int]]]:
        """The dtype and shape of each argument that is a tensor with a dim."""
        arguments = zip(self.raw.dtypes(), self.raw.shapes(), strict=False)
        return [(dtype, shape) for dtype, shape in arguments if shape]

    @property
    def allocation(self) -> tuple[int, int]:
        """The address and the bytes of a memory event. They are negative where memory is freed."""
        return self.raw.ptr, self.raw.alloc_size


@contextlib.contextmanager
def recording(in_detail: bool) -> Iterator[list[Event]]:
    """Yield a list that holds the events afterwards, by their starts. Details cost time."""
    events: list[Event] = []
    profile = torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU],
        record_shapes=in_detail,
        profile_memory=in_detail,
    )
    with profile:
        # Python code that sees a profiler takes slower paths than the ones that were timed.
        torch.autograd.profiler._set_is_profiler_enabled(False)
        yield events
    for raw in profiler_events(profile):
        if raw.name() != MEMORY_EVENT:
            events.append(Event(raw.name(), raw.start_ns(), raw.end_ns(), raw))
    if in_detail:
        events += _memory_events(profile)
        events.sort(key=lambda event: event.start)


def _memory_events(profile: Any) -> Iterator[Event]:
    """Only the tree of events has their addresses."""
    waiting = profile.profiler.kineto_results.experimental_event_tree()
    while waiting:
        node = waiting.pop()
        waiting += node.children
        if node.name == MEMORY_EVENT:
            yield Event(MEMORY_EVENT, node.start_time_ns, node.start_time_ns, node.extra_fields)


class Origin(NamedTuple):
    """A node of the graph that went into a kernel."""

    operator: str
    module: str
    """As Dynamo writes it, such as `L['self'].blocks.0.norm`; or empty."""
    stack_trace: str


def note_kernel_origins() -> list[list[Origin]]:
    """Return a list, by handle, to which inductor adds the origins of each kernel from now on."""
    kernels: list[list[Origin]] = []

    def note(nodes: Any, kernel_name: str, is_extern: bool = False) -> int:
        kernels.append([_origin(node) for node in _graph_nodes(nodes, is_extern)])
        return len(kernels) - 1

    # A cached graph has lost its nodes. The C++ that it compiles to is still taken from the cache.
    torch._inductor.config.fx_graph_cache = False
    torch._functorch.config.enable_autograd_cache = False
    torch._inductor.config.trace.provenance_tracking_level = 1
    for module in (torch._inductor.debug, cpp):
        module.set_kernel_post_grad_provenance_tracing = note  # type: ignore[attr-defined]
    return kernels


def _graph_nodes(scheduled: Any, is_extern: bool) -> Sequence[Any]:
    if is_extern and scheduled.origin_node:
        return [scheduled.origin_node]
    found = []
    if is_extern:
        found += scheduled.origins
    else:
        for one in scheduled:
            for part in one.get_nodes():
                found += part.node.origins
    # A view costs nothing, and would tie the kernel to the line of the operator before it.
    working = [node for node in found if not _is_a_view(node.target)]
    return list(dict.fromkeys(working or found))


def _is_a_view(target: Any) -> bool:
    return target is operator.getitem or getattr(target, "is_view", False)


def _origin(node: Any) -> Origin:
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    paths = [path for path, _ in modules.values()]
    target = node.meta.get("original_aten") or node.target
    name = getattr(getattr(target, "overloadpacket", target), "__name__", "")
    return Origin(name, paths[-1] if paths else "", node.stack_trace or "")


def mark_fused_kernels() -> set[str]:
    """Give each C++ kernel that inductor has built an event. Return the files that call them."""
    for module in PyCodeCache.modules:
        for name, kernel in list(vars(module).items()):
            if name.startswith("cpp_") and callable(kernel):
                setattr(module, name, _marked(kernel))
    return {str(module.__file__) for module in PyCodeCache.modules}


def _marked(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def marked(*arguments: Any) -> Any:
        with Span(FUSED_KERNEL_EVENT):
            return kernel(*arguments)

    return marked
