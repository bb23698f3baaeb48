"""Factories for `--model` whose right status a careless harness would miss.

A branch on `is_compiling()` stands in for a fault of the compiler.
"""

import torch
from torch import nn
from torch.compiler import is_compiling

WIDTH = 12


def random_inputs(rows=6, dtype=torch.float32):
    return [(batch,) for batch in torch.randn(3, rows, WIDTH).to(dtype)]


class BannedToken(nn.Linear):
    """A head whose one huge masked logit could hide an error in all the others."""

    def forward(self, x):
        logits = super().forward(x)
        if is_compiling():
            logits = logits.flip(-1)
        banned = torch.full_like(logits[:, :1], -1e9)
        return torch.cat([logits, banned], dim=-1)


def huge_mask():
    return BannedToken(WIDTH, 20), random_inputs()


class Overflowing(nn.Linear):
    """A layer that overflows float16, so that every variant agrees on an answer of NaNs."""

    def forward(self, x):
        infinite = (super().forward(x).abs() + 20).exp()
        return infinite / infinite.sum(-1, keepdim=True)


def only_nans():
    return Overflowing(WIDTH, 5).half(), random_inputs(dtype=torch.float16)


class PeakTracker(nn.Linear):
    """A layer whose output and gradients are right when compiled, but whose buffer is not."""

    def __init__(self):
        super().__init__(WIDTH, 5)
        # Not named `running_*`, so a check of batch norm's buffers alone would miss it.
        self.register_buffer("recent_peak", torch.zeros(5))

    def forward(self, x):
        output = super().forward(x)
        peak = output.detach().abs().amax(0)
        if is_compiling():
            peak = peak / 2
        self.recent_peak.lerp_(peak, 0.25)
        return output


def wrong_buffer():
    return PeakTracker(), random_inputs()


class DoubledWhenCompiled(nn.Linear):
    def forward(self, x):
        if is_compiling():
            x = 2 * x
        return super().forward(x)


def compiled_by_its_factory():
    model = DoubledWhenCompiled(WIDTH, 5)
    model.compile(backend="aot_eager")
    return model, random_inputs()


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, temperature):
        return x * self.openness(x / temperature)

    def openness(self, x):
        return self.projection(x).sigmoid()


class SkipsForward(nn.Module):
    """A stack that calls its last block, and only a helper method of the other two."""

    def __init__(self):
        super().__init__()
        self.gates = nn.ModuleList([Gate(), Gate(), Gate()])

    def forward(self, x):
        first, second, last = self.gates
        return last(first.openness(x) + second.openness(x), 2.0)


def bypassed_blocks():
    return SkipsForward(), random_inputs()


class ChecksClasses(nn.Module):
    """A stack that breaks if a wrapper hides the class of a block."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Gate(), Gate(), nn.Tanh()])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x, temperature=2.0) if isinstance(layer, Gate) else layer(x)
        return x


def dispatch_by_class():
    return ChecksClasses(), random_inputs()


def frozen_batch_norm():
    """Build a model that fails on its batches of one row if its norm is put in training mode."""
    norm = nn.BatchNorm1d(WIDTH).eval().requires_grad_(False)
    return nn.Sequential(norm, nn.Linear(WIDTH, 3)), random_inputs(rows=1)


class Forces(nn.Linear):
    """A potential that returns the slope of its energy, and so needs autograd in inference."""

    def forward(self, positions):
        positions = positions.clone().requires_grad_()
        energy = super().forward(positions).cos().sum()
        (slope,) = torch.autograd.grad(energy, positions)
        return -slope


def gradient_as_output():
    return Forces(WIDTH, 4), random_inputs()


class MixedPrecision(nn.Linear):
    """A float32 layer that works in bfloat16, where Inductor rounds less often than eager."""

    def forward(self, x):
        with torch.autocast(x.device.type, dtype=torch.bfloat16):
            hidden = super().forward(x)
            return (hidden * 0.37 + 1.1).sin() * hidden


def autocast_inside():
    return MixedPrecision(WIDTH, 24), random_inputs()


class AppendsToHistory(nn.Linear):
    """A layer that lengthens a tensor in its input, so each call would see a new size."""

    def forward(self, x, state):
        state["history"] = torch.cat([state["history"], super().forward(x)])
        return state["history"].cumsum(0).mean(0)


def growing_input():
    inputs = [(x, {"history": torch.randn(3, 5)}) for (x,) in random_inputs(rows=1)]
    return AppendsToHistory(WIDTH, 5), inputs
