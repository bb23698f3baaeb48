"""Variants that tell their rounds apart, through a file of builds."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from pt2bench import Scenario, Unsupported


@dataclass(frozen=True)
class Case:
    log: str = ""
    absent: bool = False
    backend: str = "eager"


scenario = Scenario("rounds", Case)
scenario.batches(lambda case: [torch.randn(3), torch.randn(3)])
builds_in_this_process = []


def number_of_this_build(case, name):
    file = Path(case.log, name)
    with file.open("a") as stream:
        print(os.getpid(), os.getppid(), file=stream)
    return len(file.read_text().splitlines())


def double(x):
    return x * 2


@scenario.baseline
def plain(case):
    if case.absent:
        raise Unsupported("not here")
    return double


@scenario.variant
def compiled(case):
    number_of_this_build(case, "compiled")
    return torch.compile(double, backend="eager")


@scenario.variant
def compiled_with_state_in_its_module(case):
    builds_in_this_process.append(None)
    factor = 2 * len(builds_in_this_process)
    return torch.compile(lambda x: x * factor, backend="eager")


@scenario.variant
def compiled_anew_each_time(case):
    return torch.compile(double, backend=lambda graph, _: graph)


def wrong_in(case, name, round_number):
    error = number_of_this_build(case, name) == round_number
    step = torch.compile(double, backend="eager")
    return lambda x: step(x) + error


@scenario.variant
def wrong_in_the_third(case):
    return wrong_in(case, "third", 3)


@scenario.variant
def wrong_in_the_fourth(case):
    return wrong_in(case, "fourth", 4)


@scenario.variant
def compiled_only_when_cold(case):
    cold = number_of_this_build(case, "cold") == 1
    return torch.compile(double, backend="eager") if cold else double


@scenario.variant
def erratic(case):
    seconds = 0.001 * (1 + number_of_this_build(case, "erratic") % 2 * 9)
    return lambda x: time.sleep(seconds) or double(x)
