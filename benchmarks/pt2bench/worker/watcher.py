"""Notes what runs during some steps, to find code that is labelled compiled and is not.

Dynamo runs a rewritten copy of a function, so the original runs only on a fallback. A compiled
module can also be bypassed: eager code outside it calls its parts, or reads its weights.
"""

import dis
import functools
import inspect
import sys
from collections import Counter
from types import CodeType, FrameType
from typing import Any

from torch import Tensor, cuda, nn

from pt2bench.environment import torch_private
from pt2bench.scenario import Step

MODULE_GETATTR = nn.Module.__getattr__.__code__
CUDA_GRAPH_REPLAY = cuda.CUDAGraph.replay.__code__
# Code that reads one of these attributes of a weight does not use the weight's values.
HARMLESS_ATTRIBUTES = ("grad", "requires_grad", "dtype", "device", "shape", "size", "numel", "ndim")


class Watcher:
    """A profile function that sees each Python call in the watched steps."""

    def __init__(self, modules: dict[nn.Module, Any]) -> None:
        """Watch these compiled modules, each of which is given with its compiled call."""
        self.modules = modules
        self.replayed: list[bool] = []
        """For each step, whether it replayed a CUDA graph."""

        # These tables are all keyed by `id`, and do not change.
        self._owner_of_part: dict[int, nn.Module] = {}
        self._parts_without_weights: set[int] = set()
        self._forward_codes: set[int] = set()
        self._variable_of_wrapper: dict[int, str] = {}
        self._module_of_wrapped: dict[int, nn.Module] = {}
        self._rewritten_codes = torch_private.rewritten_code_ids()
        for module, call in modules.items():
            self._add_module(module, call)
        for module in modules:  # A compiled module inside another is its own owner.
            self._owner_of_part[id(module)] = module

        self._open_compiled_calls = 0
        self._called: set[nn.Module] = set()
        self._ran_eagerly: set[nn.Module] = set()
        self._weights_read: set[nn.Module] = set()
        self._ran_compiled: list[bool] = []
        for method in (self._on_event, self._on_wrapper, self._on_forward, self._on_attribute):
            torch_private.hide_from_dynamo(method.__code__)

    def _add_module(self, module: nn.Module, call: Any) -> None:
        for part in module.modules():
            self._owner_of_part[id(part)] = module
            if next(part.parameters(), None) is None:
                self._parts_without_weights.add(id(part))
            forward = _forward_of(part)
            if hasattr(forward, "__code__"):
                self._forward_codes.add(id(forward.__code__))
        wrapper_code, variable, wrapped = torch_private.what_is_compiled(call)
        self._variable_of_wrapper[id(wrapper_code)] = variable
        self._module_of_wrapped[id(wrapped)] = module

    def watching(self, step: Step) -> Step:
        """Return the step, wrapped so that its calls are watched."""

        def watched(batch: Any) -> Any:
            self._ran_compiled.append(False)
            self.replayed.append(False)
            sys.setprofile(self._on_event)
            try:
                return step(batch)
            finally:
                sys.setprofile(None)

        return watched

    def _on_event(self, frame: FrameType, event: str, value: Any) -> None:
        code = frame.f_code
        if event in ("call", "return") and id(code) in self._variable_of_wrapper:
            self._on_wrapper(frame, event)
        elif event == "call" and id(code) in self._rewritten_codes:
            self._ran_compiled[-1] = True
        elif code is CUDA_GRAPH_REPLAY:
            self.replayed[-1] = True
        elif event == "call" and id(code) in self._forward_codes:
            self._on_forward(frame)
        elif event == "return" and code is MODULE_GETATTR and self._open_compiled_calls == 0:
            self._on_attribute(frame, value)

    def _on_wrapper(self, frame: FrameType, event: str) -> None:
        """Note the start or the end of a function that `torch.compile` returned."""
        self._open_compiled_calls += 1 if event == "call" else -1
        wrapped = frame.f_locals.get(self._variable_of_wrapper[id(frame.f_code)])
        module = self._module_of_wrapped.get(id(wrapped))
        if module is not None:
            self._called.add(module)

    def _on_forward(self, frame: FrameType) -> None:
        """Note that the original code of a `forward` is running."""
        part = frame.f_locals.get(frame.f_code.co_varnames[0])
        if isinstance(part, tuple) and part:  # A decorator takes the module in `*args`.
            part = part[0]
        owner = self._owner_of_part.get(id(part))
        if owner is None or not _is_a_call_of(_forward_of(part), frame):
            return
        # A part without weights, such as one activation for all layers, may rightly run anywhere.
        has_weights = id(part) not in self._parts_without_weights
        if owner is part or (has_weights and self._open_compiled_calls == 0):
            self._ran_eagerly.add(owner)

    def _on_attribute(self, frame: FrameType, value: Any) -> None:
        """Note that code outside every compiled call has fetched an attribute of a module."""
        owner = self._owner_of_part.get(id(frame.f_locals["self"]))
        if owner is not None and isinstance(value, Tensor) and _uses_values(frame.f_back):
            self._weights_read.add(owner)

    @property
    def eager(self) -> set[nn.Module]:
        """The compiled modules whose work was done by eager code."""
        # If a module is also called, a read of its weights is only a look at their type.
        return self._ran_eagerly | (self._weights_read - self._called)

    def fallbacks(self, promises_compile: bool) -> list[str]:
        """Describe each way in which the watched steps ran eager code in place of compiled."""
        causes = []
        all_by_class = Counter(type(module).__name__ for module in self.modules)
        eager_by_class = Counter(type(module).__name__ for module in self.eager)
        for name, total in all_by_class.items():
            if eager_by_class[name]:
                causes.append(f"{eager_by_class[name]} of {total} {name}s ran eagerly")

        bypassed = len(self.eager - self._called)
        if bypassed:
            causes.append(f"{bypassed} compiled module(s) were used without being called")

        if promises_compile or self.modules:
            missed = self._ran_compiled.count(False)
            if torch_private.graph_count() == 0:
                causes.append("no graph was compiled")
            elif missed:
                causes.append(f"{missed} of {len(self._ran_compiled)} batches ran no compiled code")
        return causes

    def figures(self) -> dict[str, int]:
        """Return entries for the row's `extra`."""
        if not self.modules:
            return {}
        return {"compiled_modules": len(self.modules), "eager_modules": len(self.eager)}


def _forward_of(module: Any) -> Any:
    """Return the function under any decorators, whose code other methods may share."""
    return inspect.unwrap(type(module).forward)


def _is_a_call_of(function: Any, frame: FrameType) -> bool:
    """Return whether the frame runs this function's code, with this function's closure.

    The closure tells a decorator that cannot be unwrapped from its other uses.
    """
    if frame.f_code is not getattr(function, "__code__", None):
        return False
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return all(frame.f_locals.get(name) is cell.cell_contents for name, cell in cells)


def _uses_values(reader: FrameType | None) -> bool:
    """Return whether the code that has just fetched a weight wants more than, say, its shape."""
    if reader is None:
        return True
    return _next_attribute(reader.f_code, reader.f_lasti) not in HARMLESS_ATTRIBUTES


@functools.cache
def _next_attribute(code: CodeType, offset: int) -> str | None:
    """Return the attribute that the instruction after this offset reads or sets, if it does."""
    for instruction in dis.get_instructions(code):
        if instruction.offset > offset and instruction.opname != "EXTENDED_ARG":
            is_access = instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
            return instruction.argval if is_access else None
    return None
