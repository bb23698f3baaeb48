"""Picks the code behind an operator. Each back end is a package with the same functions."""

import functools
import importlib
import os
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor

from pt2bench_kernels.native.build import BuildError, library

PACKAGES = {"native": "native", "triton": "gpu", "torch": "torch_forms"}
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_LIBRARY = torch.library.Library("pt2bench", "FRAGMENT")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
# Each says whether a mode, a transform or a tracer is active.
_OBSERVER_CHECKS = (
    torch._C._len_torch_dispatch_stack,
    torch._C._len_torch_function_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
)


def operator(schema: str, calls_python: bool = False) -> Callable[[FunctionT], FunctionT]:
    """Register `pt2bench::SCHEMA`. `torch.library.custom_op` would add tens of µs to each call.

    An operator that `calls_python` objects does work that a CUDA graph's replay would leave out.
    """
    tags = [torch.Tag.pt2_compliant_tag]
    if calls_python:
        tags.append(torch.Tag.cudagraph_unsafe)

    def register(function: FunctionT) -> FunctionT:
        _LIBRARY.define(schema, tags=tags)
        _LIBRARY.impl(schema.partition("(")[0], function, "CompositeExplicitAutograd")
        return function

    return register


def needs_dispatcher(*tensors: Tensor | None) -> bool:
    """Say whether anything must see an operator's call. If not, call its function directly.

    With the caches cold, as after any lookup, going through torch and back costs over 100 µs.
    """
    return is_traced(*tensors) or torch.autograd._profiler_enabled()


def is_traced(*tensors: Tensor | None) -> bool:
    """Say whether an operator's call would be recorded or changed, and not only profiled."""
    if torch.compiler.is_compiling():
        return True
    for is_active in _OBSERVER_CHECKS:
        if is_active():
            return True
    recording = torch.is_grad_enabled()
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) not in _PLAIN_TYPES or tensor.is_meta or tensor.is_neg():
            return True
        if recording and tensor.requires_grad:
            return True
    return False


@functools.cache
def choose(backend: str, device_type: str) -> ModuleType:
    """Return a back end's package. Only `auto` may fall back to the torch forms."""
    if backend == "auto":
        return _best_for(device_type)
    if backend not in PACKAGES:
        raise ValueError(f"backend must be auto, native, triton or torch, not '{backend}'")
    if backend == "native":
        if device_type != "cpu":
            raise ValueError(f"the native back end takes CPU tensors, not {device_type} ones")
        library()
    if backend == "triton" and device_type != "cuda" and os.getenv("TRITON_INTERPRET") != "1":
        raise ValueError("the triton back end takes CUDA tensors, unless TRITON_INTERPRET=1")
    return importlib.import_module(f"pt2bench_kernels.{PACKAGES[backend]}")


def _best_for(device_type: str) -> ModuleType:
    best = {"cpu": "native", "cuda": "triton"}.get(device_type, "torch")
    try:
        return choose(best, device_type)
    except (BuildError, ImportError) as error:
        warnings.warn(f"pt2bench_kernels is using its slower torch forms: {error}", stacklevel=2)
        return choose("torch", device_type)
