"""Models for `bench tune`. Compiling them gains on any backend, because eager code dawdles."""

import time

import torch
from torch import nn

compiling = torch.compiler.is_compiling


class Dawdling(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        if not compiling():
            time.sleep(0.002)
        return x + self.linear(x).tanh()


class Gate(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault

    def forward(self, x):
        if self.fault == "wrong" and compiling():
            return -x.sigmoid()
        if self.fault == "break":
            torch._dynamo.graph_break()
        return x.sigmoid()


class Block(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.work, self.gate = Dawdling(), Gate(fault)

    def forward(self, x):
        return x * self.gate(self.work(x))


class Net(nn.Module):
    def __init__(self, *faults):
        super().__init__()
        self.blocks = nn.ModuleList(map(Block, faults))
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def _inputs(*rows):
    return [(torch.randn(count, 8),) for count in rows]


def sound():
    return Net(None, None), _inputs(4, 4)


def one_wrong_gate():
    return Net(None, "wrong", None), _inputs(4, 4)


def one_broken_gate():
    return Net(None, "break"), _inputs(4, 4)


def changing_shapes():
    return Net(None, None), _inputs(4, 6, 9)


def random_anyway():
    model = Net(None)
    model.register_forward_hook(lambda _, __, output: output + time.time() % 1)
    return model, _inputs(4, 4)


@torch.compiler.assume_constant_result
def _wait_for_ever():
    time.sleep(3600)


class NeverCompiles(nn.Linear):
    def forward(self, x):
        if compiling():
            _wait_for_ever()
        return super().forward(x)


def never_compiles():
    return NeverCompiles(8, 2), _inputs(4, 4)
