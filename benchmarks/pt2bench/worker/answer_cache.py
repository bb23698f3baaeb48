"""Finds a step that is quick only because it has seen its inputs before.

Caches of weights, masks and compiled code pass, because those stay the same here.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pt2bench import answers
from pt2bench.environment.devices import this_device
from pt2bench.scenario import Step
from pt2bench.units import human_seconds
from pt2bench.worker import new_inputs
from pt2bench.worker.inputs import Input
from pt2bench.worker.new_inputs import Array

# Noise can slow a first sight once or twice, but not this many times in a row.
ATTEMPTS = 8
LEAST_RATIO = 1.5
LEAST_GAP_SECONDS = 1.5e-6
# Ids in another order are new to the CPU's branch predictor too, which can double a short sort.
LEAST_RATIO_FOR_IDS = 4


@dataclass(frozen=True)
class Change:
    values: Callable[[int, Tensor], Tensor]
    """From the number of an attempt and an array, its new values."""
    least_ratio: float = LEAST_RATIO


class NotProbed(Exception):
    """The step could not be tried on new inputs."""


def stored_answers(step: Step, inputs: Sequence[Input]) -> str | None:
    """Return how the step shows that it stores answers, if it does."""
    batches = [given.restored() for given in inputs]
    arrays, change = _what_to_change(new_inputs.own_arrays(batches))
    if not arrays:
        return _returns_the_same_tensors(step, inputs)
    if new_inputs.tells_batches_apart(batches):
        return _slower_when_new(step, inputs, arrays, change)
    # Any array may be a weight, so one that the step follows at no extra cost clears it.
    sign = None
    for array in arrays:
        slower = _slower_when_new(step, inputs, [array], change)
        if slower is None and _output_follows(step, inputs, array, change):
            return None
        sign = sign or slower
    return sign


def _output_follows(step: Step, inputs: Sequence[Input], array: Array, change: Change) -> bool:
    def outputs(batches: list[Any]) -> list[Any]:
        return [
            leaf
            for batch in batches
            for leaf in answers.owned(answers.flatten(step(batch))).values()
        ]

    copies = _copies(
        inputs, [array], lambda x: new_inputs.rolled(change.values(ATTEMPTS + 1, x), 1)
    )
    before, after = outputs([given.restored() for given in inputs]), outputs(copies)
    return len(before) != len(after) or not all(map(answers.same, before, after))


def _copies(
    inputs: Sequence[Input], changed: list[Array], change: Callable[[Tensor], Tensor]
) -> list[Any]:
    copies = new_inputs.altered_copy([given.restored() for given in inputs], changed, change)
    if copies is None:
        raise NotProbed("its batches cannot be copied")
    return copies


def _what_to_change(arrays: list[Array]) -> tuple[list[Array], Change]:
    """Choose a change that leaves the work, and the memory that it reads, much as they were."""
    measurements = list(filter(new_inputs.holds_measurements, arrays))
    if measurements:
        return measurements, Change(lambda attempt, x: x * (1 - attempt / 32))
    ids = list(filter(new_inputs.holds_ids, arrays))
    if ids:
        return ids, Change(lambda attempt, x: new_inputs.rolled(x, attempt), LEAST_RATIO_FOR_IDS)
    return arrays, Change(lambda attempt, x: x)  # A copy is new to a cache that goes by identity.


def _slower_when_new(
    step: Step, inputs: Sequence[Input], changed: list[Array], change: Change
) -> str | None:
    first_times, second_times, alive = [], [], []
    for attempt in range(1, ATTEMPTS + 1):
        copies = _copies(inputs, changed, functools.partial(change.values, attempt))
        alive.append(copies)  # Or a later copy could get the id of an earlier one.
        new = [Input(batch) for batch in copies]
        if attempt > 1:  # The first attempt clears most steps, even with cold code.
            _step_seconds(step, inputs)
        first, second = _step_seconds(step, new), _step_seconds(step, new)
        if first < change.least_ratio * second + LEAST_GAP_SECONDS:
            return None
        first_times.append(first)
        second_times.append(second)
    return (
        f"a step takes {human_seconds(min(first_times))} on inputs that it has not seen, and "
        f"{human_seconds(min(second_times))} when they come again"
    )


def _step_seconds(step: Step, inputs: Sequence[Input]) -> float:
    for given in inputs:
        given.changes()  # It reads the whole batch, so each pass finds the CPU's caches alike.
    batches = [given.restored() for given in inputs]
    return this_device().seconds(step, batches) / len(batches)


def _returns_the_same_tensors(step: Step, inputs: Sequence[Input]) -> str | None:
    """For a stream with no array to change, such as one of sizes or of text."""
    if any(answers.tensors(given.batch) for given in inputs):
        return None
    first = answers.tensors([step(given.restored()) for given in inputs])
    values = [answers.flatten(tensor)[()].clone() for tensor in first]
    second = answers.tensors([step(given.restored()) for given in inputs])
    if len(first) < len(inputs) or list(map(id, first)) != list(map(id, second)):
        return None
    if not all(map(answers.same, values, answers.flatten(second).values())):
        return None  # They are state, which the step writes to.
    return "it returns the very tensors that it returned for the same batches before"
