"""Ranks inside workers: joining a process group, keeping in step, and launching local ones."""

import contextlib
import ctypes
import os
import select
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from pt2bench.errors import Unsupported
from pt2bench.measure import replies
from pt2bench.measure.wire import Message, Wire
from pt2bench.scenario import current_device

# The harness's own timeout ends a hang; and workers stand still for as long as others compile.
NEVER = timedelta(days=7)
POLL_SECONDS = 0.2

_control: Any = None


def join(store: dist.Store, rank: int, world_size: int, local_rank: int) -> None:
    global _control
    on_gpu = current_device() == "cuda"
    if on_gpu:
        if local_rank >= torch.cuda.device_count():
            raise Unsupported(f"rank {rank} has no GPU of its own; lower --world-size")
        torch.cuda.set_device(local_rank)
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(world_size), "LOCAL_RANK": str(local_rank)}
    backend = "nccl" if on_gpu else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=NEVER)
    # A group of its own, because a pipelined step returns with collectives still in flight.
    _control = dist.new_group(backend="gloo", timeout=NEVER)


def join_under_torchrun(prefix: str) -> None:
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=NEVER)
    rank, size, local = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    join(dist.PrefixStore(prefix, store), rank, size, local)


def rank() -> int:
    return 0 if _control is None else dist.get_rank()


def largest(value: float) -> float:
    """Over all ranks, which must take the same branches and as many steps. Also a barrier."""
    if _control is None:
        return value
    shared = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(shared, dist.ReduceOp.MAX, group=_control)
    return shared.item()


class LocalRanks:
    """Starts ranks with torchrun's own process launcher, and passes each request on to them."""

    def __init__(self, count: int, scratch: Path, serve: Callable[[Wire], None]) -> None:
        from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes

        folder = tempfile.mkdtemp(dir=scratch)
        self.store = f"{folder}/store"
        pairs = [socket.socketpair() for _ in range(count)]
        self.wires = [Wire(ours) for ours, _ in pairs]
        loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        self.context = start_processes(
            name="pt2bench",
            entrypoint=_rank_main,
            args={rank: (serve, theirs) for rank, (_, theirs) in enumerate(pairs)},
            envs={rank: loopback | {"LOCAL_WORLD_SIZE": str(count)} for rank in range(count)},
            logs_specs=DefaultLogsSpecs(log_dir=folder),
            start_method="fork",
        )
        self.pids = self.context.pids()

    def call(self, request: Message) -> Message:
        for rank, wire in enumerate(self.wires):
            own = {"store": self.store, "rank": rank, "size": len(self.wires)}
            wire.send(request | own if request["do"] == "join" else request)
        answered: dict[int, Message] = {}
        while waiting := {w.connection: r for r, w in enumerate(self.wires) if r not in answered}:
            for ready in select.select(list(waiting), [], [], POLL_SECONDS)[0]:
                with contextlib.suppress(EOFError):
                    answered[waiting[ready]] = self.wires[waiting[ready]].receive() or {}
            answered |= self._deaths()
            # The others may be waiting for the failed rank, and would never answer.
            if any("failure" in r and not replies.is_echo(r) for r in answered.values()):
                break
        return replies.merge(answered)

    def _deaths(self) -> dict[int, Message]:
        deaths = {}
        for rank, pid in self.pids.items():
            if end := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                how = f"exited with status {end.si_status}"
                if end.si_code != os.CLD_EXITED:
                    how = f"was killed by {signal.Signals(end.si_status).name}"
                deaths[rank] = {"failure": "error", "reason": f"the process {how}"}
        return deaths


def _rank_main(serve: Callable[[Wire], None], connection: socket.socket) -> None:
    if sys.platform == "linux":  # The launcher asks for SIGINT, which a stopped rank never acts on.
        ctypes.CDLL(None).prctl(1, int(signal.SIGKILL), 0, 0, 0)
    serve(Wire(connection))
