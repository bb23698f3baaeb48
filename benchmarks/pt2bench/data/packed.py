"""A user's data file, which may be gzipped and may be larger than memory."""

import gzip
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pt2bench.environment.machine import available_memory
from pt2bench.errors import InputError

GIB = 1 << 30
LARGEST_FILE = 64 * GIB  # Unpacked. A day of Criteo's terabyte log is smaller.
MEMORY_PER_BYTE = 2
GZIP_SAMPLE = 64 << 20  # So many unpacked bytes show how well the rest is packed.
BLOCK = 1 << 17  # A larger block would be given new pages each time it is copied.
BLOCKS_BETWEEN_CHECKS = 32


def opened(file: Path) -> Any:
    """Return a stream of the file's unpacked bytes."""
    with file.open("rb") as stream:
        is_gzip = stream.read(2) == b"\x1f\x8b"
    return gzip.open(file) if is_gzip else file.open("rb")


def blocks_of(stream: Any) -> Iterator[bytes]:
    """Yield the bytes of an opened file, and stop as soon as it proves too large."""
    for number in itertools.count():
        if number % BLOCKS_BETWEEN_CHECKS == 0:
            _require_room_to_unpack(stream)
        block = stream.read(BLOCK)
        if not block:
            return
        yield block


def _require_room_to_unpack(stream: Any) -> None:
    """Refuse an opened file that will outgrow the limit, the memory or the temporary folder."""
    size = _expected_size(stream)
    memory = available_memory()
    folder = tempfile.gettempdir()
    disk = shutil.disk_usage(folder).free
    if size > LARGEST_FILE:
        problem = f"the limit for one file is {LARGEST_FILE // GIB} GiB"
    elif MEMORY_PER_BYTE * size > memory:
        problem = f"it needs twice that in memory, of which {memory / GIB:.1f} GiB is free"
    elif size - stream.tell() > disk:
        problem = f"{folder} has {disk / GIB:.1f} GiB free (TMPDIR chooses another folder)"
    else:
        return
    raise InputError(f"it is about {size / GIB:.1f} GiB unpacked, but {problem}; pass a sample")


def _expected_size(stream: Any) -> int:
    """Estimate the unpacked size. A gzip's own record of it wraps around at 4 GiB."""
    size_on_disk = os.fstat(stream.fileno()).st_size
    if not isinstance(stream, gzip.GzipFile):
        return size_on_disk
    unpacked = stream.tell()
    if unpacked < GZIP_SAMPLE:
        return unpacked
    consumed = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
    return unpacked * size_on_disk // consumed


def require_room(needed: int) -> None:
    """Raise MemoryError sooner than the kernel, which would kill without a word."""
    if needed > available_memory():
        raise MemoryError


def is_trace(path: Path) -> bool:
    """Return whether `torch.save` wrote the file."""
    if path.is_dir():
        return False
    with opened(path) as stream:
        return bool(re.match(rb"(?s)\x80\x02\x8a|PK.*data\.pkl", stream.read(512)))
