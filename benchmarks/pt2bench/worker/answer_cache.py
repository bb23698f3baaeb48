"""Finds a step that is quick only because it has seen its inputs before.

The step is timed on changed copies of its batches, and then on the same copies again. Caches of
weights, masks and compiled code pass, because those stay the same in the copies.

All ranks must take the same number of steps, so they agree on each choice.
"""

import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pt2bench import answers
from pt2bench.environment.devices import this_device
from pt2bench.scenario import Step
from pt2bench.units import human_seconds
from pt2bench.worker import batch_arrays, collectives
from pt2bench.worker.batch_arrays import Array
from pt2bench.worker.inputs import Input

# Noise can slow the steps on new inputs once or twice, but not this many times in a row.
ATTEMPTS = 8
MIN_SLOWDOWN = 1.5
MIN_GAP_SECONDS = 1.5e-6
# Ids in another order are new to the CPU's branch predictor too, which can double a short sort.
MIN_SLOWDOWN_FOR_IDS = 4
SHORT_PASS_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Change:
    """A way to make arrays new to the step."""

    new_values: Callable[[int, Tensor], Tensor]
    """A function of the attempt's number and the array."""
    min_slowdown: float
    """How many times slower the step must be on new values, to be taken as storing answers."""
    is_gentle: bool


class CannotCopyBatches(Exception):
    """The step could not be tried on new inputs."""


def stored_answers(step: Step, inputs: Sequence[Input], gently: bool = False) -> str | None:
    """Return how the step shows that it stores answers, if it does.

    With `gently`, the inputs change as little as they can, for a step that validates them.
    """
    batches = _restored(inputs)
    arrays, change = _what_to_change(batch_arrays.own_arrays(batches), gently)
    if not collectives.on_any_rank(len(arrays) > 0):
        return _returns_the_same_objects(step, inputs)
    if collectives.on_any_rank(batch_arrays.can_tell_weights_from_data(batches)):
        return _slower_when_new(step, inputs, arrays, change)

    # Any array may be a weight. If the output follows one at no extra cost, the step is cleared.
    first_sign = None
    for number in range(int(collectives.largest(len(arrays)))):
        one_array = arrays[number : number + 1]  # It is empty on a rank that has fewer.
        sign = _slower_when_new(step, inputs, one_array, change)
        if sign is None and _output_follows(step, inputs, one_array, change):
            return None
        if first_sign is None:
            first_sign = sign
    return first_sign


def _what_to_change(arrays: list[Array], gently: bool) -> tuple[list[Array], Change]:
    """Choose a change that leaves the work, and the memory that it reads, much as they were."""
    with_fractions = [array for array in arrays if batch_arrays.holds_fractions(array)]
    if with_fractions:
        scale = _nudged if gently else _shrunk
        return with_fractions, Change(new_values=scale, min_slowdown=MIN_SLOWDOWN, is_gentle=gently)
    with_ids = [array for array in arrays if batch_arrays.holds_ids(array)]
    if with_ids:
        reorder = _two_swapped if gently else _rolled
        change = Change(new_values=reorder, min_slowdown=MIN_SLOWDOWN_FOR_IDS, is_gentle=gently)
        return with_ids, change
    # Even an equal copy is new to a cache that goes by identity.
    return arrays, Change(new_values=_unchanged, min_slowdown=MIN_SLOWDOWN, is_gentle=gently)


def _unchanged(attempt: int, x: Tensor) -> Tensor:
    return x


def _shrunk(attempt: int, x: Tensor) -> Tensor:
    return x * (1 - attempt / 32)


def _nudged(attempt: int, x: Tensor) -> Tensor:
    return x * (1 - attempt * torch.finfo(x.dtype).eps)


def _rolled(attempt: int, x: Tensor) -> Tensor:
    return batch_arrays.rolled(x, attempt)


def _two_swapped(attempt: int, x: Tensor) -> Tensor:
    """Swap two unequal ids that are neighbours in the first dimension, and so of one table."""
    rows = x.reshape(len(x), -1).clone()
    unequal = (rows[1:] != rows[:-1]).nonzero()
    if len(unequal):
        row, column = unequal[(attempt - 1) % len(unequal)].tolist()
        rows[[row, row + 1], column] = rows[[row + 1, row], column]
    return rows.view(x.shape)


def _slower_when_new(
    step: Step, inputs: Sequence[Input], arrays: list[Array], change: Change
) -> str | None:
    """Describe the step's two speeds, if in every attempt it is slower on inputs that are new."""
    min_slowdown = collectives.largest(change.min_slowdown)
    times_when_new = []
    times_when_seen = []
    kept_alive = []  # Otherwise a later copy could get the id of an earlier one.
    for attempt in range(1, ATTEMPTS + 1):
        copies = _copies(inputs, arrays, functools.partial(change.new_values, attempt))
        kept_alive.append(copies)
        new_inputs = [Input(batch) for batch in copies]
        if attempt > 1:  # Warm the code up. The first attempt clears most steps without that.
            _step_seconds(step, inputs)
        when_new = _step_seconds(step, new_inputs)
        when_seen = _median_step_seconds(step, new_inputs)
        if when_new < min_slowdown * when_seen + MIN_GAP_SECONDS:
            return None
        times_when_new.append(when_new)
        times_when_seen.append(when_seen)
    return (
        f"a step takes {human_seconds(min(times_when_new))} on inputs that it has not seen, and "
        f"{human_seconds(min(times_when_seen))} when they come again"
    )


def _median_step_seconds(step: Step, inputs: Sequence[Input]) -> float:
    """Time a short pass three times, so that one pause is not taken for the time of the work."""
    times = [_step_seconds(step, inputs)]
    if times[0] * len(inputs) < SHORT_PASS_SECONDS:
        times.append(_step_seconds(step, inputs))
        times.append(_step_seconds(step, inputs))
    return statistics.median(times)


def _step_seconds(step: Step, inputs: Sequence[Input]) -> float:
    """Time one pass, and return the mean of a step on the slowest rank."""
    for given in inputs:
        given.changes()  # It reads the whole batch, so each pass finds the CPU's caches alike.
    batches = _restored(inputs)
    collectives.barrier()
    return collectives.largest(this_device().seconds(step, batches) / len(batches))


def _output_follows(
    step: Step, inputs: Sequence[Input], arrays: list[Array], change: Change
) -> bool:
    """Return whether the step's output changes when these arrays do."""

    def altered(x: Tensor) -> Tensor:
        values = change.new_values(ATTEMPTS + 1, x)
        return values if change.is_gentle else batch_arrays.rolled(values, 1)

    copies = _copies(inputs, arrays, altered)
    before = _output_leaves(step, _restored(inputs))
    after = _output_leaves(step, copies)
    is_same = len(before) == len(after) and all(map(answers.same, before, after))
    return collectives.on_any_rank(not is_same)


def _output_leaves(step: Step, batches: list[Any]) -> list[Any]:
    leaves: list[Any] = []
    for batch in batches:
        leaves.extend(answers.owned(answers.flatten(step(batch))).values())
    return leaves


def _returns_the_same_objects(step: Step, inputs: Sequence[Input]) -> str | None:
    """Test a stream that has no array to change, such as one of sizes, text or sparse tensors."""
    first = _returned_objects(step, inputs)
    first_values = answers.owned(answers.flatten(first)).values()
    second = _returned_objects(step, inputs)
    if len(first) < len(inputs):
        return None
    if [id(part) for part in first] != [id(part) for part in second]:
        return None
    if not all(map(answers.same, first_values, answers.flatten(second).values())):
        return None  # They are state, which the step writes to.
    return "it returns the very objects that it returned for the same batches before"


def _returned_objects(step: Step, inputs: Sequence[Input]) -> list[Any]:
    """Run a pass, and return each array in its outputs once, or else each output that is a list."""
    outputs = [step(given.restored()) for given in inputs]
    made: list[Any] = [part for _, part, _ in answers.walk(outputs) if isinstance(part, Array)]
    if not made:
        made = [output for output in outputs if isinstance(output, list) and output]
    in_batches: set[int] = set()
    for given in inputs:
        in_batches.update(id(part) for _, part, _ in answers.walk(given.batch))
    by_id = {id(part): part for part in made if id(part) not in in_batches}
    return list(by_id.values())


def _restored(inputs: Sequence[Input]) -> list[Any]:
    return [given.restored() for given in inputs]


def _copies(
    inputs: Sequence[Input], arrays: list[Array], change: Callable[[Tensor], Tensor]
) -> list[Any]:
    copies = batch_arrays.altered_copy(_restored(inputs), arrays, change)
    if copies is None:
        raise CannotCopyBatches("its batches cannot be copied")
    return copies
