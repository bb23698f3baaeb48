"""Finds the functions and classes of libraries that the caller has replaced.

A worker imports a library afresh, so it would run the original. The caller lists every attribute
that was not plainly defined where it stands, and a worker says which of those it has otherwise.
"""

import functools
import importlib
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from pt2bench.live.own_code import loaded_modules, namespace_of, package_of

# Test runners and notebooks patch these for their own ends, and the first two are the harness.
NOT_LOOKED_AT = {
    *("pt2bench", "cloudpickle", "pytest", "_pytest", "IPython"),
    *("builtins", "sys", "warnings", "logging", "importlib", "linecache", "signal"),
}
WRAPPERS = (staticmethod, classmethod, MethodType)
# It numbers what it makes, as in `__compiled_fn_1`, and keeps that in the compiled code's module.
LEFT_BY_DYNAMO = re.compile(r"__\w+_\d")
MISSING = "missing"
NOT_IMPORTED = "not imported"


@dataclass(frozen=True)
class Patch:
    """An attribute of a library's module, or of a class in it, that may have been replaced."""

    module: str
    kind: str
    """The class's name, or nothing."""
    attribute: str
    value: Any

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.module, self.kind, self.attribute)))

    @property
    def is_a_wrapper(self) -> bool:
        """Whether it is a function that another made, which may bear the original's name."""
        value = _inside(self.value)
        return type(value) is FunctionType and "<locals>" in value.__code__.co_qualname

    @staticmethod
    def find_owner(module: str, kind: str) -> Any:
        found = importlib.import_module(module)
        return getattr(found, kind) if kind else found


_cleared: dict[tuple[str, str], dict[str, Any]] = {}
"""By module and class, the values that a worker was found to have too. It spares later calls."""


def clear(patch: Patch) -> None:
    _cleared.setdefault((patch.module, patch.kind), {})[patch.attribute] = patch.value


def library_modules(
    packages: Collection[str], own: Collection[str]
) -> Iterator[tuple[str, ModuleType]]:
    for name, module in loaded_modules().items():
        package = package_of(name)
        is_an_alias = namespace_of(module).get("__name__") != name
        if package in packages and not (package in NOT_LOOKED_AT or name in own or is_an_alias):
            yield name, module


def suspects(packages: Collection[str], own: Collection[str]) -> Iterator[Patch]:
    """Yield the callable attributes of these libraries that were not defined where they stand."""
    for name, module in library_modules(packages, own):
        namespace = namespace_of(module)
        for attribute, value in _uncleared(name, "", namespace):
            if LEFT_BY_DYNAMO.match(attribute):
                continue
            if not _is_at_home(value, attribute, namespace):
                yield Patch(name, "", attribute, value)
            elif issubclass(type(value), type):
                for member_name, member in _uncleared(name, attribute, vars(value)):
                    if not _is_at_home(_inside(member), member_name, namespace):
                        yield Patch(name, attribute, member_name, member)


def _uncleared(module: str, kind: str, variables: Mapping[str, Any]) -> list[tuple[str, Any]]:
    cleared = _cleared.get((module, kind), {})
    found = []
    for name, value in list(variables.items()):
        is_code = callable(value) or type(value) in (classmethod, property)
        if is_code and cleared.get(name) is not value:
            found.append((name, value))
    return found


def _is_at_home(value: Any, name: str, namespace: dict[str, Any]) -> bool:
    if type(value) is FunctionType:
        return value.__globals__ is namespace and value.__code__.co_name == name
    if issubclass(type(value), type):
        return value.__name__ == name and value.__module__ == namespace.get("__name__")
    return False


def _inside(value: Any) -> Any:
    """Return the function in a method or a property."""
    if type(value) in WRAPPERS:
        return value.__func__
    if type(value) is property:
        return value.fget
    return value


def origin_of(value: Any) -> str:
    """Return `MODULE:NAME` for the definition of a value, which is alike in every process."""
    value = _inside(value)
    kind = type(value)
    if kind is FunctionType:
        origin = f"{value.__globals__.get('__name__')}:{value.__code__.co_qualname}"
        wrapped = vars(value).get("__wrapped__")
        return origin if wrapped is None else f"{origin} {origin_of(wrapped)}"
    if kind is BuiltinFunctionType or issubclass(kind, type):
        module = getattr(value, "__module__", None)
        return f"{module if isinstance(module, str) else None}:{value.__qualname__}"
    if kind is functools.partial:
        return f"{origin_of(value.func)} functools:partial"
    return f"{kind.__module__}:{kind.__qualname__}()"


def origins_here(places: list[list[str]]) -> dict[str, str]:
    """Return how a worker differs. A place is a module, a class, an attribute and an origin."""
    modules = loaded_modules()
    differing = {}
    for number, (module, kind, attribute, expected) in enumerate(places):
        if module not in modules:
            found = NOT_IMPORTED
        else:
            namespace: Mapping[str, Any] = namespace_of(modules[module])
            if kind:
                namespace = getattr(namespace.get(kind), "__dict__", {})
            found = origin_of(namespace[attribute]) if attribute in namespace else MISSING
        if found != expected:
            differing[str(number)] = found
    return differing


def must_be_sent(patch: Patch, in_worker: str, own: Collection[str]) -> bool:
    """Return whether a difference is the caller's doing, and not the library's own.

    A library wraps its own functions and fills its own variables as it is used, as Dynamo does.
    """
    layers = origin_of(patch.value).split()
    modules = [layer.partition(":")[0] for layer in layers]
    if any(module in own for module in modules):
        return True
    if in_worker == NOT_IMPORTED:  # There is nothing to compare it with.
        return False
    if any(layer.endswith(".compile_wrapper") for layer in layers):
        return True
    packages = {package_of(module) for module in modules} - {"None"}
    if packages - {package_of(patch.module), *sys.stdlib_module_names}:
        return True
    if "functools:partial" in layers or modules[0] == "unittest.mock":
        return True
    if layers[-1] == in_worker.split()[-1]:  # One side has wrapped what both have.
        return False
    was_a_function = in_worker != MISSING and not in_worker.endswith("()")
    return was_a_function and not patch.is_a_wrapper
