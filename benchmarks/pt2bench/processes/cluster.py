"""Under `torchrun`: rank 0 drives the run, and the others repeat its requests on own workers."""

import contextlib
import itertools
import json
import time
from datetime import timedelta
from typing import Any

from pt2bench.errors import InputError
from pt2bench.processes import replies
from pt2bench.processes.handles import POLL_SECONDS, SET_UP_SECONDS, Failure, Worker, accepted
from pt2bench.processes.pool import WorkerPool
from pt2bench.processes.wire import Message

GRACE_SECONDS = 30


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

    def gather(self, order: Message, patience: float) -> Message:
        """On rank 0: carry out `order` on every rank."""
        if self._lost is not None:
            raise Failure("error", f"rank {self._lost} no longer answers")
        number = next(self._numbers)
        deadline = time.monotonic() + patience + GRACE_SECONDS
        self.store.set(f"order/{number}", json.dumps(order))
        answers = {0: self._carry_out(order)}
        for rank in range(1, self.size):
            if (answer := self._await(f"reply/{number}/{rank}", deadline)) is None:
                self._lost, answer = rank, {"failure": "timeout", "reason": "no answer"}
            answers[rank] = answer
        return replies.merge(answers)

    def follow(self) -> None:
        """On the other ranks: obey until rank 0 is done, or its store is gone."""
        for number in self._numbers:
            order = self._await(f"order/{number}", float("inf"))
            assert order is not None
            self.store.set(f"reply/{number}/{self.rank}", json.dumps(self._carry_out(order)))
            if order["do"] == "done":
                return

    def worker(self, timeout: float) -> "ClusterWorker":
        return ClusterWorker(self, next(self._worker_ids), timeout)

    def dismiss(self) -> None:
        if self._lost is None:
            self.gather({"do": "done"}, 0)

    def _await(self, key: str, deadline: float) -> Message | None:
        pause = 0.001
        while not self.store.check([key]):
            if time.monotonic() > deadline:
                return None
            time.sleep(pause := min(2 * pause, POLL_SECONDS / 10))
        return json.loads(self.store.get(key))

    def _carry_out(self, order: Message) -> Message:
        arguments = dict(order)
        action, number = arguments.pop("do"), arguments.pop("worker", -1)
        try:
            if action == "open":
                self._workers[number] = self.pool.worker(arguments["timeout"])
                return self._workers[number].call("join_under_torchrun", prefix=f"group/{number}")
            if action not in ("close", "done"):
                return self._workers[number].call(action, **arguments)
            reply = {}
        except Failure as failure:
            reply = {"failure": failure.status, "reason": failure.reason, "counts": failure.counts}
        except InputError as error:
            reply = {"failure": "input", "reason": str(error)}
        # At once after a failure too, which breaks the other ranks out of their collectives.
        if worker := self._workers.pop(number, None):
            worker.close()
        return reply


class ClusterWorker:
    """One worker on each rank, behind the interface of a single one."""

    def __init__(self, cluster: Cluster, number: int, timeout: float) -> None:
        self.cluster = cluster
        self.number = number
        self.timeout = timeout
        self.open = True
        self.call("open", timeout=timeout)

    def call(self, action: str, **arguments: Any) -> Message:
        order = {"do": action, "worker": self.number, **arguments}
        return accepted(self.cluster.gather(order, self.timeout))

    def close(self) -> None:
        if self.open:
            self.open = False
            with contextlib.suppress(Failure):
                self.call("close")
