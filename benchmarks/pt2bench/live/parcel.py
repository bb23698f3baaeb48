"""Reads a parcel, in a worker. Each load of a part gives a new copy of it."""

import functools
import os
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from pt2bench.environment import torch_objects
from pt2bench.errors import InputError, first_lines
from pt2bench.live import own_code
from pt2bench.live.label import INPUTS, LABEL, SURROUNDINGS, TENSORS, Label
from pt2bench.registry import parcel_folder


class Parcel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.label: Label = pickle.loads((folder / LABEL).read_bytes())

    def enter(self) -> None:
        """Make this process like the caller."""
        os.chdir(self.label.cwd)
        sys.path[:] = self.label.import_path
        for name, value in self.label.variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        own_code.install(self.label.modules)
        self.load(SURROUNDINGS)
        if self.label.inputs_have_own_code:  # A stored stream refers to their classes by name.
            self.load(INPUTS)

    def load(self, part: str, shared: Mapping[Any, Any] | None = None) -> Any:
        """Return a new copy of a part. `shared` holds the objects that it was packed without."""
        pickles = self.folder / self.label.file_of(part)
        try:
            with pickles.open("rb") as file, (self.folder / TENSORS).open("rb") as raw:
                return _Unpickler(file, raw, shared or {}).load_all()
        except (InputError, MemoryError):
            raise
        except Exception as error:
            title = self.label.titles[part]
            raise InputError(
                f"{title} cannot be rebuilt in a worker: {first_lines(error)}"
            ) from error


@functools.cache
def opened() -> Parcel:
    """Return the present call's parcel, in a worker."""
    folder = parcel_folder()
    if folder is None:
        raise InputError("live objects exist only during the Python call that was given them")
    parcel = Parcel(folder)
    parcel.enter()
    return parcel


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], tensors: IO[bytes], shared: Mapping[Any, Any]) -> None:
        super().__init__(file)
        self._tensors = tensors
        self._shared = shared
        self._storages: dict[int, Any] = {}

    def load_all(self) -> Any:
        """Load the part, and then whatever it turned out to need, up to a None."""
        part = self.load()
        while self.load() is not None:
            pass
        return part

    def persistent_load(self, pid: Any) -> Any:
        match pid:
            case ("shared", key):
                return self._shared[key]
            case ("shared storage", key, dtype):
                return torch_objects.typed(self._shared[key].untyped_storage(), dtype)
            case ("storage", offset, size, device, dtype):
                if offset not in self._storages:
                    self._tensors.seek(offset)
                    self._storages[offset] = torch_objects.read_storage(self._tensors, size, device)
                return torch_objects.typed(self._storages[offset], dtype)
        raise pickle.UnpicklingError(f"unknown reference {pid}")
