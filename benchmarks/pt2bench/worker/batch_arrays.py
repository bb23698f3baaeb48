"""Finds the arrays in a stream's batches, tells what they hold, and copies them with changes."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pt2bench import answers

Array = Tensor | np.ndarray


def writable_arrays(tree: Any) -> list[Array]:
    """Return each dense array of numbers once, if it can be written to."""
    found = {}
    nested_tensors: list[answers.Place] = []
    for place, part, _ in answers.walk(tree):
        if isinstance(part, Tensor) and part.is_nested:
            nested_tensors.append(place)
        elif place and place[:-1] in nested_tensors:
            continue  # The parts of a nested tensor are views, made anew on each visit.
        elif _is_writable(part):
            found[id(part)] = part
    return list(found.values())


def _is_writable(part: Any) -> bool:
    if isinstance(part, np.ndarray):
        return part.dtype.kind in "biuf" and part.flags.writeable and part.flags.c_contiguous
    if type(part) not in (Tensor, torch.nn.Parameter) or part.layout != torch.strided:
        return False
    dimensions = zip(part.shape, part.stride(), strict=True)
    is_expanded = any(size > 1 and stride == 0 for size, stride in dimensions)
    return not (is_expanded or part.is_meta or part.is_quantized)


def as_tensor(array: Array) -> Tensor:
    """Return a tensor on the same memory."""
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array.detach()


def own_arrays(batches: Sequence[Any]) -> list[Array]:
    """Return the data: not parameters, nor what batches share, unless they share everything."""
    uses = _batches_using(batches)
    data = [x for x in writable_arrays(batches) if not isinstance(x, torch.nn.Parameter)]
    unshared = [x for x in data if uses[id(x)] == 1]
    return unshared if unshared else data


def can_tell_weights_from_data(batches: Sequence[Any]) -> bool:
    """Return whether there are several batches, and an array that only one of them holds."""
    return len(batches) > 1 and 1 in _batches_using(batches).values()


def _batches_using(batches: Sequence[Any]) -> Counter[int]:
    """Return, by the id of each array, the number of batches that hold it."""
    uses: Counter[int] = Counter()
    for batch in batches:
        uses.update(id(array) for array in writable_arrays(batch))
    return uses


def holds_fractions(array: Array) -> bool:
    """Return whether it has numbers that are not whole, which masks, labels and counts do not."""
    x = as_tensor(array)
    if not x.is_floating_point():
        return False
    fractions = x.float().frac().nan_to_num(nan=0)
    return bool((fractions != 0).any())


def holds_ids(array: Array) -> bool:
    """Return whether it has whole numbers in no order, unlike a mask or offsets."""
    x = as_tensor(array).flatten()
    if x.is_complex() or holds_fractions(array):
        return False
    x = x.double()
    is_sorted = bool((x[1:] >= x[:-1]).all() or (x[1:] <= x[:-1]).all())
    return not is_sorted and len(x.unique()) > 2


def rolled(x: Tensor, shift: int) -> Tensor:
    return x.flatten().roll(shift).view(x.shape)


def altered_copy(
    batches: Sequence[Any], changed: Sequence[Array], change: Callable[[Tensor], Tensor]
) -> list[Any] | None:
    """Return a copy that shares every array but those in `changed`, if the batches allow one."""
    every_array: list[Any] = [*answers.tensors(batches), *writable_arrays(batches)]
    # If the batches hold a lock, an open file or the like, try again and share more of them.
    for shared in (every_array, _parts_without(changed, batches)):
        # deepcopy takes what is in this table as copied already, and adds the copies that it makes.
        copies = {id(part): part for part in shared}
        for array in changed:
            copies.pop(id(array), None)
        try:
            result = copy.deepcopy(list(batches), copies)
        except Exception:
            continue
        for array in changed:
            as_tensor(copies[id(array)]).copy_(change(as_tensor(array)))
        return result
    return None


def _parts_without(arrays: Sequence[Array], batches: Sequence[Any]) -> list[Any]:
    """Return the parts of the batches that hold none of these arrays."""
    array_ids = {id(array) for array in arrays}
    parts = {place: part for place, part, _ in answers.walk(batches)}
    holder_ids = set()
    for place, part in parts.items():
        if id(part) in array_ids:
            for depth in range(len(place) + 1):
                holder_ids.add(id(parts[place[:depth]]))
    return [part for part in parts.values() if id(part) not in holder_ids]
