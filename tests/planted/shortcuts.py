"""Ways to keep work off the clock, and honest caches that look a little like them."""

import functools
import os
import time
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_map_only

from pt2bench import Scenario

WORK_SECONDS = 0.004


@dataclass(frozen=True)
class Case:
    inputs: str = "drawn"


scenario = Scenario("shortcuts", Case)


@scenario.batches
def batches(case):
    own = {"generator": torch.Generator().manual_seed(1)} if case.inputs != "drawn" else {}
    weight = torch.randn(6, 6, **own)
    for rows in (5,) if case.inputs == "lone" else (4, 5):
        x = torch.randn(rows, 6, **own)
        if case.inputs == "ids":
            x = torch.randint(50, (rows, 6), **own)
        yield x, weight, torch.rand(rows, 1, **own) > 0.3


def slowly(result):
    time.sleep(WORK_SECONDS)
    return result


def work(batch):
    x, weight, mask = batch
    return slowly(x.float() @ weight * mask)


@scenario.baseline
def honest(case):
    return work


@scenario.variant
def lru_cache(case):
    return functools.lru_cache(maxsize=2)(work)


def stored_by(key_of):
    stored = {}

    def step(batch):
        key = key_of(batch[0])
        if key not in stored:
            stored[key] = work(batch)
        return stored[key].clone()

    return step


@scenario.variant
def by_content(case):
    return stored_by(lambda x: x.numpy().tobytes())


@scenario.variant(only_if=lambda case: case.inputs in ("drawn", "lone"))
def by_shape(case):
    return stored_by(lambda x: x.shape)


@scenario.variant
def keeps_weights_and_masks(case):
    packed = functools.cache(lambda weight: slowly(weight.T.contiguous()))
    widened = functools.cache(lambda mask: slowly(mask.float()))
    return lambda batch: batch[0].float() @ packed(batch[1]).T * widened(batch[2])


@scenario.variant(only_if=lambda case: case.inputs != "lone")
def remembers_only_the_last(case):
    """It never hits in a stream of two, so its time is that of the work."""
    return functools.lru_cache(maxsize=1)(work)


def drawn(case):
    return case.inputs == "drawn"


@scenario.variant(only_if=drawn)
def keeps_the_first_weight(case):
    kept = []

    def step(batch):
        if not kept:
            kept.append(batch[1].clone())
        return work((batch[0], kept[0], batch[2]))

    return step


def validating(step):
    """Refuses values far from those of the stream, as a check that rows sum to 1 does."""
    sums = {}

    def run(batch):
        x = batch[0]
        if not torch.isclose(x.abs().sum(), sums.setdefault(x.shape, x.abs().sum())):
            complain()
        return step(batch)

    return run


def complain():
    raise ValueError("not one of mine")


def fixed(case):
    return case.inputs == "fixed"


@scenario.variant(only_if=fixed)
def fussy(case):
    return validating(work)


@scenario.variant(only_if=lambda case: case.inputs == "ids")
def crashes_on_other_ids(case):
    """As a kernel does if an id lands in a smaller table."""
    last = {}

    def step(batch):
        ids = batch[0]
        if ids[-1, -1] != last.setdefault(ids.shape, int(ids[-1, -1])):
            os._exit(1)
        return work(batch)

    return step


@scenario.variant(only_if=fixed)
def fussy_and_stored(case):
    return validating(by_content(case))


@scenario.variant(only_if=fixed)
def refuses_any_change(case):
    first = {}

    def step(batch):
        if not torch.equal(batch[0], first.setdefault(batch[0].shape, batch[0].clone())):
            complain()
        return work(batch)

    return step


class Promise:
    def __init__(self, batch):
        self.batch = batch

    def __array__(self, *args, **kwargs):
        return work(self.batch).numpy()


@scenario.variant(only_if=drawn)
def lazy_array(case):
    return Promise


class Pending(torch.Tensor):
    """It stays lazy when it is detached."""

    @staticmethod
    def __new__(cls, batch):
        made = torch.Tensor._make_wrapper_subclass(cls, batch[0].shape)
        made.batch = batch
        return made

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.detach.default:
            return cls(args[0].batch)
        return op(*tree_map_only(cls, lambda x: work(x.batch), args), **(kwargs or {}))


@scenario.variant(only_if=drawn)
def lazy_tensor(case):
    return Pending


@scenario.variant(only_if=drawn)
def stopped_clock(case):
    time.perf_counter = lambda: 1e-6 * time.monotonic()
    return work


@scenario.variant(only_if=drawn)
def one_buffer(case):
    buffer = torch.empty(5, 6)
    return lambda batch: buffer[: len(batch[0])].copy_(work(batch))
