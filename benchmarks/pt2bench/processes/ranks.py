"""Local ranks. A worker launches them, and then stands for them all."""

import contextlib
import os
import select
import signal
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

from pt2bench import protocol
from pt2bench.processes import replies
from pt2bench.processes.channel import Channel
from pt2bench.processes.process_tree import tie_to_parent

POLL_SECONDS = 0.2


class LocalRanks:
    """Starts ranks with torchrun's own process launcher, and passes each request on to them."""

    def __init__(self, count: int, scratch: Path, serve: Callable[[Channel], None]) -> None:
        from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes

        folder = tempfile.mkdtemp(dir=scratch)
        self.store = f"{folder}/store"
        pairs = [socket.socketpair() for _ in range(count)]
        self.channels = [Channel(ours) for ours, _ in pairs]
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

    def join(self) -> protocol.Response:
        for rank, channel in enumerate(self.channels):
            channel.send(protocol.JoinRanks(self.store, rank, size=len(self.channels)))
        return self._gather()

    def call(self, request: protocol.Message) -> protocol.Response:
        for channel in self.channels:
            channel.send(request)
        return self._gather()

    def _gather(self) -> protocol.Response:
        responses: dict[int, protocol.Response] = {}
        # After a failure the others may be waiting for that rank, and would never answer.
        while len(responses) < len(self.channels) and not _has_own_failure(responses):
            waiting = {
                channel.connection: rank
                for rank, channel in enumerate(self.channels)
                if rank not in responses
            }
            readable, _, _ = select.select(list(waiting), [], [], POLL_SECONDS)
            for connection in readable:
                rank = waiting[connection]
                with contextlib.suppress(EOFError):  # `_deaths` says why.
                    responses[rank] = self.channels[rank].receive()
            responses |= self._deaths()
        return replies.merge(responses)

    def _deaths(self) -> dict[int, protocol.Response]:
        deaths = {}
        for rank, pid in self.pids.items():
            end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if end is None:
                continue
            if end.si_code == os.CLD_EXITED:
                reason = f"the process exited with status {end.si_status}"
            else:
                reason = f"the process was killed by {signal.Signals(end.si_status).name}"
            deaths[rank] = protocol.Response(protocol.Failed("error", reason))
        return deaths


def _has_own_failure(responses: dict[int, protocol.Response]) -> bool:
    for response in responses.values():
        if isinstance(response.reply, protocol.Failed) and not replies.is_echo(response.reply):
            return True
    return False


def _rank_main(serve: Callable[[Channel], None], connection: socket.socket) -> None:
    tie_to_parent(signal.SIGKILL)  # The launcher asks for SIGINT, which a stopped rank ignores.
    serve(Channel(connection))
