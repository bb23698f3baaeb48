"""Large tensors in memory that outlives a worker, so that each round need not fault it in."""

import contextlib
import math
import mmap
import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

_file: Path | None = None
_bytes_handed_out = 0


def use(file: Path) -> None:
    """Use the file in memory that the driver made for this case, if it made one."""
    global _file, _bytes_handed_out
    _bytes_handed_out = 0
    _file = file if file.exists() else None


def is_offered() -> bool:
    return _file is not None


def read_only(elements: int, dtype: torch.dtype, fill: Callable[[Tensor], object]) -> Tensor:
    """Map one copy for all variants, filled by the first to ask. Writes stay in this process."""
    assert _file is not None
    with _file.open("r+b") as stream:
        if os.fstat(stream.fileno()).st_size == 0:
            stream.truncate(elements * dtype.itemsize)
            fill(_mapped(stream.fileno(), elements, dtype, mmap.MAP_SHARED))
        return _mapped(stream.fileno(), elements, dtype, mmap.MAP_PRIVATE)


def writable(elements: int, dtype: torch.dtype) -> Tensor:
    """Map the pages that every variant writes to. Each fills them, and is checked, in its turn.

    Some pages are several percent quicker than others, so separate ones would be unequal terms.
    What the timed steps leave in them is never checked.
    """
    global _bytes_handed_out
    assert _file is not None
    start = _bytes_handed_out
    _bytes_handed_out += math.ceil(elements * dtype.itemsize / mmap.PAGESIZE) * mmap.PAGESIZE
    with _file.open("r+b") as stream:
        stream.truncate(max(_bytes_handed_out, os.fstat(stream.fileno()).st_size))
        return _mapped(stream.fileno(), elements, dtype, mmap.MAP_SHARED | mmap.MAP_POPULATE, start)


def _mapped(file: int, elements: int, dtype: torch.dtype, flags: int, start: int = 0) -> Tensor:
    memory = mmap.mmap(file, elements * dtype.itemsize, flags, offset=start)
    with contextlib.suppress(OSError):  # A kernel without huge pages.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype)
