"""The fork server: imports torch and sets up the toolchain once, then forks each worker.

It stays on one thread and off the GPU, because a fork after OpenMP or CUDA has run hangs.
"""

import contextlib
import ctypes
import faulthandler
import gc
import os
import shutil
import signal
import socket
import sys
import traceback
from pathlib import Path

import torch

from pt2bench.environment import toolchain
from pt2bench.processes.family import children, kill_child, tie_to_parent
from pt2bench.processes.wire import Message, Wire

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


class Server:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.workers: set[int] = set()

    def preload(self, modules: list[str]) -> Message:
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
            _become_worker(descriptor, log)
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


def _become_worker(descriptor: int, log: str) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tie_to_parent(signal.SIGKILL)
    with contextlib.suppress(OSError):  # When memory runs out, the kernel should pick a worker.
        Path("/proc/self/oom_score_adj").write_text("1000")
    with Path(log).open("ab") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
    faulthandler.enable()
    _steady_the_allocator()
    from pt2bench.processes.serving import serve

    serve(Wire(socket.socket(fileno=descriptor)))


def _steady_the_allocator() -> None:
    """Fix glibc's two moving thresholds where a long job's would end up at best.

    Left alone, they make one process fault its temporaries in on every step and spare another,
    which set identical code up to twofold apart.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def main(descriptor: int, scratch: str) -> None:
    parent = os.getppid()
    server = Server(Wire(socket.socket(fileno=descriptor)))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        tie_to_parent(signal.SIGTERM)
        torch.set_num_threads(1)
        while request := server.wire.receive():
            server.wire.send(getattr(server, request.pop("do"))(**request))
    except (EOFError, ConnectionError, SystemExit):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        server.workers.clear()
        server.kill_strays()
        if os.getppid() != parent:  # It was killed, and cannot tidy up.
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)
