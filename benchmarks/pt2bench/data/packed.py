"""A user's data file, which may be gzipped and may be larger than memory."""

import gzip
import re
from pathlib import Path
from typing import Any

from pt2bench.environment.machine import available_memory


def opened(file: Path) -> Any:
    with file.open("rb") as stream:
        return gzip.open(file) if stream.read(2) == b"\x1f\x8b" else file.open("rb")


def require_room(needed: int) -> None:
    """Sooner than the kernel, which would kill without a word."""
    if needed > available_memory():
        raise MemoryError


def is_trace(path: Path) -> bool:
    """Whether `torch.save` wrote it."""
    if path.is_dir():
        return False
    with opened(path) as stream:
        return bool(re.match(rb"(?s)\x80\x02\x8a|PK.*data\.pkl", stream.read(512)))
