"""What a step returns: its leaves, however they are nested, and how exact each type is."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

DTYPE_TOLERANCE = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,
    torch.float16: 1e-2,
    torch.bfloat16: 8e-2,
}


def leaves(value: Any, path: tuple[str, ...] = (), seen: tuple[int, ...] = ()) -> Iterator[Any]:
    """(path, leaf) for each tensor, number, text and None in containers and plain objects."""
    if isinstance(value, np.ndarray | np.number | np.bool_):
        yield path, torch.from_numpy(np.array(value))
    elif value is None or isinstance(value, torch.Tensor | bool | int | float | str | bytes):
        yield path, value
    elif id(value) not in seen:
        for key, child in _children(value):
            yield from leaves(child, (*path, str(key)), (*seen, id(value)))


def _children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if isinstance(value, type):
        return []
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return list(getattr(value, "__dict__", {}).items())
