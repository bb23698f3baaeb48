"""The driver reads a user's data once, and its workers load the arrays that it made."""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pt2bench.environment.machine import available_memory
from pt2bench.errors import InputError
from pt2bench.paths import stamp
from pt2bench.scenario import SCRATCH_VARIABLE
from pt2bench.units import human_bytes

Arrays = dict[str, np.ndarray]
LINK = "arrays-1"  # Numbered, because under `bench ab` the workers may be of another release.
_own_folder = Path(tempfile.gettempdir(), f"pt2bench-arrays-{uuid.uuid4().hex}")


def offer(scratch: Path) -> None:
    (scratch / LINK).symlink_to(_own_folder)


def read_once(read: Callable[..., Arrays], data: str, *options: Any) -> Arrays:
    """`read(path, *options)`. Only a worker on another machine calls it a second time."""
    try:
        key = repr((read.__module__, read.__name__, stamp(Path(data)), options))
        name = hashlib.sha256(key.encode()).hexdigest() + ".npz"
        for folder in (_own_folder, Path(os.environ.get(SCRATCH_VARIABLE, _own_folder), LINK)):
            if (folder / name).exists():
                with np.load(folder / name) as stored:
                    return dict(stored)
        arrays = read(Path(data), *options)
    except MemoryError:
        free = human_bytes(available_memory())
        raise InputError(f"out of memory reading {data}, with {free} free; pass a sample") from None
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {data}: {cause}") from None
    except InputError as error:
        raise InputError(f"{Path(data).name}: {error}") from None
    if SCRATCH_VARIABLE not in os.environ:
        np.savez(_made_folder() / name, allow_pickle=False, **arrays)
    return arrays


@functools.cache
def _made_folder() -> Path:
    _own_folder.mkdir(0o700)
    atexit.register(shutil.rmtree, _own_folder, ignore_errors=True)
    return _own_folder
