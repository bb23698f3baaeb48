"""Built-in scenarios, a folder each: `__init__` declares, `case` sizes and `steps` runs."""

import functools
import importlib
from collections.abc import Callable
from typing import Any


class Steps:
    """Stands for a scenario's `steps` module, so that torch is not imported until a step runs."""

    def __init__(self, package: str) -> None:
        self._module = f"{package}.steps"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return _deferred(self._module, name)


@functools.cache
def _deferred(module: str, name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        return getattr(importlib.import_module(module), name)(*arguments, **named)

    call.__name__ = name
    return call
