"""Reads the lazy parts of an output: those that could put off their work until they are read."""

import inspect
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch

from pt2bench import answers

NOTHING_TO_READ = (
    *answers.PLAIN,
    *answers.CODE,
    np.ndarray,
    np.generic,
    bytearray,
    torch.nn.Module,
)


def read(output: Any) -> set[str]:
    """Read each lazy part once, as the check does, and return the names of their types."""
    lazy_types: set[str] = set()
    seen: dict[int, Any] = {}  # It holds each part, so that no id is used again.
    unread = [output]
    while unread:
        part = unread.pop()
        if id(part) in seen or isinstance(part, NOTHING_TO_READ):
            continue
        seen[id(part)] = part
        kind = type(part)
        if isinstance(part, torch.Tensor):
            is_lazy = answers.is_foreign_tensor(part)
            if is_lazy:
                answers.plain_tensor(part)
        elif isinstance(part, Mapping):
            # The methods of built-in containers are not Python functions.
            is_lazy = inspect.isfunction(kind.items)
            unread += [value for _, value in part.items()]
        elif isinstance(part, Sequence | Set):
            is_lazy = inspect.isfunction(kind.__iter__)
            unread += list(part)
        elif hasattr(kind, "__array__"):
            is_lazy = True
            np.asarray(part)
        else:
            is_lazy = False
            unread += answers.attributes(part).values()
        if is_lazy:
            lazy_types.add(kind.__name__)
    return lazy_types
