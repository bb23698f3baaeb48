"""Forks workers and reaps them. The fork server does this, and so does a retired worker."""

import contextlib
import faulthandler
import gc
import os
import signal
import socket
import traceback
from collections.abc import Callable
from pathlib import Path

from pt2bench.environment import toolchain
from pt2bench.processes import layout
from pt2bench.processes.family import children, kill_child, tie_to_parent
from pt2bench.processes.wire import Message, Wire


class Forker:
    def __init__(self, wire: Wire, serve: Callable[[Wire], None]) -> None:
        self.wire = wire
        self.serve = serve
        self.workers: set[int] = set()

    def run(self) -> None:
        while request := self.wire.receive():
            self.wire.send(getattr(self, request.pop("do"))(**request))

    def preload(self, modules: list[str]) -> Message:
        toolchain.preload(modules)
        return {}

    def try_to_preload(self, modules: list[str]) -> Message:
        with contextlib.suppress(Exception):  # Then each worker imports the rest itself.
            toolchain.preload(modules)
        return {}

    def warm_up(self, backend: str) -> Message:
        return {"problem": toolchain.warm_up(backend, "cpu")}

    def fork(self, log: str) -> Message:
        descriptor = self.wire.descriptors.pop()
        gc.freeze()  # Or each worker's collector would copy every page of the shared heap.
        if pid := os.fork():
            os.close(descriptor)
            self.workers.add(pid)
            return {"pid": pid}
        try:
            self.wire.connection.close()
            _become_worker(log)
            layout.run_in_a_new_layout(lambda: self.serve(Wire(socket.socket(fileno=descriptor))))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def reap(self, pid: int) -> Message:
        """End a worker and all that it started; give its exit code."""
        self.workers.discard(pid)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        code = kill_child(pid)
        self.kill_strays()
        return {"code": code}

    def kill_strays(self) -> None:
        while strays := children() - self.workers:
            for pid in strays:
                kill_child(pid)


def _become_worker(log: str) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tie_to_parent(signal.SIGKILL)
    with contextlib.suppress(OSError):  # When memory runs out, the kernel should pick a worker.
        Path("/proc/self/oom_score_adj").write_text("1000")
    with Path(log).open("ab") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
    faulthandler.enable()
    layout.steady_the_allocator()
