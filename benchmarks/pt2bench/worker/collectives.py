"""Joins a process group, and keeps its ranks in step."""

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from pt2bench.environment.devices import this_device
from pt2bench.errors import Unsupported

# The harness's own timeout ends a hang; and workers stand still for as long as others compile.
NEVER = timedelta(days=7)

_control_group: Any = None


def join(store: dist.Store, rank: int, world_size: int, local_rank: int) -> None:
    global _control_group
    if not this_device().claim(local_rank):
        raise Unsupported(f"rank {rank} has no GPU of its own; lower --world-size")
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(world_size), "LOCAL_RANK": str(local_rank)}
    backend = this_device().collectives
    dist.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=NEVER)
    # A group of its own, because a pipelined step returns with collectives still in flight.
    _control_group = dist.new_group(backend="gloo", timeout=NEVER)


def join_under_torchrun(prefix: str) -> None:
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=NEVER)
    join(
        dist.PrefixStore(prefix, store),
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
        local_rank=int(os.environ["LOCAL_RANK"]),
    )


def is_joined() -> bool:
    return _control_group is not None


def rank() -> int:
    return 0 if _control_group is None else dist.get_rank()


def largest(value: float) -> float:
    """Return the largest value of any rank. Every rank must call it, and waits for the others."""
    if _control_group is None:
        return value
    shared = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(shared, dist.ReduceOp.MAX, group=_control_group)
    return shared.item()


def on_any_rank(condition: bool) -> bool:
    """Return whether the condition holds on any rank, so that all can take the same branch."""
    return bool(largest(condition))


def barrier() -> None:
    """Wait until every rank is here."""
    largest(0)
