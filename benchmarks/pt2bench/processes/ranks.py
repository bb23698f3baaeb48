"""Local ranks. A worker launches them, and then stands for them all."""

import contextlib
import os
import select
import signal
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

from pt2bench.processes import replies
from pt2bench.processes.family import tie_to_parent
from pt2bench.processes.wire import Message, Wire

POLL_SECONDS = 0.2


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
    tie_to_parent(signal.SIGKILL)  # The launcher asks for SIGINT, which a stopped rank ignores.
    serve(Wire(connection))
