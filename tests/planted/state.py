"""A step with state."""

from dataclasses import dataclass

import torch

from pt2bench import Scenario


@dataclass(frozen=True)
class Case:
    backend: str = "aot_eager"


scenario = Scenario("state", Case)


@scenario.batches
def batches(case):
    return [torch.rand(4) + 1]


def accumulating(add):
    state = {"total": torch.zeros(4), "steps": 0}

    def step(x):
        state["steps"] += 1
        state["total"] = add(state["total"], x, state["steps"])
        return state["total"]

    return step


@scenario.baseline
def plain(case):
    return accumulating(lambda total, x, steps: total + x)


@scenario.variant
def wrong_on_the_third_pass(case):
    return accumulating(lambda total, x, steps: total + x * (steps != 3))


@scenario.variant
def compiled_again_in_the_second_pass(case):
    add = torch.compile(lambda total, x, first: x * 1 if first else total + x, backend=case.backend)
    return accumulating(lambda total, x, steps: add(total, x, steps == 1))
