"""Built-in scenarios, a folder each: `__init__` declares, `case` sizes and `steps` runs."""

import functools
import importlib
from collections.abc import Callable
from typing import Any


class Steps:
    """A scenario's `steps` module, which imports torch, and so loads only when one is called."""

    def __init__(self, package: str, module: str = "steps") -> None:
        self._module = f"{package}.{module}"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return _deferred(self._module, name)


@functools.cache
def _deferred(module: str, name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        return getattr(importlib.import_module(module), name)(*arguments, **named)

    call.__name__ = name
    return call
