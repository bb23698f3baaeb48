"""Variants whose later workers fork from one built step."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from pt2bench import Scenario


@dataclass(frozen=True)
class Case:
    log: str = ""
    backend: str = "eager"


scenario = Scenario("built", Case)
scenario.batches(lambda case: [torch.randn(3), torch.randn(3)])
scenario.built_once(lambda case: True)


def note(case, name):
    """Return how often this name has been noted."""
    with Path(case.log, name).open("a") as stream:
        stream.write(".")
        return stream.tell()


def started_pool():
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()
    time.sleep(0.2)
    return pool


def wrong_in_the_last_fork(case, name, step):
    """Four rounds have two builds, and three forks of the second."""
    errors = {os.getpid(): 0}

    def spoilt(x):
        if os.getpid() not in errors:
            errors[os.getpid()] = int(note(case, name) == 3)
        return step(x) + errors[os.getpid()]

    return spoilt


def counting(case):
    calls = itertools.count()
    return lambda x: x + next(calls)


@scenario.baseline
def plain(case):
    return torch.neg


@scenario.variant
def with_an_idle_thread(case):
    note(case, "idle")
    pool = started_pool()
    return lambda x, pool=pool: -x


@scenario.variant
def on_a_thread(case):
    note(case, "busy")
    pool = started_pool()
    return lambda x: pool.submit(torch.neg, x).result()


@scenario.variant(name="wrong-in-the-last-fork")
def wrong_without_state(case):
    return wrong_in_the_last_fork(case, "without", torch.neg)


scenario.variant(counting, name="with-state", reference=counting)


def slowly_counting(case):
    """It is too slow for the reference to record more than three passes."""
    step = counting(case)
    return lambda x: time.sleep(0.1) or step(x)


@scenario.variant(reference=slowly_counting)
def compiled_in_its_second_pass(case):
    note(case, "late")
    step = counting(case)
    same = torch.compile(lambda x, number: x.clone() if number else x + 0, backend="eager")
    calls = itertools.count()
    return lambda x: same(step(x), next(calls) >= 2)


@scenario.variant(reference=counting)
def with_state_and_wrong_in_the_last_fork(case):
    return wrong_in_the_last_fork(case, "with", counting(case))
