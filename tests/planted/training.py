"""Factories, losses and optimizers for `--loss` and `--optimizer`."""

import torch
import torch.nn.functional as F
from torch import nn


def _pairs():
    return [(torch.randn(6, 4), torch.randint(3, (6,))) for _ in range(2)]


def pairs():
    return nn.Linear(4, 3), _pairs()


def lazy():
    return nn.LazyLinear(3), _pairs()


def keywords():
    return nn.Linear(4, 3), [{"input": x, "target": y} for x, y in _pairs()]


def misnamed():
    return nn.Linear(4, 3), [{"input": x, "labels": y} for x, y in _pairs()]


def unlabelled():
    return nn.Linear(4, 3), [(x,) for x, _ in _pairs()]


class Drifting(nn.Linear):
    def forward(self, x):
        if torch.compiler.is_compiling():
            self.bias.data.add_(1e-5)
        return super().forward(x)


def drifting():
    return Drifting(4, 3), _pairs()


def energy(output):
    return output.square().mean()


def unreduced(output, target):
    return F.cross_entropy(output, target, reduction="none")


def detached(output, target):
    return F.cross_entropy(output.detach(), target)


def a_float(output, target):
    return F.cross_entropy(output, target).item()


def raises(output, target):
    raise KeyError("logits")


def only_the_bias(model):
    return torch.optim.SGD([model.bias], lr=0.1)


def of_another_model(model):
    return torch.optim.SGD(nn.Linear(4, 3).parameters())


def all_frozen(model):
    return torch.optim.SGD(model.requires_grad_(False).parameters())
