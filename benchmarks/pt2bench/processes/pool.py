"""A place to run workers: an interpreter, a device, scratch space and what is known to work."""

import contextlib
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pt2bench.environment import stack
from pt2bench.environment.devices import DEVICES
from pt2bench.errors import InputError
from pt2bench.processes.handles import SET_UP_SECONDS, Callee, Failure, ForkServer, Worker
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
        self._environment = {k: v for k, v in os.environ.items() if k not in CACHE_VARIABLES}
        self._environment |= {DEVICE_VARIABLE: device, SCRATCH_VARIABLE: str(self.scratch)}
        self._environment |= {**(environment or {}), **self.device.environment}
        self._servers: dict[bool, ForkServer] = {}
        self._problems: dict[str, str | None] = {}
        self._set_up: list[tuple[str, Message]] = []
        self._bandwidth: float | None = None
        self.cluster_worker: Callable[[float], Callee] | None = None

    def _server(self, interpreted: bool = False) -> ForkServer:
        """Triton reads TRITON_INTERPRET on import, so its interpreter has a server of its own."""
        server = self._servers.get(interpreted)
        if server is None or not server.alive:
            if server:
                server.close()
            environment = {**self._environment, "TRITON_INTERPRET": str(int(interpreted))}
            server = ForkServer(self.python, environment, self.scratch, self.cwd)
            self._servers[interpreted] = server
            if self.device.survives_fork:
                server.call("preload", modules=["pt2bench.measure.worker"])
            for action, arguments in [] if interpreted else self._set_up:
                server.call(action, **arguments)
        return server

    def _set_up_server(self, action: str, **arguments: Any) -> Message:
        reply = self._server().call(action, **arguments)
        self._set_up.append((action, arguments))
        return reply

    def worker(self, timeout: float = SET_UP_SECONDS, *, interpreted: bool = False) -> Worker:
        worker = Worker(self._server(interpreted), timeout)
        worker.call("configure", threads=self.threads)
        return worker

    def ranks(self, count: int, timeout: float) -> Callee:
        """A worker that stands for `count` ranks, which share this machine's threads."""
        if self.cluster_worker:
            return self.cluster_worker(timeout)
        worker = Worker(self._server(), timeout)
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
        """The workers' `versions` and `gpu`."""
        try:
            return self.ask("describe")
        except Failure as failure:
            raise InputError(f"cannot start torch workers: {failure.reason}") from None

    def problem(self, needs: Iterable[str]) -> str | None:
        """Why one of `needs` is not met, with the mend. `backend:NAME` asks for a compiler."""
        for need in needs:
            if need not in self._problems:
                try:
                    self._problems[need] = self._probe(need)
                except Failure as failure:
                    raise InputError(f"cannot start torch workers: {failure.reason}") from None
            if self._problems[need]:
                return self._problems[need]
        return None

    def _probe(self, need: str) -> str | None:
        shared = self.device.survives_fork
        if need == "native" and not self.device.runs_native:
            return "the native kernels are for CPUs; use --device cpu"
        if backend := need.partition("backend:")[2]:
            request = self._set_up_server if shared else self.ask
            return request("warm_up", backend=backend)["problem"]
        try:  # In a worker first: a mismatched extension may crash on import.
            problem = self.ask("probe", need=need)["problem"]
        except Failure as failure:
            mend = stack.mend(need, self.facts["versions"]["torch"], self.device.fbgemm_wheel)
            return f"{need} is not usable ({failure.reason}). {mend}"
        if shared and not problem:
            self._set_up_server("preload", modules=stack.MODULES.get(need, ()))
        return problem

    def bandwidth(self) -> float:
        if self._bandwidth is None:
            self._bandwidth = self.ask("bandwidth")["bytes_per_s"]
        return self._bandwidth

    def restart(self) -> None:
        """Have the next worker come from a new server, with a new address layout and hash seed."""
        while self._servers:
            self._servers.popitem()[1].close()

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()
        shutil.rmtree(self.scratch, ignore_errors=True)
