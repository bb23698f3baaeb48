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

_control: Any = None


def join(store: dist.Store, rank: int, world_size: int, local_rank: int) -> None:
    global _control
    if not this_device().claim(local_rank):
        raise Unsupported(f"rank {rank} has no GPU of its own; lower --world-size")
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(world_size), "LOCAL_RANK": str(local_rank)}
    backend = this_device().collectives
    dist.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=NEVER)
    # A group of its own, because a pipelined step returns with collectives still in flight.
    _control = dist.new_group(backend="gloo", timeout=NEVER)


def join_under_torchrun(prefix: str) -> None:
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=NEVER)
    rank, size, local = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    join(dist.PrefixStore(prefix, store), rank, size, local)


def is_joined() -> bool:
    return _control is not None


def rank() -> int:
    return 0 if _control is None else dist.get_rank()


def largest(value: float) -> float:
    """Over all ranks, which must take the same branches and as many steps. Also a barrier."""
    if _control is None:
        return value
    shared = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(shared, dist.ReduceOp.MAX, group=_control)
    return shared.item()
