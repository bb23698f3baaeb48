"""References that are hard to learn from, each with a right variant and a slightly wrong one."""

import itertools
import os
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode

from pt2bench.scenario import Rounding, Scenario


@dataclass(frozen=True)
class Case:
    kind: str = "refuses-probes"


scenario = Scenario("references", Case)
scenario.tolerance(lambda case: Rounding(1e-4))
calls_in_this_process = itertools.count(1)


@scenario.batches
def batches(case):
    return [torch.randn(64, 64) for _ in range(2)]


def unseeded():
    return torch.Generator().manual_seed(int.from_bytes(os.urandom(7)))


def layers(x, order=slice(None)):
    """In bfloat16, where right ways of working it out differ by far more than 1e-4."""
    hidden = (x.bfloat16() @ x.bfloat16().T).div(8).tanh()
    terms = hidden.float()[order].unsqueeze(2) * x[order].unsqueeze(1)
    return terms.sum(0)


def in_float32(x):
    return (x @ x.T).div(8).tanh().T @ x


def factor(case):
    if case.kind == "outlives-a-build":
        return next(calls_in_this_process) % 3 + 1
    return 1


@scenario.baseline
def reference(case):
    per_process = 1 + 0.3 * torch.rand(64, generator=torch.Generator().manual_seed(os.getpid()))

    def step(x):
        if case.kind == "refuses-probes" and _get_current_dispatch_mode():
            raise NotImplementedError("not under a dispatch mode")
        if case.kind == "unordered":
            return layers(x, torch.randperm(64, generator=unseeded()))
        if case.kind == "random":
            return layers(x) + torch.randn(64, 64, generator=unseeded())
        if case.kind == "by-process":
            return layers(x) * per_process
        return layers(x) * factor(case)

    return step


@scenario.variant
def right(case):
    return lambda x: in_float32(x) * factor(case)


@scenario.variant
def same(case):
    return lambda x: layers(x) * factor(case)


@scenario.variant
def too_large(case):
    return lambda x: 1.07 * layers(x) * factor(case)
