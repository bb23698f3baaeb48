"""Notes what runs during some steps, to find code that is labelled compiled and is not."""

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

GET_ATTRIBUTE = nn.Module.__getattr__.__code__
REPLAY = cuda.CUDAGraph.replay.__code__
NOT_THE_VALUES = ("grad", "requires_grad", "dtype", "device", "shape", "size", "numel", "ndim")


class Watcher:
    """Dynamo runs a rewritten copy of a function, so the original runs only on a fallback.

    A compiled module can also be bypassed: its parts are called, or its weights read, by eager
    code outside it.
    """

    def __init__(self, modules: dict[nn.Module, Any]) -> None:
        self.modules = modules
        self._owners = {id(part): module for module in self.modules for part in module.modules()}
        self._owners |= {id(module): module for module in self.modules}
        parts = [part for module in self.modules for part in module.modules()]
        # A part without weights, such as one activation for all layers, may rightly run anywhere.
        self._shared = {id(part) for part in parts if next(part.parameters(), None) is None}
        self._forwards = {id(getattr(_forward_of(part), "__code__", None)) for part in parts}
        calls = {module: torch_private.what_is_compiled(c) for module, c in self.modules.items()}
        self._wrappers = {id(code): variable for code, variable, _ in calls.values()}
        self._wrapped = {id(inner): module for module, (_, _, inner) in calls.items()}
        self._rewritten = torch_private.rewritten_code_ids()
        self._depth = 0
        self._called: set[nn.Module | None] = set()
        self._ran_eagerly: set[nn.Module] = set()
        self._weights_read: set[nn.Module] = set()
        self._ran_compiled: list[bool] = []
        self.replayed: list[bool] = []
        """For each step, whether it replayed a CUDA graph."""
        torch_private.hide_from_dynamo(self._on_event.__code__)

    def watching(self, step: Step) -> Step:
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
        if id(code) in self._wrappers and event in ("call", "return"):
            self._depth += 1 if event == "call" else -1
            self._called.add(self._wrapped.get(id(frame.f_locals.get(self._wrappers[id(code)]))))
        elif event == "call" and id(code) in self._rewritten:
            self._ran_compiled[-1] = True
        elif code is REPLAY:
            self.replayed[-1] = True
        elif event == "call" and id(code) in self._forwards:
            first = frame.f_locals.get(code.co_varnames[0])
            part = first[0] if isinstance(first, tuple) and first else first
            owner = self._owners.get(id(part))
            if owner is None or not _is_a_call_of(_forward_of(part), frame):
                return
            if owner is part or not (self._depth or id(part) in self._shared):
                self._ran_eagerly.add(owner)
        elif event == "return" and code is GET_ATTRIBUTE and not self._depth:
            owner = self._owners.get(id(frame.f_locals["self"]))
            if owner is not None and isinstance(value, Tensor) and _uses_values(frame.f_back):
                self._weights_read.add(owner)

    @property
    def eager(self) -> set[nn.Module]:
        """Reading the weights of a module that is also called is only a look at their type."""
        return self._ran_eagerly | (self._weights_read - self._called)

    def fallbacks(self, promises_compile: bool) -> list[str]:
        total, eager = (
            Counter(type(m).__name__ for m in own) for own in (self.modules, self.eager)
        )
        causes = [
            f"{eager[kind]} of {n} {kind}s ran eagerly" for kind, n in total.items() if eager[kind]
        ]
        if bypassed := len(self.eager - self._called):
            causes.append(f"{bypassed} compiled module(s) were used without being called")
        if promises_compile or self.modules:
            if not torch_private.graph_count():
                causes.append("no graph was compiled")
            elif missed := self._ran_compiled.count(False):
                causes.append(f"{missed} of {len(self._ran_compiled)} batches ran no compiled code")
        return causes

    def figures(self) -> dict[str, int]:
        counts = {"compiled_modules": len(self.modules), "eager_modules": len(self.eager)}
        return counts if self.modules else {}


def _forward_of(module: Any) -> Any:
    """Return the function under any decorators, whose code other methods may share."""
    return inspect.unwrap(type(module).forward)


def _is_a_call_of(function: Any, frame: FrameType) -> bool:
    """A decorator that cannot be unwrapped is told from its other uses by what it wraps."""
    if frame.f_code is not getattr(function, "__code__", None):
        return False
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return all(frame.f_locals.get(name) is cell.cell_contents for name, cell in cells)


def _uses_values(reader: FrameType | None) -> bool:
    """Whether the code that has just fetched a weight wants more than, say, its gradient."""
    return reader is None or _next_attribute(reader.f_code, reader.f_lasti) not in NOT_THE_VALUES


@functools.cache
def _next_attribute(code: CodeType, after: int) -> str | None:
    for instruction in dis.get_instructions(code):
        if instruction.offset > after and instruction.opname != "EXTENDED_ARG":
            is_access = instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
            return instruction.argval if is_access else None
    return None
