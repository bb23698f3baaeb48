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

from pt2bench import protocol
from pt2bench.data import handover
from pt2bench.environment import stack
from pt2bench.environment.devices import DEVICES
from pt2bench.errors import InputError
from pt2bench.processes.handles import (
    SET_UP_SECONDS,
    Callee,
    Failure,
    ForkServer,
    Parent,
    Worker,
    run_to_its_end,
)
from pt2bench.protocol import ReplyT, RequestFor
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
        self._environment = self._variables(environment or {})
        self._servers: dict[bool, ForkServer] = {}
        """By whether it runs Triton's interpreter."""
        self._problems: dict[str, str | None] = {}
        preloaded = ["pt2bench.processes.serving"] if self.device.survives_fork else []
        self._set_up: list[RequestFor[Any]] = [protocol.Preload(preloaded)]
        """What a new server must be asked, in order, to become like the present one."""
        self._steps_done: dict[bool, int] = {}
        self._preloaded: set[str] = set()
        self.sources: dict[str, int] = {}
        """By file, the digest of the code as this run first saw it."""
        self.cluster_worker: Callable[[float], Callee] | None = None

    def _variables(self, of_the_side: Mapping[str, str]) -> dict[str, str]:
        variables = {
            name: value for name, value in os.environ.items() if name not in CACHE_VARIABLES
        }
        variables[DEVICE_VARIABLE] = self.device.name
        variables[SCRATCH_VARIABLE] = str(self.scratch)
        variables["OPENBLAS_NUM_THREADS"] = str(self.threads)  # numpy's, which torch cannot set.
        return {**variables, **of_the_side, **self.device.environment}

    def _launch(self, interpreted: bool) -> ForkServer:
        """Triton reads TRITON_INTERPRET on import, so its interpreter has a server of its own."""
        server = self._servers.get(interpreted)
        if server is not None and server.alive:
            return server
        if server is not None:
            server.close()
        environment = {**self._environment, "TRITON_INTERPRET": "1" if interpreted else "0"}
        server = ForkServer(self.python, environment, self.scratch, self.cwd)
        self._servers[interpreted] = server
        self._steps_done[interpreted] = 0
        return server

    def _server(self, interpreted: bool = False) -> ForkServer:
        """Return a server that is ready to fork. The interpreter's needs only the first step."""
        server = self._launch(interpreted)
        steps = self._set_up[:1] if interpreted else self._set_up
        for request in steps[self._steps_done[interpreted] :]:
            server.call(request)
            self._steps_done[interpreted] += 1
        return server

    def _set_up_server(self, request: RequestFor[ReplyT]) -> ReplyT:
        reply = self._server().call(request)
        self._set_up.append(request)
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
        worker.call(protocol.SetThreads(self.threads))
        return worker

    def ranks(self, count: int, timeout: float) -> Callee:
        """Return a worker that stands for `count` ranks, which share this machine's threads."""
        if self.cluster_worker:
            return self.cluster_worker(timeout)
        worker = Worker(self._server(), timeout, self.require_unedited)
        try:
            worker.call(protocol.LaunchRanks(count))
            worker.call(protocol.SetThreads(max(1, self.threads // count)))
        except BaseException:
            worker.close()
            raise
        return worker

    def ask(self, request: RequestFor[ReplyT]) -> ReplyT:
        """Send one request to a new worker."""
        with contextlib.closing(self.worker()) as worker:
            return worker.call(request)

    def run_module(
        self, module: str, argument: str, variables: Mapping[str, str], timeout: float
    ) -> None:
        """Run a module in a new interpreter, which inherits nothing from the server."""
        command = [self.python, "-P", "-m", module, argument]
        environment = {**self._environment, **variables}
        run_to_its_end(command, environment, self.scratch, self.cwd, timeout)

    @functools.cached_property
    def stack(self) -> protocol.Stack:
        with _starting():
            return self.ask(protocol.DescribeStack())

    def prepare(self, needs: Iterable[str], interpreter: bool = False) -> None:
        """Probe and preload, all at once. `backend:NAME` asks for a compiler."""
        if interpreter:
            self._launch(interpreted=True)
        new = [need for need in dict.fromkeys(needs) if need not in self._problems]
        if "native" in new and not self.device.runs_native:
            self._problems["native"] = "the native kernels are for CPUs; use --device cpu"
            new.remove("native")
        backends = [need for need in new if need.startswith("backend:")]
        libraries = [need for need in new if need not in backends]
        with _starting(), contextlib.ExitStack() as workers:
            # In workers first, because a mismatched extension may crash on import.
            probes = {}
            for need in libraries:
                probes[need] = workers.enter_context(contextlib.closing(self.worker()))
                probes[need].send(protocol.ProbeNeed(need))
            for need in backends:
                self._problems[need] = self._warm_up(need.removeprefix("backend:"))
            for need, worker in probes.items():
                self._problems[need] = self._problem_found_by(worker, need)
                if self.device.survives_fork and not self._problems[need]:
                    self._set_up_server(protocol.Preload(list(stack.MODULES.get(need, ()))))
            if interpreter:
                self._server(interpreted=True)

    def _warm_up(self, backend: str) -> str | None:
        request = protocol.WarmUpCompiler(backend)
        if self.device.survives_fork:
            return self._set_up_server(request).problem
        return self.ask(request).problem

    def preload(self, modules: Sequence[str]) -> None:
        """Import in the server what a worker has shown that all will need."""
        new = [module for module in modules if module not in self._preloaded]
        if new and self.device.survives_fork:
            self._preloaded.update(new)
            self._set_up_server(protocol.Preload(new, may_fail=True))

    def _problem_found_by(self, probe: Worker, need: str) -> str | None:
        try:
            finding: protocol.Finding = probe.receive()
        except Failure as failure:
            fix = stack.fix_for(need, self.stack.versions["torch"], self.device.fbgemm_wheel)
            return f"{need} is not usable ({failure.reason}). {fix}"
        return finding.problem

    def problem(self, needs: Sequence[str]) -> str | None:
        """Say why one of `needs` is not met, and how to fix that."""
        self.prepare(needs)
        for need in needs:
            if self._problems[need]:
                return self._problems[need]
        return None

    def require_unedited(self, digests: Mapping[str, int]) -> None:
        for file, digest in digests.items():
            if self.sources.setdefault(file, digest) != digest:
                raise InputError(
                    f"{file} was edited during the run, so its processes would not all measure "
                    "the same code; the rows from before the edit are stored"
                )

    @functools.cached_property
    def bandwidth(self) -> float | None:
        return self._peak_rate(protocol.MeasureBandwidth(), "memory bandwidth")

    @functools.cached_property
    def matmul_rate(self) -> float | None:
        return self._peak_rate(protocol.MeasureMatmulRate(), "the matmul rate")

    def _peak_rate(self, request: protocol.RequestFor[protocol.Rate], name: str) -> float | None:
        try:
            return self.ask(request).per_second
        except Failure as failure:
            warnings.warn(f"{name} was not measured: {failure.reason}", stacklevel=1)
            return None

    def renew(self) -> None:
        """Start a new server, whose libraries lie at other addresses, without waiting for it."""
        self._end_servers()
        self.launch()

    def launch(self) -> None:
        """Start the server, without waiting for it."""
        self._launch(interpreted=False)

    @property
    def is_alive(self) -> bool:
        return bool(self._servers) and all(server.alive for server in self._servers.values())

    def delete_workers_logs(self) -> None:
        in_use = {server.log for server in self._servers.values()}
        for log in set(self.scratch.glob("*.log")) - in_use:
            log.unlink()

    def _end_servers(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        self._end_servers()
        shutil.rmtree(self.scratch, ignore_errors=True)
