"""A scenario whose file and fields could make its rows' labels untrue."""

from dataclasses import dataclass
from pathlib import Path

import torch

from pt2bench import Scenario

torch.set_num_threads(3)


@dataclass(frozen=True)
class Case:
    threads: int = 7
    device: str = "ssd"
    timeout: float = 0.5
    model: str = "none"
    edit: bool = False


scenario = Scenario("labels", Case)


@scenario.batches
def batches(case):
    return [torch.ones(2)]


@scenario.baseline
def eager(case):
    return torch.compile(lambda x: x * (3 if torch.compiler.is_compiling() else 2))


@scenario.variant
def other(case):
    if case.edit:
        Path(__file__).write_text(Path(__file__).read_text() + "\n")
    return lambda x: x + x
