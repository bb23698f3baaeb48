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
PRODUCTS = re.compile(r"convolution(_backward)?|(add|b|badd)?mm")
TF32_ERROR = 2**-11
# Between the errors of a product in float32 and in TF32.
COARSE = 2**-15
NOT_ARITHMETIC = ("c10d", "_c10d_functional", "prim", "profiler")


class Jitter(torch_private.DispatchMode):
    """With the same `seed`, the two signs err in opposite ways."""

    supports_higher_order_operators = True

    def __init__(self, seed: int, sign: int) -> None:
        super().__init__()
        self._places = random.Random(seed)
        generator = torch.Generator().manual_seed(seed)
        self._steps = sign * (3 * torch.rand(STEPS_DRAWN, generator=generator) - 1.5)
        # Made from integers and constants alone, as masks and position buckets are. They often
        # sit exactly on a step of some later function, and no compiler moves them.
        self._constant: set[int] = set()
        self._is_coarse: dict[str, bool] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.__name__.partition(".")[0].rstrip("_"), kwargs or {}
        if isinstance(op, torch_private.HigherOrderOperator):
            return self._as_one_operation(op, args, kwargs)
        given = list(_floats([args, list(kwargs.values())]))
        varies = torch.Tag.nondeterministic_seeded in op.tags or any(
            _address(x) not in self._constant for x in given
        )
        varies |= op is torch.ops.aten.view.dtype  # Those integers were a float's bits.
        sums = op.namespace == "aten" and SUMS.search(name) and not torch_private.mutates(op)
        # A sum's error follows its terms, which may cancel; and topk promises nothing of ties.
        # A lookup's first operand is a whole table, of which it reads little.
        moves_terms = (sums and "embedding_bag" not in name) or name == "topk"
        if varies and PRODUCTS.fullmatch(name) and self._uses_tf32(op, args, kwargs):
            args = [self._moved(x, TF32_ERROR) if _is_operand(x) else x for x in args]
        elif varies and moves_terms and given and given[0].element_size() > 2:
            args = [self._moved(x) if x is given[0] else x for x in args]
        result = op(*args, **kwargs)
        aliases = {_address(x) for x in given} if not torch_private.mutates(op) else set()
        for output in _floats([result]):
            (self._constant.discard if varies else self._constant.add)(_address(output))
            if varies and _rounds(op, name, given, output) and _address(output) not in aliases:
                output.copy_(self._moved(output))
        return result

    def _as_one_operation(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Such as `flex_attention`, whose parts a dispatch mode does not see."""
        given = {_address(x) for x in _floats(args)}
        result = op(*args, **kwargs)
        for output in _floats([result]):
            self._constant.discard(_address(output))
            if _address(output) not in given:
                output.detach().copy_(self._moved(output.detach()))
        return result

    def _uses_tf32(self, op: Any, args: Any, kwargs: Any) -> bool:
        """Whether this product keeps only 10 bits of each float32, as cuDNN's do by default.

        Settings only allow that, and the library decides by shape, so it is measured.
        """
        operands = list(filter(_is_operand, args))
        if len(operands) < 2 or kwargs.get("out") is not None or torch_private.mutates(op):
            return False
        if "convolution" in op.__name__ and all(map(_was_cut_to_tf32, operands)):
            return True
        form = repr([op, *((x.shape, x.stride()) if isinstance(x, Tensor) else x for x in args)])
        if form not in self._is_coarse:
            self._is_coarse[form] = _error_on_random_operands(op, args, kwargs) > COARSE
        return self._is_coarse[form]

    def _moved(self, x: Tensor, error: float | None = None) -> Tensor:
        start = self._places.randrange(STEPS_DRAWN)
        if len(self._steps) < start + x.numel():
            self._steps = self._steps[:STEPS_DRAWN].repeat(2 + x.numel() // STEPS_DRAWN)
        steps = self._steps[start : start + x.numel()]
        steps = steps.round() if x.element_size() == 2 else steps  # A part of a unit would be lost.
        wide, moved = x.to(torch.promote_types(x.dtype, torch.float32)), torch.empty_like(x)
        torch.addcmul(
            wide, wide, steps.view(x.shape).to(wide), value=error or ERRORS[x.dtype], out=moved
        )
        if x.numel() and all(abs(float(end)) < 1 for end in x.aminmax()):  # As most weights are.
            return moved
        # A 1 is nearly always exact, and one minus a mask must stay zero.
        may_move = ((size := x.abs()) != 1) & (size < torch.finfo(x.dtype).max / 2)
        return torch.where(may_move, moved, x, out=moved)


def _is_float32(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype == torch.float32 and any(True for _ in _floats([x]))


def _is_operand(x: Any) -> bool:
    """Whether it is a float32 matrix or filter, and not a bias."""
    return _is_float32(x) and x.dim() > 1


def _was_cut_to_tf32(x: Tensor) -> bool:
    """Whether it has TF32's 10 bits and no fewer, as where code rounds to them by itself."""
    bits = x.view(torch.int32)
    return not (bits & 0x1FFF).any() and bool((bits & 0xFFFF).any())


def _error_on_random_operands(op: Any, args: Any, kwargs: Any) -> float:
    """Return the error against float64. The real operands might cancel, and exaggerate it."""
    generator = torch.Generator().manual_seed(0)

    def drawn(x: Tensor) -> Tensor:
        return torch.empty_like(x).copy_(torch.randn(x.shape, generator=generator))

    narrow = [drawn(x) if _is_float32(x) else x for x in args]
    wide = [x.double() if _is_float32(x) else x for x in narrow]
    pairs = zip(_floats([op(*narrow, **kwargs)]), _floats([op(*wide, **kwargs)]), strict=True)
    errors = [float((got - want).norm() / want.norm()) for got, want in pairs if want.any()]
    return max(errors, default=0.0)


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
