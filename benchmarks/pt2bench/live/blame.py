"""Finds the variable or attribute that keeps an object from being sent."""

import functools
from collections import deque
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

from pt2bench.live.pickler import globals_of

MOST_OBJECTS = 200_000
# A module's parts are attributes to its user, though it keeps them in these dicts.
MODULE_TABLES = ("_modules", "_parameters", "_buffers")


def path_to(culprit: Any, root: Any, own: Mapping[str, ModuleType]) -> str | None:
    """Return how the user would write `culprit`, from the nearest variable or from `root`."""
    queue = deque([("", root)])
    seen = {id(root): root}
    while queue and len(seen) < MOST_OBJECTS:
        path, value = queue.popleft()
        if value is culprit:
            return path
        for inner_path, inner in _parts_of(path, value, own):
            if id(inner) not in seen:
                seen[id(inner)] = inner
                queue.append((inner_path, inner))
    return None


def _parts_of(path: str, value: Any, own: Mapping[str, ModuleType]) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if kind is FunctionType:
        yield from _variables_of(value, own)
    elif kind is MethodType:
        yield "self", value.__self__
        yield path, value.__func__
    elif kind is functools.partial:
        yield from (
            (f"{path}.{name}", getattr(value, name)) for name in ("func", "args", "keywords")
        )
    elif issubclass(kind, dict):
        yield from ((f"{path}[{key!r}]", item) for key, item in value.items())
    elif issubclass(kind, list | tuple | set | frozenset | deque):
        yield from ((f"{path}[{number}]", item) for number, item in enumerate(value))
    elif issubclass(kind, type):
        if value.__module__ in own:
            yield from ((f"{value.__name__}.{name}", item) for name, item in vars(value).items())
            yield from ((path, base) for base in value.__bases__)
    elif not issubclass(kind, ModuleType):
        for name, item in getattr(value, "__dict__", {}).items():
            if name in MODULE_TABLES and isinstance(item, dict):
                yield from ((f"{path}.{key}", part) for key, part in item.items())
            else:
                yield f"{path}.{name}", item
        yield path, kind


def _variables_of(function: FunctionType, own: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    if function.__globals__.get("__name__") in own:
        yield from globals_of(function).items()
    defaults = function.__defaults__ or ()
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    yield from zip(reversed(parameters), reversed(defaults), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
