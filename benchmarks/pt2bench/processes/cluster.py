"""Under `torchrun`: rank 0 drives the run, and the others repeat its requests on own workers."""

import contextlib
import itertools
import time
from datetime import timedelta
from typing import Any

from pt2bench import protocol
from pt2bench.errors import InputError
from pt2bench.processes import replies
from pt2bench.processes.handles import POLL_SECONDS, SET_UP_SECONDS, Failure, Worker, accepted
from pt2bench.processes.pool import WorkerPool
from pt2bench.protocol import ReplyT, RequestFor

GRACE_SECONDS = 30
Order = protocol.OpenWorker | protocol.CallWorker | protocol.CloseWorker | protocol.Dismiss


class Cluster:
    """Orders and replies travel through torchrun's key-value store."""

    def __init__(self, pool: WorkerPool) -> None:
        import torch.distributed as dist

        wait = timedelta(seconds=SET_UP_SECONDS)
        store, self.rank, self.size = next(dist.rendezvous("env://", timeout=wait))
        self.store = dist.PrefixStore("pt2bench", store)
        self.pool = pool
        self._numbers = itertools.count()
        self._worker_ids = itertools.count()
        self._workers: dict[int, Worker] = {}
        self._lost: int | None = None

    def gather(self, order: Order, patience: float) -> protocol.Message:
        """Carry out `order` on every rank, and return one reply for all. Rank 0 calls this."""
        if self._lost is not None:
            raise Failure("error", f"rank {self._lost} no longer answers")
        number = next(self._numbers)
        deadline = time.monotonic() + patience + GRACE_SECONDS
        self._post(f"order/{number}", order)
        responses = {0: protocol.Response(self._carry_out(order))}
        for rank in range(1, self.size):
            reply = self._wait_for(f"reply/{number}/{rank}", deadline)
            if reply is None:
                self._lost = rank
                reply = protocol.Failed("timeout", "no answer")
            responses[rank] = protocol.Response(reply)
        return replies.merge(responses).reply

    def follow(self) -> None:
        """Obey until rank 0 is done, or its store is gone. The other ranks call this."""
        for number in self._numbers:
            order = self._wait_for(f"order/{number}", float("inf"))
            self._post(f"reply/{number}/{self.rank}", self._carry_out(order))
            if isinstance(order, protocol.Dismiss):
                return

    def worker(self, timeout: float) -> "ClusterWorker":
        return ClusterWorker(self, next(self._worker_ids), timeout)

    def dismiss(self) -> None:
        if self._lost is None:
            self.gather(protocol.Dismiss(), patience=0)

    def _post(self, key: str, message: protocol.Message) -> None:
        self.store.set(key, protocol.encode(message).decode())

    def _wait_for(self, key: str, deadline: float) -> Any:
        """Return the message under `key`, or None at the deadline."""
        pause = 0.001
        while not self.store.check([key]):
            if time.monotonic() > deadline:
                return None
            pause = min(2 * pause, POLL_SECONDS / 10)
            time.sleep(pause)
        return protocol.decode(self.store.get(key))

    def _carry_out(self, order: Order) -> protocol.Message:
        if isinstance(order, protocol.Dismiss):
            return protocol.Done()
        if isinstance(order, protocol.CloseWorker):
            self._close(order.worker)
            return protocol.Done()
        try:
            return self._call(order)
        except Failure as failure:
            failed = protocol.Failed(failure.status, failure.reason, failure.counts)
        except InputError as error:
            failed = protocol.Failed("input", str(error))
        self._close(order.worker)  # At once, which breaks the other ranks out of their collectives.
        return failed

    def _call(self, order: protocol.OpenWorker | protocol.CallWorker) -> protocol.Message:
        if isinstance(order, protocol.CallWorker):
            return self._workers[order.worker].call(order.request)
        worker = self.pool.worker(order.timeout)
        self._workers[order.worker] = worker
        return worker.call(protocol.JoinUnderTorchrun(prefix=f"group/{order.worker}"))

    def _close(self, number: int) -> None:
        if number in self._workers:
            self._workers.pop(number).close()


class ClusterWorker:
    """One worker on each rank, behind the interface of a single one."""

    def __init__(self, cluster: Cluster, number: int, timeout: float) -> None:
        self.cluster = cluster
        self.number = number
        self.timeout = timeout
        self.is_open = True
        self._order(protocol.OpenWorker(number, timeout))

    def call(self, request: RequestFor[ReplyT]) -> ReplyT:
        return self._order(protocol.CallWorker(self.number, request))

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            with contextlib.suppress(Failure):
                self._order(protocol.CloseWorker(self.number))

    def _order(self, order: Order) -> Any:
        return accepted(self.cluster.gather(order, self.timeout))
