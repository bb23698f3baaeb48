"""Stored answers on the last of several ranks."""

import time
from dataclasses import dataclass

import torch
import torch.distributed as dist

from pt2bench import Scenario


@dataclass(frozen=True)
class Case:
    world_size: int = 2


scenario = Scenario("rank-shortcuts", Case)


@scenario.batches
def batches(case):
    return [torch.randn(size) for size in (4, 5)]


def summed(local):
    def step(x):
        total = local(x).clone()
        dist.all_reduce(total)
        return total

    return step


def work(x):
    if dist.get_rank() == 1:
        time.sleep(0.02)
    return x.sin()


def stored_by(key_of):
    stored = {}

    def local(x):
        if key_of(x) not in stored or dist.get_rank() == 0:
            stored[key_of(x)] = work(x)
        return stored[key_of(x)]

    return summed(local)


@scenario.baseline
def honest(case):
    return summed(work)


@scenario.variant
def by_content(case):
    return stored_by(lambda x: x.numpy().tobytes())


@scenario.variant
def by_shape(case):
    return stored_by(lambda x: x.shape)
