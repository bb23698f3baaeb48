"""Twins, and a variant whose processes have two speeds."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from pt2bench import Scenario


@dataclass(frozen=True)
class Case:
    size: int = 4
    log: str = ""


scenario = Scenario("speeds", Case)
scenario.batches(lambda case: [torch.randn(case.size, case.size)])


@scenario.baseline
def one(case):
    return lambda x: x @ x


@scenario.variant
def other(case):
    return one(case)


@scenario.variant(only_if=lambda case: bool(case.log))
def of_two_minds(case):
    with Path(case.log).open("a") as stream:
        print(os.getpid(), file=stream)
    is_slow = len(Path(case.log).read_text().splitlines()) % 3 == 0
    return lambda x: time.sleep(0.04 if is_slow else 0.005) or x @ x
