"""The driver reads a user's data once, and its workers load the arrays that it made."""

import atexit
import functools
import hashlib
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pt2bench.data import nameless
from pt2bench.errors import InputError
from pt2bench.paths import stamp
from pt2bench.scenario import SCRATCH_VARIABLE

Arrays = dict[str, np.ndarray]
LINK = "arrays"
NO_MEMORY = re.compile(
    "^Out of Memory|allocate memory|bad_alloc|failed to map segment|start new thread"
    "|Resource temporarily unavailable"
)
_own_folder = Path(tempfile.gettempdir(), f"pt2bench-arrays-{uuid.uuid4().hex}")


def offer(scratch: Path) -> None:
    """Let the workers that use `scratch` find the arrays that this process has made."""
    (scratch / LINK).symlink_to(_own_folder)


def read_once(read: Callable[..., Arrays], data: str, *options: Any) -> Arrays:
    """Return `read(path, *options)`. Only a worker on another machine has to call it again."""
    try:
        key = repr((read.__module__, read.__name__, stamp(Path(data)), options))
        name = hashlib.sha256(key.encode()).hexdigest() + ".npz"
        for folder in _folders_with_arrays():
            if (folder / name).exists():
                with np.load(folder / name) as stored:
                    return dict(stored)
        arrays = read(Path(data), *options)
    except Exception as error:
        if _is_out_of_memory(error):
            raise InputError(f"out of memory reading {data}; pass a sample of it") from None
        if isinstance(error, OSError | EOFError | zlib.error | UnicodeError):
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read {data}: {cause}") from None
        if isinstance(error, InputError):
            raise InputError(f"{Path(data).name}: {error}") from None
        raise
    if SCRATCH_VARIABLE not in os.environ:
        _store(name, arrays)
    return arrays


def _folders_with_arrays() -> list[Path]:
    folders = [_own_folder]
    if SCRATCH_VARIABLE in os.environ:
        folders.append(Path(os.environ[SCRATCH_VARIABLE], LINK))
    return folders


def _store(name: str, arrays: Arrays) -> None:
    """Keep the arrays in a nameless file, so that a killed run leaves only a dead link to them."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    atexit.register(file.close)  # This also holds it open until then.
    np.savez(file, allow_pickle=False, **arrays)
    file.flush()
    (_made_folder() / name).symlink_to(nameless.path_of(file))


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Recognise a lack of memory. Libraries report it under many types, or as only a context."""
    while error is not None:
        if isinstance(error, MemoryError):
            return True
        if not isinstance(error, InputError) and NO_MEMORY.search(str(error)):
            return True
        error = error.__context__
    return False


@functools.cache
def _made_folder() -> Path:
    _own_folder.mkdir(0o700)
    atexit.register(shutil.rmtree, _own_folder, ignore_errors=True)
    return _own_folder
