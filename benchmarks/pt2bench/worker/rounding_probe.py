"""Runs eager code with a random error wherever it rounds, to learn what rounding can explain.

Each operation errs in its own type, so the result follows the precision of the computation.
"""

import functools
import random
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from pt2bench.environment import torch_private

# A unit in the last place in 16 bits. In wider types it is cheap to be generous, and that way the
# probe tips every ReLU and near-tie that another order of summing could.
RELATIVE_ERRORS = {
    torch.bfloat16: 2**-8,
    torch.float16: 2**-11,
    torch.float32: 2**-19,
    torch.float64: 2**-48,
}
TF32_ERROR = 2**-11
# This lies between the errors of a product in float32 and in TF32.
TF32_THRESHOLD = 2**-15

# Names of operations: those that sum, those that never round, and those that may use TF32.
SUMS = re.compile(
    r"mm|mv|dot|linear|conv|sum|mean|var|std|norm|softmax|attention|transformer|loss|avg_pool|prod"
    r"|embedding_(bag|dense)|linalg|fft|rnn|lstm|upsample|sampler|dist|(index|scatter)_add|trace"
)
EXACT = re.compile(
    r"abs|neg|clamp.*|relu|threshold.*|hardtanh.*|where|m..imum|masked_fill|clone|copy.*|sign|sgn"
    r"|nan_to_num|floor|ceil|round|trunc|conj.*"
)
PRODUCTS = re.compile(r"convolution(_backward)?|(add|b|badd)?mm")
NAMESPACES_WITHOUT_ARITHMETIC = ("c10d", "_c10d_functional", "prim", "profiler")

# Drawing is slow, so the noise is reused. Its length is prime, to line up with no dimension.
NOISE_LENGTH = 65_521


class RoundingProbe(torch_private.DispatchMode):
    """A dispatch mode that adds the errors. With one `seed`, the two signs err in opposite ways."""

    supports_higher_order_operators = True

    def __init__(self, seed: int, sign: int) -> None:
        super().__init__()
        self._offsets = random.Random(seed)
        generator = torch.Generator().manual_seed(seed)
        noise = sign * (3 * torch.rand(NOISE_LENGTH, generator=generator) - 1.5)
        self._noise = noise.repeat(2)  # So that a whole length can start anywhere in the first.
        # The addresses of tensors made from integers and constants alone, such as masks. They
        # often sit exactly on a step of some later function, and no compiler moves them.
        self._constants: set[int] = set()
        self._tf32_by_call: dict[str, bool] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, torch_private.HigherOrderOperator):
            return self._run_higher_order(op, args, kwargs)
        inputs = list(_floats([args, list(kwargs.values())]))

        if self._gives_constants(op, inputs):
            result = op(*args, **kwargs)
            self._constants.update(_address(output) for output in _floats([result]))
            return result

        result = op(*self._perturbed_arguments(op, args, kwargs, inputs), **kwargs)
        # An output on an input's memory is a view, unless the operation writes to its input.
        views = set() if torch_private.mutates(op) else {_address(x) for x in inputs}
        for output in _floats([result]):
            self._constants.discard(_address(output))
            if _rounds(op, inputs, output) and _address(output) not in views:
                self._perturb(output)
        return result

    def _run_higher_order(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Run an operation such as `flex_attention`, whose parts a dispatch mode does not see."""
        views = {_address(x) for x in _floats(args)}
        result = op(*args, **kwargs)
        for output in _floats([result]):
            self._constants.discard(_address(output))
            if _address(output) not in views:
                self._perturb(output.detach())
        return result

    def _gives_constants(self, op: Any, inputs: list[Tensor]) -> bool:
        if torch.Tag.nondeterministic_seeded in op.tags:
            return False
        if op is torch.ops.aten.view.dtype:  # Its integers may have been a float's bits.
            return False
        return all(_address(x) in self._constants for x in inputs)

    def _perturbed_arguments(self, op: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        """Return the arguments, with an error in those whose rounding the output would not show."""
        if PRODUCTS.fullmatch(_name_of(op)) and self._uses_tf32(op, args, kwargs):
            return [self._perturbed(x, TF32_ERROR) if _is_float32_matrix(x) else x for x in args]
        if _errs_with_its_terms(op) and inputs and inputs[0].element_size() > 2:
            return [self._perturbed(x) if x is inputs[0] else x for x in args]
        return args

    def _uses_tf32(self, op: Any, args: Any, kwargs: Any) -> bool:
        """Return whether this product keeps only 10 bits of each float32, as cuDNN's do.

        Settings only allow that, and the library decides by shape, so it is measured.
        """
        operands = [x for x in args if _is_float32_matrix(x)]
        if len(operands) < 2 or kwargs.get("out") is not None or torch_private.mutates(op):
            return False
        if "convolution" in op.__name__ and all(_was_cut_to_tf32(x) for x in operands):
            return True
        layouts = [(x.shape, x.stride()) if isinstance(x, Tensor) else x for x in args]
        call = repr([op, *layouts])
        if call not in self._tf32_by_call:
            error = _error_on_random_operands(op, args, kwargs)
            self._tf32_by_call[call] = error > TF32_THRESHOLD
        return self._tf32_by_call[call]

    def _perturbed(self, x: Tensor, relative_error: float | None = None) -> Tensor:
        copy = x.clone()
        self._perturb(copy, relative_error)
        return copy

    def _perturb(self, x: Tensor, relative_error: float | None = None) -> None:
        """Give each element a random relative error, in place."""
        if relative_error is None:
            relative_error = RELATIVE_ERRORS[x.dtype]
        start = self._offsets.randrange(NOISE_LENGTH)
        noise = self._noise[start : start + min(x.numel(), NOISE_LENGTH)].to(x.device)
        if x.element_size() == 2:
            noise = noise.round()  # A part of a unit in the last place would be lost.

        flat = x.flatten()
        for part in flat.split(NOISE_LENGTH):
            _add_noise(part, noise[: len(part)], relative_error)
        if flat.data_ptr() != x.data_ptr():  # Flattening had to copy it.
            x.copy_(flat.view(x.shape))


def _add_noise(x: Tensor, noise: Tensor, relative_error: float) -> None:
    if _is_all_below_one(x):  # Most weights are, and they need no mask.
        x.addcmul_(x, noise, value=relative_error)
        return
    # A 1 is nearly always exact, and one minus a mask must stay zero. Nothing may overflow.
    sizes = x.abs()
    may_move = (sizes != 1) & (sizes < torch.finfo(x.dtype).max / 2)
    torch.where(may_move, torch.addcmul(x, x, noise, value=relative_error).to(x.dtype), x, out=x)


@functools.cache
def _name_of(op: Any) -> str:
    """Return `add` for `add.Tensor` and `add_.Scalar` alike."""
    return op.__name__.partition(".")[0].rstrip("_")


@functools.cache
def _errs_with_its_terms(op: Any) -> bool:
    """Return whether an operation's error follows its first operand, and not only its result."""
    name = _name_of(op)
    if name == "topk":  # It promises nothing about ties.
        return True
    if "embedding_bag" in name:  # Its first operand is a whole table, of which it reads little.
        return False
    # The terms of a sum may cancel.
    return op.namespace == "aten" and bool(SUMS.search(name)) and not torch_private.mutates(op)


def _rounds(op: Any, inputs: list[Tensor], output: Tensor) -> bool:
    """Return whether an operation rounds this output."""
    if op.namespace != "aten":
        return op.namespace not in NAMESPACES_WITHOUT_ARITHMETIC
    name = _name_of(op)
    if name == "_to_copy":
        return bool(inputs) and output.element_size() < inputs[0].element_size()
    if SUMS.search(name):
        return True
    return torch.Tag.pointwise in op.tags and not EXACT.fullmatch(name)


def _is_all_below_one(x: Tensor) -> bool:
    if x.numel() == 0:
        return False
    lowest, highest = x.aminmax()
    return abs(float(lowest)) < 1 and abs(float(highest)) < 1


def _was_cut_to_tf32(x: Tensor) -> bool:
    """Return whether it has TF32's 10 bits and no fewer, as where code rounds to them by itself."""
    bits = x.view(torch.int32)
    if (bits & 0x1FFF).any():  # These are the 13 bits that TF32 drops.
        return False
    return bool((bits & 0xFFFF).any())  # Otherwise it fits bfloat16 too.


def _error_on_random_operands(op: Any, args: Any, kwargs: Any) -> float:
    """Return the error against float64. The real operands might cancel, and exaggerate it."""
    generator = torch.Generator().manual_seed(0)

    def random_like(x: Tensor) -> Tensor:
        return torch.empty_like(x).copy_(torch.randn(x.shape, generator=generator))

    narrow_args = [random_like(x) if _is_float32(x) else x for x in args]
    wide_args = [x.double() if _is_float32(x) else x for x in narrow_args]
    narrow_outputs = _floats([op(*narrow_args, **kwargs)])
    wide_outputs = _floats([op(*wide_args, **kwargs)])
    errors = []
    for got, want in zip(narrow_outputs, wide_outputs, strict=True):
        if want.any():
            errors.append(float((got - want).norm() / want.norm()))
    return max(errors, default=0.0)


def _is_dense_float(x: Any) -> bool:
    if type(x) not in (Tensor, torch.nn.Parameter):
        return False
    return x.dtype in RELATIVE_ERRORS and x.layout == torch.strided and not x.is_nested


def _is_float32(x: Any) -> bool:
    return _is_dense_float(x) and x.dtype == torch.float32


def _is_float32_matrix(x: Any) -> bool:
    """Return whether it is a float32 matrix or filter, and not a bias."""
    return _is_float32(x) and x.dim() > 1


def _floats(values: Iterable[Any]) -> Iterator[Tensor]:
    """Yield the dense floating-point tensors in nested lists and tuples."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from _floats(value)
        elif _is_dense_float(value):
            yield value


def _address(x: Tensor) -> int:
    return x.untyped_storage().data_ptr()
