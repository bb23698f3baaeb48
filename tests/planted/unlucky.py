"""A step that is slower while it has its side's first server, pages or compile cache."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from pt2bench import Scenario
from pt2bench.data import shared

SERVER_VARIABLE = "UNLUCKY_SERVER"


@dataclass(frozen=True)
class Case:
    at_first: float = 0.002
    later: float = 0.002
    wrong_later: bool = False
    built_once: bool = False
    backend: str = "eager"


scenario = Scenario("unlucky", Case)
scenario.batches(lambda case: [torch.ones(3)])
scenario.built_once(lambda case: case.built_once)
scenario.reference(lambda case: lambda x: x + 1)


def marks():
    """Of what outlives a worker. A worker that becomes a parent hands its server's id on."""
    server = os.environ.setdefault(SERVER_VARIABLE, str(os.getppid()))
    pages = shared.read_only(1, torch.int64, lambda table: table.fill_(os.getpid()))
    return {f"server {server}", f"pages {int(pages)}", os.environ["TORCHINDUCTOR_CACHE_DIR"]}


@scenario.baseline
def step(case):
    first = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).parents[1] / "first"
    if not first.exists():
        first.write_text("\n".join(marks()))
    is_first = bool(marks() & set(first.read_text().splitlines()))
    add = torch.compile(lambda x: x + 1, backend="eager")
    seconds, error = (case.at_first, 0) if is_first else (case.later, case.wrong_later)
    return lambda x: time.sleep(seconds) or add(x) + error
