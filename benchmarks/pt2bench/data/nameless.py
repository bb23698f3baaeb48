"""Temporary files without a name, which the kernel removes however their process ends."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO


def path_of(file: IO[bytes]) -> str:
    """Return a path by which a library, or another process, can open an open file."""
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"


@contextlib.contextmanager
def copy_of(blocks: Iterable[bytes]) -> Iterator[str]:
    """Write the blocks to a nameless file, and yield a path to it."""
    with tempfile.TemporaryFile() as file:
        file.writelines(blocks)
        file.flush()
        yield path_of(file)
