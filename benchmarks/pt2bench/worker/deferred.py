"""Reads the parts of an output that could put off their work until they are read."""

import inspect
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch

from pt2bench import answers

NOTHING_TO_READ = (
    *answers.PLAIN,
    *answers.BY_NAME,
    np.ndarray,
    np.generic,
    bytearray,
    torch.nn.Module,
)


def read(output: Any) -> set[str]:
    """Read each such part once, as the check does, and return the names of their types."""
    kinds: set[str] = set()
    seen: dict[int, Any] = {}
    waiting = [output]
    while waiting:
        part = waiting.pop()
        if id(part) in seen or isinstance(part, NOTHING_TO_READ):
            continue
        seen[id(part)] = part
        kind = type(part)
        if isinstance(part, torch.Tensor):
            runs_its_own_code = answers.is_foreign_tensor(part)
            if runs_its_own_code:
                answers.plain_tensor(part)
        elif isinstance(part, Mapping):
            runs_its_own_code = inspect.isfunction(kind.items)
            waiting += [value for _, value in part.items()]
        elif isinstance(part, Sequence | Set):
            runs_its_own_code = inspect.isfunction(kind.__iter__)
            waiting += list(part)
        elif hasattr(kind, "__array__"):
            runs_its_own_code = True
            np.asarray(part)
        else:
            runs_its_own_code = False
            waiting += answers.attributes(part).values()
        if runs_its_own_code:
            kinds.add(kind.__name__)
    return kinds
