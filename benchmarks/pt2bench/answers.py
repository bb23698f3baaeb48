"""What a step takes or returns, as a tree: its parts, and its leaves however they are nested."""

import enum
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

Place = tuple[str, ...]
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, torch.dtype)
BY_NAME = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType)


@dataclass(frozen=True)
class Opaque:
    """A leaf of which only the type can be compared."""

    kind: str


def walk(
    value: Any, place: Place = (), above: tuple[int, ...] = ()
) -> Iterator[tuple[Place, Any, bool]]:
    """Each object, with whether it is a leaf."""
    parts = _parts(value)
    yield place, value, not parts
    taken: set[str] = set()
    for key, part in parts:
        name = repr(key) if str(key) in taken else str(key)
        taken.add(name)
        if id(part) not in (*above, id(value)):
            yield from walk(part, (*place, name), (*above, id(value)))


def tensors(value: Any) -> list[torch.Tensor]:
    """Each once."""
    return list({id(x): x for _, x, _ in walk(value) if isinstance(x, torch.Tensor)}.values())


def flatten(value: Any) -> dict[Place, Any]:
    """By place: dense tensors on the CPU, and values that `==` compares."""
    return {place: _comparable(leaf) for place, leaf, is_leaf in walk(value) if is_leaf}


def name_of(place: Place) -> str:
    return ".".join(place if place and not place[0].isdigit() else ("output", *place))


def attributes(value: Any) -> dict[str, Any]:
    """From its `__dict__` and its `__slots__`."""
    slots = (
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if type(member).__name__ == "member_descriptor"
    )
    in_slots = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return in_slots | dict(getattr(value, "__dict__", {}))


def _parts(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, torch.Tensor):
        return list(enumerate(value.unbind())) if value.is_nested else []
    if isinstance(value, (*PLAIN, *BY_NAME, enum.Enum, bytearray, np.generic)):
        return []
    if isinstance(value, torch.nn.Module):
        return [*value.named_parameters(), *value.named_buffers()]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Sequence):
        return list(enumerate(value))
    if isinstance(value, Set):
        return list(enumerate(sorted(value, key=repr)))
    if hasattr(type(value), "__array__"):
        array = np.asarray(value)
        return [] if array.dtype.kind in "biufc" else [("values", array.tolist())]
    return list(attributes(value).items())


def _compares_itself(value: Any) -> bool:
    return type(value).__eq__ is not object.__eq__


def is_foreign_tensor(tensor: torch.Tensor) -> bool:
    """Whether it is of a subclass from outside torch, which may run any code when it is used."""
    return type(tensor).__module__.partition(".")[0] != "torch"


def plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """Return its values, detached, in a tensor that has no work left to do."""
    detached = tensor.detach()
    if not is_foreign_tensor(detached):
        return detached
    if type(detached).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        return torch.Tensor.as_subclass(detached, torch.Tensor)
    values = torch.empty(detached.shape, dtype=detached.dtype, device=detached.device)
    values.copy_(detached)  # It wraps other tensors, and has no memory of its own.
    return values


def _comparable(leaf: Any) -> Any:
    if isinstance(leaf, float | complex) or (
        hasattr(type(leaf), "__array__") and not isinstance(leaf, torch.Tensor | str | bytes)
    ):
        array = np.array(leaf)
        leaf = torch.from_numpy(array) if array.dtype.kind in "biufc" else str(leaf)
    if isinstance(leaf, torch.Tensor):
        if leaf.is_meta:
            return Opaque(f"meta tensor of shape {list(leaf.shape)}")
        leaf = plain_tensor(leaf)
        return (leaf.dequantize() if leaf.is_quantized else leaf).to_dense().cpu()
    if isinstance(leaf, enum.Enum):
        return repr(leaf)
    if isinstance(leaf, PLAIN):
        return leaf
    if isinstance(leaf, torch.device):
        return leaf.type
    if isinstance(leaf, type | ModuleType):
        return leaf.__name__
    if isinstance(leaf, Mapping | Sequence | Set) and not leaf:
        return ()
    if _compares_itself(leaf) and not isinstance(leaf, BY_NAME):
        try:
            return pickle.loads(pickle.dumps(leaf))
        except (pickle.PicklingError, TypeError, AttributeError):
            pass
    return Opaque(type(leaf).__name__)


def same(first: Any, second: Any) -> bool:
    """Whether two flattened leaves are identical, NaNs and all."""
    if not (isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)):
        return type(first) is type(second) and bool(first == second)
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return torch.equal(first, second) or bool(
        ((first == second) | (first.isnan() & second.isnan())).all()
    )


def is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and (leaf.is_floating_point() or leaf.is_complex())


def owned(flat: Mapping[Place, Any]) -> dict[Place, Any]:
    """A copy that a later step cannot change."""
    return {place: x.clone() if isinstance(x, torch.Tensor) else x for place, x in flat.items()}


def require_a_number(leaves: Iterable[Any]) -> None:
    """Any two answers of NaNs agree, so such a check could not fail."""
    floats = [leaf for leaf in leaves if is_inexact(leaf) and leaf.numel()]
    if floats and not any(leaf.isfinite().any() for leaf in floats):
        raise ArithmeticError("the answer holds no number, only NaN or infinity")
