"""A place to run workers: an interpreter, a device, scratch space and what is known to work."""

import contextlib
import functools
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pt2bench.data import handover
from pt2bench.environment import stack
from pt2bench.environment.devices import DEVICES
from pt2bench.errors import InputError
from pt2bench.processes.handles import SET_UP_SECONDS, Callee, Failure, ForkServer, Parent, Worker
from pt2bench.processes.wire import Message
from pt2bench.scenario import DEVICE_VARIABLE, SCRATCH_VARIABLE

# Any of these would let a cold compile find earlier work, or a warm one lose it.
CACHE_VARIABLES = (
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES",
    "TORCH_COMPILE_FORCE_DISABLE_CACHES",
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE",
    "TORCH_COMPILE_JOB_ID",
)


@contextlib.contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise InputError(f"cannot start torch workers: {failure.reason}") from None


class WorkerPool:
    def __init__(
        self,
        device: str,
        threads: int,
        *,
        python: str = sys.executable,
        cwd: Path | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.device = DEVICES[device]
        self.threads = threads
        self.python = python
        self.cwd = cwd or Path.cwd()
        self.scratch = Path(tempfile.mkdtemp(prefix="pt2bench-"))
        handover.offer(self.scratch)
        self._environment = {k: v for k, v in os.environ.items() if k not in CACHE_VARIABLES}
        self._environment |= {DEVICE_VARIABLE: device, SCRATCH_VARIABLE: str(self.scratch)}
        self._environment["OPENBLAS_NUM_THREADS"] = str(threads)  # numpy's, which torch cannot set.
        self._environment |= {**(environment or {}), **self.device.environment}
        self._servers: dict[bool, ForkServer] = {}
        self._problems: dict[str, str | None] = {}
        preloaded = ["pt2bench.measure.worker"] if self.device.survives_fork else []
        self._set_up: list[tuple[str, Message]] = [("preload", {"modules": preloaded})]
        self._steps_done: dict[bool, int] = {}
        self._preloaded: set[str] = set()
        self.sources: dict[str, int] = {}
        """By file, the digest of the code as this run first saw it."""
        self.cluster_worker: Callable[[float], Callee] | None = None

    def _launch(self, interpreted: bool) -> ForkServer:
        """Triton reads TRITON_INTERPRET on import, so its interpreter has a server of its own."""
        server = self._servers.get(interpreted)
        if server is None or not server.alive:
            if server:
                server.close()
            environment = {**self._environment, "TRITON_INTERPRET": str(int(interpreted))}
            server = ForkServer(self.python, environment, self.scratch, self.cwd)
            self._servers[interpreted] = server
            self._steps_done[interpreted] = 0
        return server

    def _server(self, interpreted: bool = False) -> ForkServer:
        """Ready to fork: a new one first repeats the set-up of the one before."""
        server = self._launch(interpreted)
        for action, arguments in self._set_up[
            self._steps_done[interpreted] : 1 if interpreted else None
        ]:
            server.call(action, **arguments)
            self._steps_done[interpreted] += 1
        return server

    def _set_up_server(self, action: str, **arguments: Any) -> Message:
        reply = self._server().call(action, **arguments)
        self._set_up.append((action, arguments))
        self._steps_done[False] += 1
        return reply

    def worker(
        self,
        timeout: float = SET_UP_SECONDS,
        *,
        interpreted: bool = False,
        parent: Parent | None = None,
    ) -> Worker:
        worker = Worker(parent or self._server(interpreted), timeout, self.require_unedited)
        worker.call("configure", threads=self.threads)
        return worker

    def ranks(self, count: int, timeout: float) -> Callee:
        """A worker that stands for `count` ranks, which share this machine's threads."""
        if self.cluster_worker:
            return self.cluster_worker(timeout)
        worker = Worker(self._server(), timeout, self.require_unedited)
        try:
            worker.call("launch", count=count)
            worker.call("configure", threads=max(1, self.threads // count))
            worker.call("join")
        except BaseException:
            worker.close()
            raise
        return worker

    def ask(self, action: str, **arguments: Any) -> Message:
        with contextlib.closing(self.worker()) as worker:
            return worker.call(action, **arguments)

    @functools.cached_property
    def facts(self) -> Message:
        """The workers' `versions`, `gpu`, `backends` and `wire`."""
        with _starting():
            return self.ask("describe")

    @property
    def wire_version(self) -> int:
        return self.facts.get("wire", 1)

    def prepare(self, needs: Iterable[str], interpreter: bool = False) -> None:
        """Probe and preload, all at once. `backend:NAME` asks for a compiler."""
        if interpreter:
            self._launch(interpreted=True)
        new = [need for need in dict.fromkeys(needs) if need not in self._problems]
        if "native" in new and not self.device.runs_native:
            self._problems["native"] = "the native kernels are for CPUs; use --device cpu"
            new.remove("native")
        backends = [need for need in new if need.startswith("backend:")]
        request = self._set_up_server if self.device.survives_fork else self.ask
        with _starting(), contextlib.ExitStack() as workers:
            # In workers first: a mismatched extension may crash on import.
            probes = {need: self.worker() for need in new if need not in backends}
            for need, worker in probes.items():
                workers.callback(worker.close)
                worker.send("probe", need=need)
            for need in backends:
                self._problems[need] = request("warm_up", backend=need.partition(":")[2])["problem"]
            for need, worker in probes.items():
                self._problems[need] = self._verdict(need, worker)
                if self.device.survives_fork and not self._problems[need]:
                    self._set_up_server("preload", modules=stack.MODULES.get(need, ()))
            if interpreter:
                self._server(interpreted=True)

    def preload(self, modules: Sequence[str]) -> None:
        """Import in the server what a worker has shown that all will need."""
        if self.device.survives_fork and (new := [m for m in modules if m not in self._preloaded]):
            self._preloaded.update(new)
            self._set_up_server("try_to_preload", modules=new)

    def _verdict(self, need: str, probe: Worker) -> str | None:
        try:
            return probe.receive()["problem"]
        except Failure as failure:
            mend = stack.mend(need, self.facts["versions"]["torch"], self.device.fbgemm_wheel)
            return f"{need} is not usable ({failure.reason}). {mend}"

    def problem(self, needs: Sequence[str]) -> str | None:
        """Why one of `needs` is not met, with the mend."""
        self.prepare(needs)
        return next(filter(None, map(self._problems.get, needs)), None)

    def require_unedited(self, digests: Mapping[str, int]) -> None:
        for file, digest in digests.items():
            if self.sources.setdefault(file, digest) != digest:
                raise InputError(
                    f"{file} was edited during the run, so its processes would not all measure "
                    "the same code; the rows from before the edit are stored"
                )

    @functools.cached_property
    def bandwidth(self) -> float | None:
        try:
            return self.ask("bandwidth")["bytes_per_s"]
        except Failure as failure:
            warnings.warn(f"memory bandwidth was not measured: {failure.reason}", stacklevel=1)
            return None

    def renew(self) -> None:
        """Start a new server, whose libraries lie at other addresses, without waiting for it."""
        self._end_servers()
        self._launch(interpreted=False)

    def _end_servers(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        self._end_servers()
        shutil.rmtree(self.scratch, ignore_errors=True)
