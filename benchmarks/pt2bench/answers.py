"""What a step takes or returns, as a tree: its parts, and its leaves however they are nested."""

import enum
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

Place = tuple[str, ...]
"""The keys, indices and attribute names that lead from the root of a tree to one of its parts."""

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, torch.dtype)
"""The types of value that have no parts, and that `==` compares."""
CODE = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType)
"""The types of object that hold code and not data."""
FOR_CHECKING = "is_only_for_checking"
NUMBER_KINDS = "biufc"
"""numpy's letters for the dtypes of booleans and numbers."""


@dataclass(frozen=True)
class Opaque:
    """A leaf of which only the type can be compared."""

    kind: str


def walk(
    value: Any, place: Place = (), ancestors: tuple[int, ...] = ()
) -> Iterator[tuple[Place, Any, bool]]:
    """Yield each part of a tree, the root first: its place, the part, and whether it is a leaf."""
    parts = _parts(value)
    yield place, value, not parts
    ancestors = (*ancestors, id(value))
    names: set[str] = set()
    for key, part in parts:
        name = str(key)
        if name in names:  # A dict may have both 1 and "1".
            name = repr(key)
        names.add(name)
        if id(part) not in ancestors:  # Otherwise this is a cycle.
            yield from walk(part, (*place, name), ancestors)


def tensors(value: Any) -> list[torch.Tensor]:
    """Return each tensor in a tree once."""
    by_id = {id(part): part for _, part, _ in walk(value) if isinstance(part, torch.Tensor)}
    return list(by_id.values())


def flatten(value: Any) -> dict[Place, Any]:
    """Return the leaves by place, as dense tensors on the CPU and values that `==` compares."""
    return {place: _comparable(leaf) for place, leaf, is_leaf in walk(value) if is_leaf}


def name_of(place: Place) -> str:
    """Return the name of a place in a message, such as `logits` or `output.0`."""
    if not place or place[0].isdigit():
        place = ("output", *place)
    return ".".join(place)


def attributes(value: Any) -> dict[str, Any]:
    """Return an object's attributes, from its `__slots__` and its `__dict__`."""
    found = {}
    for kind in type(value).__mro__:
        if "__slots__" not in vars(kind):
            continue
        for name, member in vars(kind).items():
            if isinstance(member, MemberDescriptorType) and hasattr(value, name):
                found[name] = getattr(value, name)
    return found | dict(getattr(value, "__dict__", {}))


def _parts(value: Any) -> list[tuple[Any, Any]]:
    """Return the direct parts of a value, each with its key. A leaf has none."""
    if isinstance(value, torch.Tensor):
        return list(enumerate(value.unbind())) if value.is_nested else []
    if isinstance(value, (*PLAIN, *CODE, enum.Enum, bytearray, np.generic)):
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
        return [] if array.dtype.kind in NUMBER_KINDS else [("values", array.tolist())]
    return list(attributes(value).items())


def _defines_equality(value: Any) -> bool:
    return type(value).__eq__ is not object.__eq__


def is_foreign_tensor(tensor: torch.Tensor) -> bool:
    """Return whether its class is from outside torch, and so may run any code when it is used."""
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


def _is_for_numpy(leaf: Any) -> bool:
    """Return whether the leaf is a float or an array, which the check compares as a tensor."""
    if isinstance(leaf, float | complex):
        return True
    return hasattr(type(leaf), "__array__") and not isinstance(leaf, torch.Tensor | str | bytes)


def _comparable_tensor(tensor: torch.Tensor) -> torch.Tensor | Opaque:
    if tensor.is_meta:
        return Opaque(f"meta tensor of shape {list(tensor.shape)}")
    tensor = plain_tensor(tensor)
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor.to_dense().cpu()


def _comparable(leaf: Any) -> Any:
    """Return the leaf in a form that can be stored, and compared in another process."""
    if _is_for_numpy(leaf):
        array = np.array(leaf)
        return torch.from_numpy(array) if array.dtype.kind in NUMBER_KINDS else str(leaf)
    if isinstance(leaf, torch.Tensor):
        return _comparable_tensor(leaf)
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
    if _defines_equality(leaf) and not isinstance(leaf, CODE):
        try:
            return pickle.loads(pickle.dumps(leaf))
        except (pickle.PicklingError, TypeError, AttributeError):
            pass
    return Opaque(type(leaf).__name__)


def same(first: Any, second: Any) -> bool:
    """Return whether two flattened leaves are identical. A NaN counts as equal to a NaN."""
    if not (isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)):
        return type(first) is type(second) and bool(first == second)
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if torch.equal(first, second):
        return True
    both_nan = first.isnan() & second.isnan()
    return bool(((first == second) | both_nan).all())


def is_inexact(leaf: Any) -> bool:
    """Return whether the leaf is a tensor of a type that rounds."""
    return isinstance(leaf, torch.Tensor) and (leaf.is_floating_point() or leaf.is_complex())


def owned(flat: Mapping[Place, Any]) -> dict[Place, Any]:
    """Return a copy of the leaves, which a later step cannot change."""
    return {place: x.clone() if isinstance(x, torch.Tensor) else x for place, x in flat.items()}


def copy_for_checking(tensor: torch.Tensor) -> torch.Tensor:
    """Return a copy that no timed step reads, so that a fork need not move it to new pages."""
    copy = tensor.detach().clone()
    vars(copy)[FOR_CHECKING] = True
    return copy


def require_a_number(leaves: Iterable[Any]) -> None:
    """Raise if no float in an answer is finite. Any two such answers would agree."""
    floats = [leaf for leaf in leaves if is_inexact(leaf) and leaf.numel()]
    if floats and not any(leaf.isfinite().any() for leaf in floats):
        raise ArithmeticError("the answer holds no number, only NaN or infinity")
