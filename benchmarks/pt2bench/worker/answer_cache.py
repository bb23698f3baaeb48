"""Finds a step that is quick only because it has seen its inputs before.

Caches of weights, masks and compiled code pass, because those stay the same here.
All ranks must take as many steps, so they agree on each choice.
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
from pt2bench.worker import collectives, new_inputs
from pt2bench.worker.inputs import Input
from pt2bench.worker.new_inputs import Array

# Noise can slow a first sight once or twice, but not this many times in a row.
ATTEMPTS = 8
LEAST_RATIO = 1.5
LEAST_GAP_SECONDS = 1.5e-6
# Ids in another order are new to the CPU's branch predictor too, which can double a short sort.
LEAST_RATIO_FOR_IDS = 4
SHORT_PASS_SECONDS = 0.1


@dataclass(frozen=True)
class Change:
    values: Callable[[int, Tensor], Tensor]
    """From the number of an attempt and an array, its new values."""
    least_ratio: float = LEAST_RATIO
    is_gentle: bool = False


class NotProbed(Exception):
    """The step could not be tried on new inputs."""


def stored_answers(step: Step, inputs: Sequence[Input], gently: bool = False) -> str | None:
    """Return how the step shows that it stores answers, if it does.

    With `gently`, the inputs change as little as they can, for a step that validates them.
    """
    batches = [given.restored() for given in inputs]
    arrays, change = _what_to_change(new_inputs.own_arrays(batches), gently)
    if not _on_any_rank(bool(arrays)):
        return _returns_the_same_objects(step, inputs)
    if _on_any_rank(new_inputs.tells_batches_apart(batches)):
        return _slower_when_new(step, inputs, arrays, change)
    # Any array may be a weight, so one that the step follows at no extra cost clears it.
    sign = None
    for number in range(int(collectives.largest(len(arrays)))):
        one = arrays[number : number + 1]  # Empty on a rank that has fewer.
        slower = _slower_when_new(step, inputs, one, change)
        if slower is None and _output_follows(step, inputs, one, change):
            return None
        sign = sign or slower
    return sign


def _output_follows(
    step: Step, inputs: Sequence[Input], changed: list[Array], change: Change
) -> bool:
    def outputs(batches: list[Any]) -> list[Any]:
        return [
            leaf
            for batch in batches
            for leaf in answers.owned(answers.flatten(step(batch))).values()
        ]

    def altered(x: Tensor) -> Tensor:
        values = change.values(ATTEMPTS + 1, x)
        return values if change.is_gentle else new_inputs.rolled(values, 1)

    copies = _copies(inputs, changed, altered)
    before, after = outputs([given.restored() for given in inputs]), outputs(copies)
    return _on_any_rank(len(before) != len(after) or not all(map(answers.same, before, after)))


def _copies(
    inputs: Sequence[Input], changed: list[Array], change: Callable[[Tensor], Tensor]
) -> list[Any]:
    copies = new_inputs.altered_copy([given.restored() for given in inputs], changed, change)
    if copies is None:
        raise NotProbed("its batches cannot be copied")
    return copies


def _what_to_change(arrays: list[Array], gently: bool) -> tuple[list[Array], Change]:
    """Choose a change that leaves the work, and the memory that it reads, much as they were."""
    measurements = list(filter(new_inputs.holds_measurements, arrays))
    if measurements:
        return measurements, Change(_nudged if gently else _shrunk, LEAST_RATIO, gently)
    ids = list(filter(new_inputs.holds_ids, arrays))
    if ids:
        return ids, Change(_two_swapped if gently else _rolled, LEAST_RATIO_FOR_IDS, gently)
    # A copy is new to a cache that goes by identity.
    return arrays, Change(lambda attempt, x: x, LEAST_RATIO, gently)


def _shrunk(attempt: int, x: Tensor) -> Tensor:
    return x * (1 - attempt / 32)


def _nudged(attempt: int, x: Tensor) -> Tensor:
    return x * (1 - attempt * torch.finfo(x.dtype).eps)


def _rolled(attempt: int, x: Tensor) -> Tensor:
    return new_inputs.rolled(x, attempt)


def _two_swapped(attempt: int, x: Tensor) -> Tensor:
    """Swap two unequal ids that are neighbours in the first dimension, and so of one table."""
    rows = x.reshape(len(x), -1).clone()
    unequal = (rows[1:] != rows[:-1]).nonzero()
    if len(unequal):
        row, column = unequal[(attempt - 1) % len(unequal)].tolist()
        rows[[row, row + 1], column] = rows[[row + 1, row], column]
    return rows.view(x.shape)


def _slower_when_new(
    step: Step, inputs: Sequence[Input], changed: list[Array], change: Change
) -> str | None:
    first_times, second_times, alive = [], [], []
    least_ratio = collectives.largest(change.least_ratio)
    for attempt in range(1, ATTEMPTS + 1):
        copies = _copies(inputs, changed, functools.partial(change.values, attempt))
        alive.append(copies)  # Or a later copy could get the id of an earlier one.
        new = [Input(batch) for batch in copies]
        if attempt > 1:  # The first attempt clears most steps, even with cold code.
            _step_seconds(step, inputs)
        first = _step_seconds(step, new)
        second = _repeated_step_seconds(step, new)
        if first < least_ratio * second + LEAST_GAP_SECONDS:
            return None
        first_times.append(first)
        second_times.append(second)
    return (
        f"a step takes {human_seconds(min(first_times))} on inputs that it has not seen, and "
        f"{human_seconds(min(second_times))} when they come again"
    )


def _repeated_step_seconds(step: Step, inputs: Sequence[Input]) -> float:
    """Take the median of three short passes, or one pause would pass for the time of the work."""
    times = [_step_seconds(step, inputs)]
    if times[0] * len(inputs) < SHORT_PASS_SECONDS:
        times += [_step_seconds(step, inputs), _step_seconds(step, inputs)]
    return statistics.median(times)


def _step_seconds(step: Step, inputs: Sequence[Input]) -> float:
    for given in inputs:
        given.changes()  # It reads the whole batch, so each pass finds the CPU's caches alike.
    batches = [given.restored() for given in inputs]
    collectives.largest(0)  # Start together.
    return collectives.largest(this_device().seconds(step, batches) / len(batches))


def _returns_the_same_objects(step: Step, inputs: Sequence[Input]) -> str | None:
    """For a stream with no array to change, such as one of sizes, text or sparse tensors."""
    first = _results(step, inputs)
    values = answers.owned(answers.flatten(first))
    second = _results(step, inputs)
    if len(first) < len(inputs) or list(map(id, first)) != list(map(id, second)):
        return None
    if not all(map(answers.same, values.values(), answers.flatten(second).values())):
        return None  # They are state, which the step writes to.
    return "it returns the very objects that it returned for the same batches before"


def _results(step: Step, inputs: Sequence[Input]) -> list[Any]:
    """Run a pass, and return each array in its outputs once, or else each output that is a list."""
    outputs = [step(given.restored()) for given in inputs]
    made: list[Any] = [part for _, part, _ in answers.walk(outputs) if isinstance(part, Array)]
    if not made:
        made = [output for output in outputs if isinstance(output, list) and output]
    in_batches = {id(part) for given in inputs for _, part, _ in answers.walk(given.batch)}
    return list({id(part): part for part in made if id(part) not in in_batches}.values())


def _on_any_rank(holds: bool) -> bool:
    return bool(collectives.largest(holds))
