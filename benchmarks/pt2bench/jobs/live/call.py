"""One Python call with live objects: its pool, and the parcel that takes them to the workers.

This module imports little, so that the server can start before the driver's slow imports do.
"""

import contextlib
import importlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

import psutil

from pt2bench import protocol, registry
from pt2bench.errors import InputError
from pt2bench.live import own_code, patches, tables
from pt2bench.live.own_code import package_of
from pt2bench.live.packer import Packer
from pt2bench.live.patches import Patch
from pt2bench.measure.request import Request, validate_options
from pt2bench.processes import kept_pool
from pt2bench.processes.handles import Failure
from pt2bench.processes.pool import WorkerPool
from pt2bench.progress import Progress
from pt2bench.scenario import torchrun_world_size

SLOW_IMPORTS = ("pt2bench.jobs.run", "pt2bench.results.frames", "scipy.special")
IN_EVERY_WORKER = ("pt2bench.live.trial", "pt2bench.environment.torch_settings", "cloudpickle")


class LiveCall:
    def __init__(self, pool: WorkerPool, packer: Packer) -> None:
        self.pool = pool
        self.packer = packer
        self.modes: Any = None
        """The caller's `torch_settings.Modes`, if it has imported torch."""
        if "torch" in sys.modules:
            from pt2bench.environment import torch_settings

            torch_settings.require_nothing_unsendable()
            self.modes = torch_settings.Modes.current()

    @property
    def code(self) -> dict[CodeType, str]:
        """The user's code that is sent, with the name of its module."""
        return self.packer.contents.code

    def send(self) -> None:
        """Finish the parcel, and make sure that a worker gets from it what the caller has."""
        self._require_the_device()
        self.packer.seal()
        with Progress("starting torch, and sending the objects").shown():
            self._start_server()
            self._send_patches()

    def _start_server(self) -> None:
        importing = threading.Thread(target=_import_the_driver)
        importing.start()
        try:
            _ = self.pool.stack  # It waits for the server, and says why if that cannot start.
        finally:
            importing.join()
        self.pool.preload(IN_EVERY_WORKER)
        self._preload_libraries()

    def _send_patches(self) -> None:
        try:
            packages, found = self._try_in_a_worker()
        except Failure as failure:
            raise InputError(f"a worker cannot load these objects: {failure.reason}") from None
        entries = list(tables.own_entries(packages, self.packer.own))
        if found or entries:
            self.packer.seal(found, entries)

    def _require_the_device(self) -> None:
        """The clock of one device does not wait for another's work."""
        others = self.packer.contents.devices - {"cpu", "meta", self.pool.device.name}
        if "cuda" in others:
            raise InputError('some of the tensors are on a GPU, so pass device="cuda"')
        if others:
            raise InputError(f"tensors on the device {min(others)} cannot be measured")

    @property
    def _named_libraries(self) -> list[str]:
        """The modules of libraries that the parcel refers to."""
        contents = self.packer.contents
        return sorted((contents.homes | contents.modules) - self.packer.own.keys())

    def _preload_libraries(self) -> None:
        """Import the slow ones in the server, which lacks the caller's additions to `sys.path`."""
        if "torch" not in sys.modules:
            return
        from pt2bench.environment.toolchain import MODEL_LIBRARIES

        files = own_code.package_files()
        usual = [name for name in MODEL_LIBRARIES if own_code.is_installed(files.get(name) or "")]
        self.pool.preload([one for one in self._named_libraries if package_of(one) in usual])

    def _require_same_libraries(self, in_worker: Mapping[str, str | None]) -> None:
        files = own_code.package_files()
        for package in sorted(set(map(package_of, self._named_libraries))):
            here = files.get(package)
            there = in_worker.get(package)
            if here and there and Path(here).resolve() != Path(there).resolve():
                raise InputError(
                    f"this process has {package} from {Path(here).parent}, but a worker gets it "
                    f"from {Path(there).parent}; set PYTHONPATH so that both get the first"
                )

    def _try_in_a_worker(self) -> tuple[set[str], list[Patch]]:
        """Have a worker load everything. Return the libraries in use, and the patches it lacks."""
        own = self.packer.own
        with contextlib.closing(self.pool.worker()) as worker:
            imported = worker.call(protocol.TryParcel()).packages
            self._require_same_libraries(imported)
            packages = set(imported) - sys.stdlib_module_names
            packages |= {package_of(name) for name in self.packer.contents.modules}
            suspects = list(patches.suspects(packages, own))
            places = [
                [one.module, one.kind, one.attribute, patches.origin_of(one.value)]
                for one in suspects
            ]
            differing = worker.call(protocol.CompareOrigins(places)).differing
        found = []
        for number, suspect in enumerate(suspects):
            if str(number) not in differing:
                patches.clear(suspect)
            elif patches.must_be_sent(suspect, differing[str(number)], own):
                found.append(suspect)
        return packages, found


def _import_the_driver() -> None:
    for module in SLOW_IMPORTS:
        importlib.import_module(module)


@contextlib.contextmanager
def live_call(options: Request) -> Iterator[LiveCall]:
    """Begin a call on the device and threads of `options`. Its parcel is deleted at the end."""
    validate_options(options)
    if torchrun_world_size():
        raise InputError("live objects cannot be measured under torchrun; put them in a file")
    variables = {name: os.environ.get(name) for name in kept_pool.PASSING_VARIABLES}
    with kept_pool.borrowed(options.device, options.thread_count) as pool:
        pool.sources = {}  # A file may have been edited since the last call.
        folder = pool.scratch / registry.PARCEL
        try:
            with contextlib.closing(Packer(folder, variables)) as packer:
                yield LiveCall(pool, packer)
        finally:
            registry.live_scenarios.clear()
            shutil.rmtree(folder, ignore_errors=True)


def callers_threads() -> int | None:
    """Return the count of threads that the caller has given torch, if it has."""
    if "torch" not in sys.modules:
        return None
    from pt2bench.environment import torch_settings

    allowed = len(os.sched_getaffinity(0))
    cores = psutil.cpu_count(logical=False) or allowed
    return torch_settings.chosen_threads({cores, allowed, os.cpu_count()})
