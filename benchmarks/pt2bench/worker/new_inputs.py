"""Makes inputs that a step has never seen.

The stream repeats, so on it alone a stored answer, or state that was baked in, looks right.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pt2bench import answers
from pt2bench.worker.batch_arrays import (
    Array,
    altered_copy,
    as_tensor,
    holds_fractions,
    holds_ids,
    own_arrays,
    rolled,
    writable_arrays,
)


@dataclass(frozen=True)
class NewStream:
    batches: list[Any]
    is_valid: bool
    """Whether every right variant must agree with the reference on these batches.

    Otherwise they may break what a variant assumes of its inputs, and only an answer that has not
    changed is wrong.
    """


def new_stream(
    batches: list[Any], draw_again: Callable[[], list[Any]], takes_any_input: bool, device: str
) -> NewStream | None:
    """Return the scenario's stream under another seed or else an altered copy, if either is new."""
    drawn = drawn_stream(batches, draw_again, takes_any_input)
    if drawn is not None:
        return drawn

    data = own_arrays(batches)
    to_change = [array for array in data if holds_fractions(array)]
    if takes_any_input and device == "cpu":  # An index out of range would end a GPU's context.
        to_change += [array for array in data if holds_ids(array)]
    if not to_change:
        return None
    if not takes_any_input and _may_hold_the_data_twice(batches, data):
        return None
    altered = altered_copy(batches, to_change, _rolled_and_halved)
    if altered is None:
        return None
    return NewStream(altered, is_valid=takes_any_input)


def drawn_stream(
    batches: list[Any], draw_again: Callable[[], list[Any]], takes_any_input: bool
) -> NewStream | None:
    """Return the scenario's stream under another seed, if that has its shapes and new values."""
    try:
        drawn = draw_again()
        if not _has_same_shapes(drawn, batches):
            return None
        _copy_weights(source=batches, target=drawn)
        if not _has_new_values(drawn, batches):
            return None
    except Exception:  # The stream is made for one seed, or can be read only once.
        return None
    # In a lone batch, weights that a variant may keep cannot be told from data.
    return NewStream(drawn, is_valid=takes_any_input or len(batches) > 1)


def _has_same_shapes(drawn: list[Any], batches: list[Any]) -> bool:
    return len(drawn) == len(batches) and _shapes_and_dtypes(drawn) == _shapes_and_dtypes(batches)


def _shapes_and_dtypes(batches: list[Any]) -> list[tuple[Any, Any]]:
    return [(tuple(array.shape), array.dtype) for array in writable_arrays(batches)]


def _copy_weights(source: list[Any], target: list[Any]) -> None:
    """Copy the arrays that are not data, because a variant may have kept them."""
    data_ids = {id(array) for array in own_arrays(source)}
    for old, new in zip(writable_arrays(source), writable_arrays(target), strict=True):
        if id(old) in data_ids:
            continue
        if not answers.same(as_tensor(new).cpu(), as_tensor(old).cpu()):
            as_tensor(new).copy_(as_tensor(old))


def _has_new_values(drawn: list[Any], batches: list[Any]) -> bool:
    """Return whether the draw has the stream's structure, and differs from it in a value."""
    new = answers.flatten(drawn)
    old = answers.flatten(batches)
    if new.keys() != old.keys():
        return False
    return not all(answers.same(new[place], old[place]) for place in old)


def _may_hold_the_data_twice(batches: list[Any], data: list[Array]) -> bool:
    """Return whether an unchanged part could be the data again, as a sparse or quantised copy is.

    A variant that reads that part would rightly give the old answer.
    """
    writable_ids = {id(array) for array in writable_arrays(batches)}
    if any(id(tensor) not in writable_ids for tensor in answers.tensors(batches)):
        return True
    leaves = answers.flatten(batches).values()
    if any(not isinstance(leaf, (Tensor, *answers.PLAIN)) for leaf in leaves):
        return True
    return any(holds_ids(array) for array in data)


def _rolled_and_halved(x: Tensor) -> Tensor:
    """Return other values in the same range. Ids are only moved, so that they stay whole."""
    moved = rolled(x, 1)
    return moved / 2 if holds_fractions(moved) else moved
