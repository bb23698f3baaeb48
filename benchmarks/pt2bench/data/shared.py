"""Large tensors in memory that outlives a worker, so that a generation need not fault it in."""

import contextlib
import fcntl
import itertools
import mmap
import os
import struct
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

_file: Path | None = None


def use(file: Path) -> None:
    """The driver offers an empty file in memory for each case; an older one offers none."""
    global _file
    _file = file if file.exists() else None


def is_offered() -> bool:
    return _file is not None


def read_only(elements: int, dtype: torch.dtype, fill: Callable[[Tensor], object]) -> Tensor:
    """One copy for all arms, filled by the first to ask. A write to it stays in this process."""
    assert _file is not None
    with _file.open("r+b") as stream:
        if not os.fstat(stream.fileno()).st_size:
            stream.truncate(elements * dtype.itemsize)
            fill(_mapped(stream.fileno(), elements, dtype, mmap.MAP_SHARED))
        return _mapped(stream.fileno(), elements, dtype, mmap.MAP_PRIVATE)


def borrowed(elements: int, dtype: torch.dtype) -> Tensor:
    """The first slot that no live tensor holds. Arms start in random order, so slots go round."""
    assert _file is not None
    size = -(-elements * dtype.itemsize // mmap.PAGESIZE) * mmap.PAGESIZE
    with _file.open("r+b") as stream:
        for start in itertools.count(0, size):
            with contextlib.suppress(BlockingIOError):  # The lock lasts as long as the mapping.
                lock = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, start, size, 0)
                fcntl.fcntl(stream, fcntl.F_OFD_SETLK, lock)
                break
        stream.truncate(max(start + size, os.fstat(stream.fileno()).st_size))
        return _mapped(stream.fileno(), elements, dtype, mmap.MAP_SHARED | mmap.MAP_POPULATE, start)


def _mapped(file: int, elements: int, dtype: torch.dtype, flags: int, start: int = 0) -> Tensor:
    memory = mmap.mmap(file, elements * dtype.itemsize, flags, offset=start)
    with contextlib.suppress(OSError):  # A kernel without huge pages.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype)
