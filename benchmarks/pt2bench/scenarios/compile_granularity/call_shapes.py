"""Works out which sizes of a model's inputs are the batch and the length, and varies them."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench.errors import InputError
from pt2bench.models.calls import BATCH, LENGTH, Calls, Sizes, TensorArgument
from pt2bench.scenario import current_device
from pt2bench.scenarios.compile_granularity import generation, subsets
from pt2bench.scenarios.compile_granularity.case import Case

History = tuple[int, ...]
"""One dim's size in each of the inputs."""
Place = tuple[str, int]
"""An argument's name, and one of its dims."""


class CannotDescribe(Exception):
    """The inputs are more than plain tensors and constants. The message says how."""


def describe(case: Case, model: nn.Module, inputs: Sequence[Any]) -> Calls:
    names, positional, calls = _by_name(case, model, inputs)
    tensors = {}
    constants = {}
    for name, first in calls[0].items():
        values = [call[name] for call in calls]
        if isinstance(first, Tensor):
            tensors[name] = _plain_tensors(name, values)
        else:
            constants[name] = _constant(name, values)
    if not tensors:
        raise CannotDescribe("the inputs hold no tensor")

    histories: dict[Place, History] = {}
    for name, values in tensors.items():
        for dim in range(values[0].dim()):
            histories[name, dim] = tuple(tensor.shape[dim] for tensor in values)
    size_names = _name_sizes(case, tensors, histories)
    by_size = {size: histories[place] for place, size in size_names.items()}
    ranges = _ranges(case, by_size)

    described = {}
    for name, values in tensors.items():
        shape: list[int | str] = list(values[0].shape)
        for dim in range(len(shape)):
            if size_names.get((name, dim)) in ranges:
                shape[dim] = size_names[name, dim]
        described[name] = TensorArgument(shape, str(values[0].dtype), *_bounds(case, values))
    timed = subsets.timed(case, range(len(inputs)))
    return Calls(
        method="generate" if case.mode == "generate" else "forward",
        names=names,
        positional=positional,
        tensors=described,
        constants=constants,
        ranges=ranges,
        timed=[{size: by_size[size][position] for size in ranges} for position in timed],
        is_declared=bool(case.batch_range or case.length_range),
        device=current_device(),
    )


def _by_name(
    case: Case, model: nn.Module, inputs: Sequence[Any]
) -> tuple[list[str], int, list[dict[str, Any]]]:
    """Return the names of the positions, how many of them are used, and each call by name."""
    if case.mode == "generate":
        calls = [generation.keywords_of(given) for given in inputs]
        tokens = max(generation.new_tokens(case, call) for call in calls)
        settings = {"max_new_tokens": tokens, "min_new_tokens": tokens, "disable_compile": True}
        first = "inputs" if "inputs" in calls[0] else "input_ids"
        names, positional = [first], 0
        calls = [call | settings for call in calls]
    else:
        parameters = inspect.signature(model.forward).parameters.values()
        names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
        positional = 0 if isinstance(inputs[0], Mapping) else len(inputs[0])
        names += [f"argument{number}" for number in range(len(names), positional)]
        calls = [_named(names, given) for given in inputs]
    if any(call.keys() != calls[0].keys() for call in calls):
        raise CannotDescribe("the inputs do not all have the same arguments")
    return names, positional, calls


def _named(names: list[str], given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else dict(zip(names, given, strict=False))


def _plain_tensors(name: str, values: list[Any]) -> list[Tensor]:
    first = values[0]
    for value in values:
        if type(value) is not Tensor or value.is_nested or value.layout != torch.strided:
            raise CannotDescribe(f"the argument {name} is not always a plain tensor")
        if (value.dtype, value.dim()) != (first.dtype, first.dim()):
            raise CannotDescribe(f"the argument {name} changes its dtype or its number of dims")
        if value.is_complex() or value.numel() == 0:
            raise CannotDescribe(f"the argument {name} is complex or empty")
    return values


def _constant(name: str, values: list[Any]) -> Any:
    first = values[0]
    is_number = type(first) in (bool, int, float) and math.isfinite(first)
    is_word = type(first) is str and first.isidentifier()  # Longer text may be private.
    if not (first is None or is_number or is_word):
        raise CannotDescribe(f"the argument {name} is a {type(first).__name__}")
    if any(type(value) is not type(first) or value != first for value in values):
        raise CannotDescribe(f"the argument {name} is no tensor, and differs between inputs")
    return first


def _name_sizes(
    case: Case, tensors: dict[str, list[Tensor]], histories: dict[Place, History]
) -> dict[Place, str]:
    """Name the dims that may vary. Those that are equal in every input get one name."""
    first_dims = [history for (_, dim), history in histories.items() if dim == 0]
    named = {}
    for place, history in histories.items():
        if place[1] == 0 and history == first_dims[0]:
            named[place] = BATCH

    names_by_history: dict[History, str] = {}
    for place, history in histories.items():
        if place not in named and len(set(history)) > 1:
            unused_name = f"size{len(names_by_history) + 1}" if names_by_history else LENGTH
            named[place] = names_by_history.setdefault(history, unused_name)

    if case.length_range and not names_by_history:
        sequences = [name for name, values in tensors.items() if _is_a_sequence(values[0])]
        if not sequences:
            raise InputError(
                "--length-range needs inputs that differ in their length, to show which dim it is"
            )
        for place, history in histories.items():
            if place[1] == 1 and history == histories[sequences[0], 1]:
                named[place] = LENGTH
    return named


def _is_a_sequence(tensor: Tensor) -> bool:
    """Return whether it looks like a batch of tokens, or of their vectors."""
    return tensor.dim() == (3 if tensor.is_floating_point() else 2)


def _ranges(case: Case, by_size: dict[str, History]) -> dict[str, tuple[int, int]]:
    declared = {BATCH: case.batch_range, LENGTH: case.length_range}
    if case.batch_range and BATCH not in by_size:
        raise InputError("--batch-range needs an input with a first dim")
    ranges = {}
    for size, history in by_size.items():
        low, high = declared.get(size) or (min(history), max(history))
        outside = [value for value in history if not low <= value <= high]
        if outside:
            raise InputError(
                f"an input has a {size} of {outside[0]}, outside --{size}-range {low}:{high}"
            )
        if low < high:
            ranges[size] = (low, high)
    return ranges


def _bounds(case: Case, values: list[Tensor]) -> tuple[Any, Any]:
    """Return bounds for values that are made up."""
    if values[0].is_floating_point():
        finite = [tensor.detach().nan_to_num(0, 0, 0) for tensor in values]
        low = min(float(tensor.min()) for tensor in finite)
        high = max(float(tensor.max()) for tensor in finite)
        return float(f"{low:.3g}"), float(f"{high:.3g}")
    low = min(int(tensor.min()) for tensor in values)
    high = max(int(tensor.max()) for tensor in values)
    if case.mode == "generate" and high == 1:  # A prompt must not end in padding.
        return 1, 1
    return low, high


def at_ends_of_ranges(case: Case, model: nn.Module, inputs: Sequence[Any]) -> list[Any]:
    """Return real inputs that are cut or repeated to each shape that the ranges are checked at."""
    calls = describe(case, model, inputs)
    found = []
    for number, sizes in enumerate(calls.to_check()):
        given = inputs[number % len(inputs)]
        resized = _resized(calls, _named(calls.names, given), sizes)
        found.append(resized if isinstance(given, Mapping) else tuple(resized.values()))
    return found


def _resized(calls: Calls, arguments: dict[str, Any], sizes: Sizes) -> dict[str, Any]:
    mask = subsets.attention_mask(arguments)
    # With padding on the left, a cut at the right could leave a row of nothing but padding.
    keeps_the_end = mask is not None and not mask[:, 0].all()
    for name, described in calls.tensors.items():
        tensor = arguments[name]
        for dim, size in enumerate(described.shape):
            if isinstance(size, str):
                first = -sizes[size] if keeps_the_end and size == LENGTH else 0
                places = torch.arange(first, first + sizes[size], device=tensor.device)
                tensor = tensor.index_select(dim, places % tensor.shape[dim])
        arguments[name] = tensor
    return arguments
