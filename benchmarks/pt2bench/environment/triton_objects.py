"""Takes a Triton kernel apart and puts it together. It holds a lock, so pickle would refuse it."""

import importlib
import linecache
import sys
import zlib
from collections.abc import Collection
from types import FunctionType
from typing import Any

OPTIONS = (
    *("version", "do_not_specialize", "do_not_specialize_on_alignment"),
    *("debug", "noinline", "launch_metadata"),
)


def reduce(value: Any, own: Collection[str]) -> tuple[Any, ...] | None:
    """Return what `__reduce__` should for a kernel, or None for any other object."""
    jit = sys.modules.get("triton.runtime.jit")
    if jit is None or not issubclass(type(value), jit.JITFunction):
        return None
    module = value.fn.__module__
    name = value.fn.__name__
    found = getattr(sys.modules.get(module), name, None)
    if module not in own and id(found) == id(value):
        return _imported, (module, name)
    options = {option: getattr(value, option) for option in OPTIONS} | {"repr": value._repr}
    return _kernel, (type(value), value.fn, value.src, options)


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _kernel(kind: type, function: FunctionType, source: str, options: dict[str, Any]) -> Any:
    """Triton compiles from source text, which must be the caller's and not the file's."""
    file = f"<kernel {function.__name__} {zlib.crc32(source.encode()):08x}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    function.__code__ = function.__code__.replace(co_filename=file, co_firstlineno=1)
    return kind(function, **options)
