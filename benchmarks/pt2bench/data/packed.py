"""A user's data file, which may be gzipped and may be larger than memory."""

import gzip
import re
from pathlib import Path
from typing import Any

from pt2bench.environment.machine import available_memory

MEMORY_PER_BYTE = 3  # The bytes, a cleaned copy, and the arrays made from them.


def opened(file: Path) -> Any:
    with file.open("rb") as stream:
        return gzip.open(file) if stream.read(2) == b"\x1f\x8b" else file.open("rb")


def contents(stream: Any) -> bytearray:
    data, most = bytearray(), available_memory() // MEMORY_PER_BYTE
    while block := stream.read(1 << 22):
        data += block.encode() if isinstance(block, str) else block
        if len(data) > most:  # Sooner than the kernel, which would kill without a word.
            raise MemoryError
    return data


def is_trace(path: Path) -> bool:
    """Whether `torch.save` wrote it."""
    if path.is_dir():
        return False
    with opened(path) as stream:
        return bool(re.match(rb"(?s)\x80\x02\x8a|PK.*data\.pkl", stream.read(512)))
