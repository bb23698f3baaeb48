"""Forks workers and reaps them. The fork server does this, and so does a parent worker."""

import contextlib
import faulthandler
import gc
import os
import signal
import socket
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from pt2bench import protocol
from pt2bench.environment import layout, toolchain
from pt2bench.processes.channel import Channel
from pt2bench.processes.process_tree import children, kill_child, tie_to_parent
from pt2bench.worker import sources


class Server:
    def __init__(self, channel: Channel, serve: Callable[[Channel], None]) -> None:
        """`serve` is what each new worker runs."""
        self.channel = channel
        self.serve = serve
        self.workers: set[int] = set()

    def run(self) -> None:
        while True:
            self.channel.send(self._carry_out(self.channel.receive()))

    def _carry_out(self, request: protocol.Message) -> protocol.Message:
        match request:
            case protocol.Fork():
                return self._fork(request.log)
            case protocol.Reap():
                return self._reap(request.pid)
            case protocol.Preload():
                return _preload(request)
            case protocol.WarmUpCompiler():
                return protocol.Finding(toolchain.warm_up(request.backend, "cpu"))
        raise TypeError(f"a server does not take {request}")

    def _fork(self, log: str) -> protocol.Forked:
        descriptor = self.channel.descriptors.pop()
        sources.imported_files()  # Once here, and not in each worker.
        gc.freeze()  # Or each worker's collector would copy every page of the shared heap.
        pid = os.fork()
        if pid == 0:
            self._run_as_worker(descriptor, log)
        os.close(descriptor)
        self.workers.add(pid)
        return protocol.Forked(pid)

    def _run_as_worker(self, descriptor: int, log: str) -> NoReturn:
        try:
            self.channel.connection.close()
            _become_worker(log)
            channel = Channel(socket.socket(fileno=descriptor))
            layout.run_in_a_new_layout(lambda: self.serve(channel))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self, pid: int) -> protocol.Reaped:
        self.workers.discard(pid)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        exit_code = kill_child(pid)
        self.kill_strays()
        return protocol.Reaped(exit_code)

    def kill_strays(self) -> None:
        """Kill adopted processes until none is left. Each may leave children of its own."""
        while True:
            strays = children() - self.workers
            if not strays:
                return
            for pid in strays:
                kill_child(pid)


def _preload(request: protocol.Preload) -> protocol.Done:
    try:
        toolchain.preload(request.modules)
    except Exception:
        if not request.may_fail:  # Otherwise each worker imports the rest itself.
            raise
    return protocol.Done()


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
