"""Ranks of which the last is the odd one out."""

import os
import signal
import time
from dataclasses import dataclass

from pt2bench import Scenario


@dataclass(frozen=True)
class Case:
    world_size: int = 2


scenario = Scenario("ranks", Case)


@scenario.batches
def batches(case):
    return [1.0, 2.0]


def summing(on_last_rank):
    import torch
    import torch.distributed as dist

    def step(x):
        total = torch.tensor(x * (dist.get_rank() + 1))
        last = dist.get_rank() == dist.get_world_size() - 1
        dist.all_reduce(total)
        assert total == 3 * x
        return total + (on_last_rank() or 0 if last else 0)

    return step


@scenario.baseline
def fine(case):
    return summing(lambda: None)


@scenario.variant
def slow_and_big(case):
    import torch

    return summing(lambda: time.sleep(0.01) or torch.empty(1 << 20, dtype=torch.uint8).dim() - 1)


@scenario.variant
def wrong(case):
    return summing(lambda: 1)


@scenario.variant
def dies(case):
    return summing(lambda: os.kill(os.getpid(), signal.SIGKILL))


@scenario.variant
def hangs(case):
    return summing(lambda: time.sleep(600))
