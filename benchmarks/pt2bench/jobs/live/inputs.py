"""The `inputs=` of a live call: calls, each a tuple of arguments or a dict of keywords."""

from collections.abc import Mapping
from typing import Any

from pt2bench.errors import InputError, shortened
from pt2bench.live.label import INPUTS
from pt2bench.live.packer import Packer
from pt2bench.live.pickler import Contents

FORM = "a list of calls, each a tuple of arguments or a dict of keywords, such as [(x, w)]"
LONGEST_DESCRIPTION = 200


def calls_in(inputs: Any) -> list[Any]:
    """Return the calls. A bare tensor, a dict or a tuple of arguments stands for one call."""
    if isinstance(inputs, Mapping):
        inputs = [inputs]
    elif _is_an_array(inputs):
        inputs = [(inputs,)]
    elif isinstance(inputs, tuple) and not (inputs and all(map(_is_a_call, inputs))):
        inputs = [inputs]
    if not isinstance(inputs, list | tuple):
        raise InputError(f"inputs= takes {FORM}, not a {type(inputs).__name__}")
    if not inputs:
        raise InputError(f"inputs= is empty; it takes {FORM}")

    calls: list[Any] = []
    for number, given in enumerate(inputs, 1):
        if not _is_a_call(given):
            raise InputError(
                f"input {number} is a {type(given).__name__}. Write [(x, w)] for one call with two "
                "arguments, or [(x,), (y,)] for two calls with one each"
            )
        if not isinstance(given, Mapping):
            calls.append(tuple(given))
        elif all(isinstance(key, str) for key in given):
            calls.append(dict(given))
        else:
            raise InputError(f"input {number} is a dict of keywords, so its keys must be strings")
    return calls


def _is_a_call(value: Any) -> bool:
    return isinstance(value, tuple | list | Mapping)


def _is_an_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def pack_inputs(packer: Packer, calls: list[Any]) -> Contents:
    contents = packer.pack(INPUTS, "the inputs", calls, name="inputs")
    if contents.has_strided_arrays:  # The stored stream would lose the strides.
        raise InputError(
            "an input is a strided view of a numpy array, and would be measured as a contiguous "
            "one; take the view inside the function, or pass a copy or a tensor"
        )
    packer.label.inputs_have_own_code = contents.has_own_classes or bool(contents.code)
    return contents


def described(calls: list[Any]) -> str:
    """Return the dtypes and shapes of the arguments, as in "float32[8,64], 2"."""
    texts = list(dict.fromkeys(_described_call(call) for call in calls))
    return "; ".join(texts)


def _described_call(call: Any) -> str:
    if isinstance(call, dict):
        return ", ".join(f"{name}: {_described(value)}" for name, value in call.items())
    return ", ".join(map(_described, call)) or "no arguments"


def _described(value: Any) -> str:
    if _is_an_array(value) and not getattr(value, "is_nested", False):
        dtype = str(value.dtype).removeprefix("torch.")
        return f"{dtype}[{','.join(map(str, value.shape))}]"
    if value is None or type(value) in (bool, int, float):
        return str(value)
    if isinstance(value, list | tuple):
        return f"({shortened(', '.join(map(_described, value)), LONGEST_DESCRIPTION)})"
    if isinstance(value, Mapping):
        return f"({shortened(', '.join(map(_described, value.values())), LONGEST_DESCRIPTION)})"
    return type(value).__name__
