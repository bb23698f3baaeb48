"""The `.grad` of tables that an optimizer from `optim` trains.

To torch it is the dense float32 gradient. But it only holds the lookups since `zero_grad`, and
what GradScaler, clipping and `zero_grad` do is done on those. Any other operation first makes the
dense gradient, which costs time and memory, and changes no result.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from pt2bench_kernels.lookup_gradient import LookupGradient, merged

aten = torch.ops.aten


class Contents:
    """One parameter's gradient: its `lookups`, or else `dense`."""

    def __init__(self, weight: Tensor, table: int | None) -> None:
        self.weight = weight.detach()
        self.table = table
        """The parameter's number among the tables, or None if it holds them all."""
        self.lookups: list[LookupGradient] = []
        """Shared with the other tables' gradients. Only this table's columns are its own."""
        self.dense: Tensor | None = None

    def own_parts(self) -> list[LookupGradient]:
        if self.table is None:
            return self.lookups
        return [lookup.of_table(self.table) for lookup in self.lookups]

    def add(self, lookup: LookupGradient) -> None:
        self.lookups.append(lookup)
        if self.dense is not None:
            self.make_dense()

    def make_dense(self) -> Tensor:
        if self.dense is None:
            self.dense = torch.zeros_like(self.weight, dtype=torch.float32)
        for part in self.own_parts():
            part.add_to([self.dense])
        self.lookups = []
        return self.dense


class SparseGradient(Tensor):
    contents: Contents

    @staticmethod
    def __new__(cls, contents: Contents) -> "SparseGradient":
        weight = contents.weight
        gradient: Any = Tensor._make_wrapper_subclass(
            cls, weight.shape, dtype=torch.float32, device=weight.device
        )
        gradient.contents = contents
        return gradient

    def __init__(self, contents: Contents) -> None:
        pass

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if operator in _SHORTCUTS:
            result = _SHORTCUTS[operator](*args, **kwargs)
            if result is not NotImplemented:
                return result
        args, kwargs = tree_map_only(SparseGradient, _dense, (args, kwargs))
        return operator(*args, **kwargs)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"SparseGradient(shape={list(self.shape)})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _dense(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return _dense(self).clone()

    def tolist(self) -> Any:
        return _dense(self).tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return _dense(self).numpy(force=force)


def accumulate(weight: Tensor, table: int | None, lookup: LookupGradient) -> None:
    """Add a lookup's gradient to `weight.grad`."""
    earlier = weight.grad
    if isinstance(earlier, SparseGradient):
        earlier.contents.add(lookup)
        return
    contents = Contents(weight, table)
    if earlier is not None:
        contents.dense = earlier.to_dense().float()
    contents.add(lookup)
    weight.grad_dtype = None  # It is float32 for 16-bit tables too, so that GradScaler takes it.
    weight.grad = SparseGradient(contents)


def _dense(gradient: SparseGradient) -> Tensor:
    return gradient.contents.make_dense()


def _holds_lookups(gradient: Any) -> bool:
    return isinstance(gradient, SparseGradient) and gradient.contents.dense is None


def _alias(gradient: SparseGradient) -> SparseGradient:
    return SparseGradient(gradient.contents)


def _zero(gradient: SparseGradient) -> SparseGradient:
    gradient.contents.lookups = []
    if gradient.contents.dense is not None:
        gradient.contents.dense.zero_()  # For any views of it.
        gradient.contents.dense = None
    return gradient


def _scaling(in_place: Callable[[Tensor, Any], Tensor]) -> Callable[..., Any]:
    def scale(gradient: SparseGradient, factor: Any) -> Any:
        is_one_number = not isinstance(factor, Tensor) or factor.dim() == 0
        if not (_holds_lookups(gradient) and is_one_number):
            return NotImplemented
        for part in gradient.contents.own_parts():
            in_place(part.pooled, factor)
        return gradient

    return scale


def _norm(
    gradient: SparseGradient, order: float = 2, dim: Any = None, keepdim: bool = False, **other: Any
) -> Any:
    if not _holds_lookups(gradient) or order != 2 or dim or keepdim or any(other.values()):
        return NotImplemented
    parts = gradient.contents.own_parts()
    if not parts:
        return torch.zeros((), dtype=torch.float32, device=gradient.device)
    return merged(parts).norm([gradient.contents.weight])


def _norms(gradients: list[Tensor], order: float = 2, dtype: Any = None) -> list[Tensor]:
    return [torch.linalg.vector_norm(gradient, order, dtype=dtype) for gradient in gradients]


def _scale_each(gradients: list[Tensor], factor: Any) -> None:
    for gradient in gradients:
        gradient.mul_(factor)


def _unscale(gradients: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    values = []
    for gradient in gradients:
        if not isinstance(gradient, SparseGradient):
            values.append(gradient)
        elif _holds_lookups(gradient):
            for part in gradient.contents.own_parts():
                part.clear_empty_bags()
                values.append(part.pooled)
        else:
            values.append(_dense(gradient))
    if values:
        torch._amp_foreach_non_finite_check_and_unscale_(values, found_inf, inverse_scale)


# Each takes the operator's arguments, and returns NotImplemented if it needs the dense gradient.
_SHORTCUTS: dict[Any, Callable[..., Any]] = {
    aten.detach.default: _alias,
    aten.alias.default: _alias,
    aten.zero_.default: _zero,
    aten.mul_.Tensor: _scaling(Tensor.mul_),
    aten.mul_.Scalar: _scaling(Tensor.mul_),
    aten.div_.Tensor: _scaling(Tensor.div_),
    aten.div_.Scalar: _scaling(Tensor.div_),
    aten.linalg_vector_norm.default: _norm,
    aten._foreach_norm.Scalar: _norms,
    aten._foreach_mul_.Tensor: _scale_each,
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
}
