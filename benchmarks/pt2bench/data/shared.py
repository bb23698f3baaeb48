"""Large tensors in memory that outlives a worker, so that each round need not fault it in."""

import contextlib
import fcntl
import math
import mmap
import os
import struct
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

_file: Path | None = None


def use(file: Path) -> None:
    """Use the file in memory that the driver made for this case, if it made one."""
    global _file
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


def borrowed(elements: int, dtype: torch.dtype) -> Tensor:
    """Map the first slot that no live tensor uses.

    Variants start in random order, so no variant keeps a lucky slot.
    """
    assert _file is not None
    pages = math.ceil(elements * dtype.itemsize / mmap.PAGESIZE)
    size = pages * mmap.PAGESIZE
    with _file.open("r+b") as stream:
        start = 0
        while not _try_to_lock(stream.fileno(), start, size):
            start += size
        stream.truncate(max(start + size, os.fstat(stream.fileno()).st_size))
        return _mapped(stream.fileno(), elements, dtype, mmap.MAP_SHARED | mmap.MAP_POPULATE, start)


def _try_to_lock(file: int, start: int, size: int) -> bool:
    """Lock a range of a file, unless it is taken. The lock lasts as long as the mapping."""
    # A `struct flock`: type, whence, start, length and process id.
    lock = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, start, size, 0)
    try:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, lock)
    except BlockingIOError:
        return False
    return True


def _mapped(file: int, elements: int, dtype: torch.dtype, flags: int, start: int = 0) -> Tensor:
    memory = mmap.mmap(file, elements * dtype.itemsize, flags, offset=start)
    with contextlib.suppress(OSError):  # A kernel without huge pages.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype)
