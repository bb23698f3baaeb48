"""Runs eager code with a random error wherever it rounds, to learn what rounding can explain.

Each operation errs in its own type, so the result follows the precision of the computation.
"""

import random
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pt2bench.environment import torch_private

# A unit in the last place in 16 bits. In wider types it is cheap to be generous, and that way the
# jitter tips every ReLU and near-tie that another order of summing could.
ERRORS = {
    torch.bfloat16: 2**-8,
    torch.float16: 2**-11,
    torch.float32: 2**-19,
    torch.float64: 2**-48,
}
SUMS = re.compile(
    r"mm|mv|dot|linear|conv|sum|mean|var|std|norm|softmax|attention|transformer|loss|avg_pool|prod"
    r"|embedding_(bag|dense)|linalg|fft|rnn|lstm|upsample|sampler|dist|(index|scatter)_add|trace"
)
EXACT = re.compile(
    r"abs|neg|clamp.*|relu|threshold.*|hardtanh.*|where|m..imum|masked_fill|clone|copy.*|sign|sgn"
    r"|nan_to_num|floor|ceil|round|trunc|conj.*"
)
# Drawing is slow, so one draw is reused. A prime, so that its repeats line up with no dimension.
STEPS_DRAWN = 65_521
NOT_ARITHMETIC = ("c10d", "_c10d_functional", "prim", "profiler")


class Jitter(torch_private.DispatchMode):
    """With the same `seed`, the two signs err in opposite ways."""

    def __init__(self, seed: int, sign: int) -> None:
        super().__init__()
        self._places = random.Random(seed)
        generator = torch.Generator().manual_seed(seed)
        self._steps = sign * (3 * torch.rand(STEPS_DRAWN, generator=generator) - 1.5)
        # Made from integers and constants alone, as masks and position buckets are. They often
        # sit exactly on a step of some later function, and no compiler moves them.
        self._constant: set[int] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.__name__.partition(".")[0].rstrip("_"), kwargs or {}
        given = list(_floats([args, list(kwargs.values())]))
        varies = torch.Tag.nondeterministic_seeded in op.tags or any(
            _address(x) not in self._constant for x in given
        )
        sums = op.namespace == "aten" and SUMS.search(name) and not torch_private.mutates(op)
        # A sum's error follows its terms, which may cancel; and topk promises nothing of ties.
        # A lookup's first operand is a whole table, of which it reads little.
        moves_terms = (sums and "embedding_bag" not in name) or name == "topk"
        if varies and moves_terms and given and given[0].element_size() > 2:
            args = [self._moved(x) if x is given[0] else x for x in args]
        result = op(*args, **kwargs)
        aliases = {_address(x) for x in given} if not torch_private.mutates(op) else set()
        for output in _floats([result]):
            (self._constant.discard if varies else self._constant.add)(_address(output))
            if varies and _rounds(op, name, given, output) and _address(output) not in aliases:
                output.copy_(self._moved(output))
        return result

    def _moved(self, x: Tensor) -> Tensor:
        start = self._places.randrange(STEPS_DRAWN)
        if len(self._steps) < start + x.numel():
            self._steps = self._steps[:STEPS_DRAWN].repeat(2 + x.numel() // STEPS_DRAWN)
        steps = self._steps[start : start + x.numel()]
        steps = steps.round() if x.element_size() == 2 else steps  # A part of a unit would be lost.
        wide, moved = x.to(torch.promote_types(x.dtype, torch.float32)), torch.empty_like(x)
        torch.addcmul(wide, wide, steps.view(x.shape).to(wide), value=ERRORS[x.dtype], out=moved)
        if x.numel() and all(abs(float(end)) < 1 for end in x.aminmax()):  # As most weights are.
            return moved
        # A 1 is nearly always exact, and one minus a mask must stay zero.
        may_move = ((size := x.abs()) != 1) & (size < torch.finfo(x.dtype).max / 2)
        return torch.where(may_move, moved, x, out=moved)


def _rounds(op: Any, name: str, given: list[Tensor], output: Tensor) -> bool:
    if op.namespace != "aten":
        return op.namespace not in NOT_ARITHMETIC
    if name == "_to_copy":
        return bool(given) and output.element_size() < given[0].element_size()
    return bool(SUMS.search(name)) or (torch.Tag.pointwise in op.tags and not EXACT.fullmatch(name))


def _floats(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _floats(value)
        elif type(value) in (Tensor, torch.nn.Parameter) and value.dtype in ERRORS:
            yield from [value] if value.layout == torch.strided and not value.is_nested else []


def _address(x: Tensor) -> int:
    return x.untyped_storage().data_ptr()
