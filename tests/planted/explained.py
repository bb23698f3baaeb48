"""A small model, and changes to it whose causes are known."""

import time
from dataclasses import dataclass

import torch
from torch import nn

from pt2bench import Scenario

PAUSE = 0.004


@torch.library.custom_op("explained::dawdle", mutates_args=())
def dawdle(x: torch.Tensor) -> torch.Tensor:
    time.sleep(PAUSE)
    return x.clone()


dawdle.register_fake(torch.empty_like)


class SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(PAUSE)
        return gradient


class Norm(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, x):
        if self.change == "operator":
            x = x + 1e-30 * dawdle(x.detach())  # the operator
        if self.change == "python":
            time.sleep(PAUSE)  # the python
        if self.change == "backward":
            x = SlowBackward.apply(x)  # the backward
        if self.change == "break":
            torch._dynamo.graph_break()  # the break
        if self.change == "memory":
            torch.zeros(1 << 20)  # the memory
        return x / x.norm(dim=-1, keepdim=True)  # the norm


class Block(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.norm = Norm(change)
        self.linear = nn.Linear(16, 16)

    def forward(self, x):
        return self.linear(self.norm(x))  # the linear


class Model(nn.Module):
    def __init__(self, change=None):
        super().__init__()
        self.blocks = nn.ModuleList(Block(change) for _ in range(2))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def training(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)

    def step(x):
        optimizer.zero_grad()
        loss = model(x).sum()
        loss.backward()
        optimizer.step()  # the optimizer
        return loss.detach()

    return step


@dataclass(frozen=True)
class Case:
    pass


scenario = Scenario("explained", Case)
scenario.tolerance(lambda case: 1e-4)


@scenario.batches
def batches(case):
    return [torch.randn(4, 16)]


@scenario.baseline
def clean(case):
    return training(Model())


@scenario.variant
def operator(case):
    return training(Model("operator"))


@scenario.variant
def python(case):
    return training(Model("python"))


@scenario.variant
def backward(case):
    return training(Model("backward"))
