"""Gives a worker the operators that the caller has defined or loaded. It uses private APIs."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS, CustomOpDef

from pt2bench.errors import InputError

BUILT_IN = ("aten", "prim")


def reduce(value: Any) -> tuple[Any, ...] | None:
    """Pickle an operator as its name, or return None for any other object."""
    kind = type(value)
    if kind is CustomOpDef:
        return _definition, ("ops", value._namespace, value._name)
    if issubclass(kind, torch._ops.OpOverload):
        return _attribute, ("ops", *value._schema.name.split("::"), value._overloadname)
    if issubclass(kind, torch._ops.OpOverloadPacket):
        return _attribute, ("ops", *value._qualified_op_name.split("::"))
    if kind is torch._ops._OpNamespace:
        return _attribute, ("ops", value.name)
    return None


def _attribute(*names: str) -> Any:
    found: Any = torch
    for name in names:
        found = getattr(found, name)
    return found


def _definition(_: str, namespace: str, name: str) -> CustomOpDef:
    return OPDEFS[f"{namespace}::{name}"]


def named_in(words: Collection[str]) -> set[str]:
    """Return the operators, other than torch's basic ones, that these words could spell."""
    if "ops" not in words:
        return set()
    found = set()
    for operator in torch._C._dispatch_get_all_op_names():
        namespace, _, name = operator.partition(".")[0].partition("::")
        if namespace in words and name in words and namespace not in BUILT_IN:
            found.add(operator)
    return found


def recipe(operator: str, own: Collection[str]) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Return a function, with its arguments, that makes the operator exist in a worker."""
    definition = OPDEFS.get(operator)
    if definition is None:
        modules = _modules_that_register(operator)
    else:
        modules = [definition._init_fn.__module__]
        if modules[0] in own:
            return _define, (_parts_of(definition),)

    libraries = []
    for library in sorted(torch.ops.loaded_libraries):
        package = _package_holding(library)
        if package is None or package in own:
            libraries.append(library)
        else:
            modules.append(package)  # Its import also registers what is written in Python.
    modules = [module for module in dict.fromkeys(modules) if module not in own]
    return _require, (operator, _kernels_of(operator), modules, libraries)


def _parts_of(definition: CustomOpDef) -> dict[str, Any]:
    kernels = {}
    for device, wrapped in definition._backend_fns.items():
        if device in definition._disabled_kernel:
            kernels[device] = definition._init_fn
        else:
            kernels[device] = inspect.getclosurevars(inspect.unwrap(wrapped)).nonlocals["fn"]
    autocast = getattr(definition, "_autocast_dtype", None)
    if autocast is None:  # Older torch has an attribute for each device.
        autocast = {one: getattr(definition, f"_autocast_{one}_dtype") for one in ("cpu", "cuda")}
    return {
        "declared": (
            *(definition._namespace, definition._name, definition._schema),
            *(definition._init_fn, definition._tags),
        ),
        "kernels": kernels,
        "fake": definition._abstract_fn,
        "backward": definition._backward_fn,
        "setup_context": definition._setup_context_fn,
        "vmap": definition._vmap_fn,
        "dispatch": definition._torch_dispatch_fns,
        "autocast": autocast,
    }


_defined: list[CustomOpDef] = []  # torch holds them only weakly.


def _define(parts: dict[str, Any]) -> None:
    definition = CustomOpDef(*parts["declared"])
    _defined.append(definition)
    for device, kernel in parts["kernels"].items():
        definition.register_kernel(device)(kernel)
    if parts["fake"]:
        definition.register_fake(parts["fake"])
    if parts["backward"]:
        definition.register_autograd(parts["backward"], setup_context=parts["setup_context"])
    if parts["vmap"]:
        definition.register_vmap(parts["vmap"])
    for kind, function in parts["dispatch"].items():
        definition.register_torch_dispatch(kind, function)
    for device, dtype in parts["autocast"].items():
        if dtype is not None:
            definition.register_autocast(device, dtype)


def _kernels_of(operator: str) -> set[str]:
    """Return the dispatch keys that have a kernel, and `schema` if the operator exists."""
    listing = torch._C._dispatch_dump(operator)
    return set(re.findall(r"^(\w+)(?:\[alias\])?: ", listing, re.MULTILINE))


def _modules_that_register(operator: str) -> list[str]:
    """Return the modules that torch names as its source, and any that is named like it."""
    files = set(re.findall(r"registered at (\S+\.py):", torch._C._dispatch_dump(operator)))
    namespace = operator.partition("::")[0]
    found = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if file in files or name == namespace:
            found.append(name)
    return found


def _package_holding(library: str) -> str | None:
    for folder in reversed(Path(library).parents):
        file = getattr(sys.modules.get(folder.name), "__file__", None)
        if file and Path(file).resolve().parent == folder:
            return folder.name
    return None


def _require(operator: str, kernels: set[str], modules: list[str], libraries: list[str]) -> None:
    """Import modules and load libraries, until the operator has all the caller's kernels."""
    for module in modules:
        if not kernels <= _kernels_of(operator):
            importlib.import_module(module)
    for library in libraries:
        if not kernels <= _kernels_of(operator):
            torch.ops.load_library(library)
    lacking = kernels - _kernels_of(operator)
    if not lacking:
        return
    what = "it" if "schema" in lacking else f"its kernel for {', '.join(sorted(lacking))}"
    raise InputError(
        f"the operator {operator} cannot be sent to a worker: no library that a worker can load "
        f"registers {what}. Define it with torch.library.custom_op, or use a scenario file"
    )


def replaced_kernels() -> set[str]:
    """Return torch's own kernels for real devices that Python code has replaced."""
    found = set()
    for key in torch.library._impls:
        if key.startswith("aten/") and key.endswith(("CPU", "CUDA")):
            found.add(key)
    return found
