"""Steps that are wrong where a check might not look, and right where it might take offence."""

import collections
import itertools
from dataclasses import dataclass

import torch

from pt2bench import Scenario

DRAWN_ON_IMPORT = torch.randn(8)


@dataclass(frozen=True)
class Case:
    backend: str = "aot_eager"


scenario = Scenario("answers", Case)


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


@scenario.batches
def batches(case):
    return [
        {"x": torch.randn(8).requires_grad_(), "scratch": torch.ones(4), "log": []}
        for _ in range(2)
    ]


def make_step(**faults):
    def step(batch):
        x = batch["x"]
        (x.square().sum() * faults.get("gradient", 1)).backward()
        batch["log"].append(len(batch["log"]))
        if faults.get("scribbles"):
            batch["scratch"].zero_()
        y = x.detach() + DRAWN_ON_IMPORT
        return {
            "slots": Slotted(y * faults.get("slots", 1)),
            "deque": collections.deque([y * faults.get("deque", 1)]),
            "set": {1, faults.get("set", 2)},
            "ids": torch.arange(3, dtype=faults.get("dtype", torch.int64)),
            "masked": (y * faults.get("masked", 1)).masked_fill(torch.arange(8) < 3, -1e4),
            "pair": [y * 1e6, y * 1e-3 * faults.get("small", 1)],
            "scaled": y * faults.get("slightly", 1),
            "handle": itertools.count(),
        }

    return step


scenario.baseline(lambda case: make_step(), name="plain")
scenario.variant(lambda case: make_step(), name="uncompiled")
FAULTS = {
    "gradient": 1.1,
    "scribbles": True,
    "slots": 1.1,
    "deque": 1.1,
    "set": 3,
    "dtype": torch.int32,
    "masked": 1.1,
    "small": 1.1,
    "slightly": 1.002,
}
for fault in FAULTS:
    scenario.variant(lambda case, fault=fault: make_step(**{fault: FAULTS[fault]}), name=fault)
