"""Workloads whose true figures are known by construction."""

import time
from dataclasses import dataclass

import torch

from pt2bench import Scenario

MIB = 1 << 20


@dataclass(frozen=True)
class Case:
    backend: str = "eager"


scenario = Scenario("instruments", Case)


@scenario.batches
def batches(case):
    return [torch.randn(size) for size in (3, 4, 5)]


def double(x):
    return x * 2


def after_calls(count, then):
    calls = iter(range(10**9))
    return lambda x: double(x) if next(calls) < count else then(x)


@scenario.baseline
def plain(case):
    return double


@scenario.variant
def sleeps(case):
    return lambda x: time.sleep(0.01) or double(x)


@scenario.variant
def holds_memory(case):
    _live_before = torch.ones(16 * MIB, dtype=torch.uint8)

    def step(x):
        first = torch.empty(4 * MIB, dtype=torch.uint8)
        second = torch.empty(2 * MIB, dtype=torch.uint8)
        del first, second
        torch.empty(5 * MIB, dtype=torch.uint8)
        return double(x) + 0 * _live_before[0]

    return step


@scenario.variant
def compiled_slowly(case):
    return torch.compile(double, backend=lambda graph, _: time.sleep(0.4) or graph, dynamic=False)


@scenario.variant(max_recompiles=0)
def compiled_once(case):
    return torch.compile(double, backend="eager", dynamic=True)


@scenario.variant(max_recompiles=1)
def compiled_too_often(case):
    return torch.compile(double, backend="eager", dynamic=False)


@scenario.variant
def compiled_past_64(case):
    torch._dynamo.config.recompile_limit = 100
    compiled = torch.compile(lambda x, n: x * 2 + 0 * n, backend="eager", dynamic=False)
    return lambda x: [compiled(x, n) for n in range(23)][-1]


def breaks_inside(x):
    half = x * 0.5
    torch._dynamo.graph_break()
    return half * 2


@scenario.variant
def compiled_with_nested_break(case):
    return torch.compile(lambda x: breaks_inside(x + 0) * 2, backend="eager", dynamic=True)


@scenario.variant
def compiled_in_name_only(case):
    return double


@scenario.variant
def compiled_over_the_limit(case):
    torch._dynamo.config.recompile_limit = 2
    return torch.compile(double, backend="eager", dynamic=False)


@scenario.variant
def compiled_around_disabled(case):
    disabled = torch.compiler.disable(double)
    return torch.compile(lambda x: disabled(x + 0) + 0, backend="eager", dynamic=True)


@scenario.variant
def compiled_with_skipped_loop(case):
    def loop(x):
        for _ in range(2):
            x = x + 0
            torch._dynamo.graph_break()
        return x

    return torch.compile(lambda x: loop(x * 2) + 0, backend="eager", dynamic=True)


@scenario.variant
def compiles_while_timed(case):
    return after_calls(100, torch.compile(double, backend="eager", dynamic=True))


@scenario.variant
def slightly_wrong(case):
    return lambda x: x * 2.002


@scenario.variant
def wrong_on_last_batch(case):
    return lambda x: double(x) + (len(x) == 5)


@scenario.variant
def wrong_on_second_pass(case):
    return after_calls(3, torch.zeros_like)


@scenario.variant
def wrong_once_timed(case):
    return after_calls(20, torch.zeros_like)


@scenario.variant
def wrong_by_nan(case):
    return lambda x: double(x) * float("nan")


@scenario.variant(expect="wrong")
def mended(case):
    return double
