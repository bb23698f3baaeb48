"""Inputs that a step has never seen.

The stream repeats, so on it alone a stored answer, or state that was baked in, looks right.
"""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pt2bench import answers

Array = Tensor | np.ndarray


@dataclass(frozen=True)
class NewStream:
    batches: list[Any]
    is_valid: bool
    """Every right variant agrees with the reference on it.

    Otherwise it may break what a variant assumes of its inputs, and only an answer that has not
    moved is wrong.
    """


def new_stream(
    batches: list[Any], draw_again: Callable[[], list[Any]], takes_any_input: bool, device: str
) -> NewStream | None:
    """Return the scenario's stream under another seed or else an altered copy, if either is new."""
    drawn = drawn_stream(batches, draw_again, takes_any_input)
    if drawn is not None:
        return drawn
    own = own_arrays(batches)
    changed = list(filter(holds_measurements, own))
    if takes_any_input and device == "cpu":  # An index out of range would end a GPU's context.
        changed += filter(holds_ids, own)
    if not changed or (not takes_any_input and _may_hold_another_form(batches, own)):
        return None
    altered = altered_copy(batches, changed, lambda x: _halved(rolled(x, 1)))
    return None if altered is None else NewStream(altered, is_valid=takes_any_input)


def drawn_stream(
    batches: list[Any], draw_again: Callable[[], list[Any]], takes_any_input: bool
) -> NewStream | None:
    """Return the scenario's stream under another seed, if that has its shapes and new values."""
    try:
        drawn = _usable(draw_again(), batches)
    except Exception:  # It is made for one seed, or can be read only once.
        return None
    if drawn is None:
        return None
    # In a lone batch, weights that a variant may keep cannot be told from data.
    return NewStream(drawn, is_valid=takes_any_input or len(batches) > 1)


def _may_hold_another_form(batches: list[Any], own: list[Array]) -> bool:
    """Whether a part that stays could be the data again, as a sparse or quantised copy is.

    A variant that reads that form would rightly give the old answer.
    """
    dense = set(map(id, _arrays(batches)))
    if any(id(tensor) not in dense for tensor in answers.tensors(batches)):
        return True
    leaves = answers.flatten(batches).values()
    has_other_data = any(not isinstance(leaf, (Tensor, *answers.PLAIN)) for leaf in leaves)
    return has_other_data or any(map(holds_ids, own))


def _usable(drawn: list[Any], batches: list[Any]) -> list[Any] | None:
    """Return the draw with the stream's own weights, if it has its shapes and other values."""
    new, old = _arrays(drawn), _arrays(batches)
    if len(drawn) != len(batches) or list(map(_form, new)) != list(map(_form, old)):
        return None
    own = set(map(id, own_arrays(batches)))
    for theirs, ours in zip(new, old, strict=True):
        if id(ours) not in own and not _same(theirs, ours):
            _tensor(theirs).copy_(_tensor(ours))
    new_leaves, old_leaves = answers.flatten(drawn), answers.flatten(batches)
    if new_leaves.keys() != old_leaves.keys():
        return None
    is_new = not all(answers.same(new_leaves[place], old_leaves[place]) for place in old_leaves)
    return drawn if is_new else None


def own_arrays(batches: Sequence[Any]) -> list[Array]:
    """Return the data: not parameters, nor what batches share, unless they share everything."""
    uses = _batches_using(batches)
    data = [array for array in _arrays(batches) if not isinstance(array, torch.nn.Parameter)]
    return [array for array in data if uses[id(array)] == 1] or data


def tells_batches_apart(batches: Sequence[Any]) -> bool:
    """Whether some arrays are a single batch's own, so that weights can be told from data."""
    return len(batches) > 1 and 1 in _batches_using(batches).values()


def _batches_using(batches: Sequence[Any]) -> Counter[int]:
    """Return, by the id of each array, the number of batches that hold it."""
    return Counter(id(array) for batch in batches for array in _arrays(batch))


def holds_measurements(array: Array) -> bool:
    """Whether it has fractions, which masks, labels and counts do not."""
    x = _tensor(array)
    return x.is_floating_point() and bool((x.float().frac().nan_to_num(0) != 0).any())


def holds_ids(array: Array) -> bool:
    """Whether it has whole numbers in no order, unlike a mask or offsets."""
    x = _tensor(array).flatten()
    if x.is_complex() or holds_measurements(array):
        return False
    x = x.double()
    is_sorted = bool((x[1:] >= x[:-1]).all() or (x[1:] <= x[:-1]).all())
    return not is_sorted and len(x.unique()) > 2


def rolled(x: Tensor, shift: int) -> Tensor:
    return x.flatten().roll(shift).view(x.shape)


def _halved(x: Tensor) -> Tensor:
    return x / 2 if holds_measurements(x) else x


def altered_copy(
    batches: Sequence[Any], changed: Sequence[Array], change: Callable[[Tensor], Tensor]
) -> list[Any] | None:
    """Return a copy that shares every array but those in `changed`, if the batches allow one."""
    arrays: list[Any] = [*answers.tensors(batches), *_arrays(batches)]
    for shared in (arrays, _parts_beside(changed, batches)):
        copies = {id(part): part for part in shared}
        for array in changed:
            copies.pop(id(array), None)
        try:
            result = copy.deepcopy(list(batches), copies)
        except Exception:  # They hold a lock, an open file or the like, so copy less.
            continue
        for array in changed:
            _tensor(copies[id(array)]).copy_(change(_tensor(array)))
        return result
    return None


def _parts_beside(arrays: Sequence[Array], batches: Sequence[Any]) -> list[Any]:
    """Return the parts of the batches that hold none of these arrays."""
    wanted = set(map(id, arrays))
    parts = {place: part for place, part, _ in answers.walk(batches)}
    holders: set[int] = set()
    for place, part in parts.items():
        if id(part) in wanted:
            holders.update(id(parts[place[:depth]]) for depth in range(len(place) + 1))
    return [part for part in parts.values() if id(part) not in holders]


def _arrays(tree: Any) -> list[Array]:
    """Return each dense array of numbers once, if it can be written to."""
    found = {}
    nested: list[answers.Place] = []
    for place, part, _ in answers.walk(tree):
        if isinstance(part, Tensor) and part.is_nested:
            nested.append(place)  # Its parts are views that are made anew on each visit.
        elif _is_writable(part) and not (place and place[:-1] in nested):
            found[id(part)] = part
    return list(found.values())


def _is_writable(part: Any) -> bool:
    if isinstance(part, np.ndarray):
        return part.dtype.kind in "biuf" and part.flags.writeable and part.flags.c_contiguous
    if type(part) not in (Tensor, torch.nn.Parameter) or part.layout != torch.strided:
        return False
    is_expanded = any(
        size > 1 and not step for size, step in zip(part.shape, part.stride(), strict=True)
    )
    return not (is_expanded or part.is_meta or part.is_quantized)


def _tensor(array: Array) -> Tensor:
    """Return a tensor on the same memory."""
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array.detach()


def _form(array: Array) -> tuple[Any, ...]:
    return tuple(array.shape), array.dtype


def _same(first: Array, second: Array) -> bool:
    return answers.same(_tensor(first).cpu(), _tensor(second).cpu())
