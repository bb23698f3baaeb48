"""Finds the user's functions and classes in the tables of libraries, where they go by a name.

transformers keeps its attention functions in one, and an entry there replaces code as a patch does.
"""

import importlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from pt2bench.errors import InputError
from pt2bench.live.own_code import namespace_of
from pt2bench.live.patches import library_modules, origin_of

# A compiled entry holds its backend itself, and a registered one replaces nothing.
BACKEND_TABLE = ("_COMPILER_FNS",)


@dataclass(frozen=True)
class TableEntry:
    module: str
    path: tuple[str, ...]
    """The attributes that lead from the module to the dict."""
    key: str
    value: Any

    @property
    def name(self) -> str:
        return f"{self.module}.{'.'.join(self.path)}[{self.key!r}]"


def put(module: str, path: tuple[str, ...], key: str, value: Any) -> None:
    table: Any = importlib.import_module(module)
    for attribute in path:
        table = getattr(table, attribute)
    table[key] = value


def refuse(reason: str, /, *_: Any, **__: Any) -> None:
    """Stand in a table for an entry that could not be sent, so that no other code runs for it."""
    raise InputError(reason)


def own_entries(packages: Collection[str], own: Collection[str]) -> Iterator[TableEntry]:
    seen = set()
    for name, module in library_modules(packages, own):
        for path, table in _tables_in(namespace_of(module)):
            if path == BACKEND_TABLE:
                continue
            if id(table) in seen:  # Many modules import the same one.
                continue
            seen.add(id(table))
            for key, value in list(dict.items(table)):
                if type(key) is str and _is_own_code(value, own):
                    yield TableEntry(name, path, key, value)


def _tables_in(namespace: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], dict[Any, Any]]]:
    """Yield each dict in a module, and those behind a mapping or its class."""
    for name, value in list(namespace.items()):
        kind = type(value)
        if kind is FunctionType or name.startswith("__"):
            continue
        if issubclass(kind, dict):
            yield (name,), value
        elif Mapping in kind.__mro__:
            variables = {**vars(kind), **getattr(value, "__dict__", {})}
            for attribute, inner in variables.items():
                if type(inner) is dict and not attribute.startswith("__"):
                    yield (name, attribute), inner


def _is_own_code(value: Any, own: Collection[str]) -> bool:
    if not issubclass(type(value), FunctionType | type):
        return False
    return any(layer.partition(":")[0] in own for layer in origin_of(value).split())
