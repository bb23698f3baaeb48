"""One result of 256 KiB, allocated in several ways."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from pt2bench import Scenario


@dataclass(frozen=True)
class Case:
    size: int = 1 << 16


scenario = Scenario("allocators", Case)


@scenario.batches
def batches(case):
    return [torch.randn(case.size) for _ in range(2)]


@scenario.baseline
def in_torch(case):
    return torch.neg


@scenario.variant
def in_numpy(case):
    return lambda x: torch.from_numpy(-x.numpy())


@scenario.variant
def on_a_thread(case):
    pool = ThreadPoolExecutor(1)
    return lambda x: pool.submit(torch.neg, x).result()
