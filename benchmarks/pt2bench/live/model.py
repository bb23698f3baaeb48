"""A live model in a worker, with the loss and the optimizer that belong to it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from pt2bench.environment import torch_objects
from pt2bench.live.label import INPUTS, MODEL
from pt2bench.live.parcel import opened

# Where each module and tensor of the copy that was loaded last stands: its owner, and its name.
_places: list[tuple[nn.Module, str | None]] = []
_dtypes_as_sent: list[torch.dtype | None] = []


def places_in(model: nn.Module) -> list[tuple[nn.Module, str | None]]:
    places: list[tuple[nn.Module, str | None]] = []
    for module in model.modules():
        # A run takes these off, and one that stayed alive would look as if it had been bypassed.
        if torch_objects.is_a_wrapper(module):
            continue
        places.append((module, None))
        tensors = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
        places += [(module, name) for name, _ in tensors]
    return places


def objects_at(places: Sequence[tuple[nn.Module, str | None]]) -> dict[int, Any]:
    """Number the modules and tensors. Sharding, or a move, may have replaced a tensor."""
    found = [module if name is None else getattr(module, name) for module, name in places]
    return dict(enumerate(found))


def function_for(kind: str) -> Callable[..., Any]:
    """Return the model's `factory`, or its `loss`, `optimizer` or `quality`, as a file would.

    Whatever those three hold of the caller's model, they hold of the worker's copy.
    """
    if kind == "factory":
        return _model_and_inputs
    found = opened().load(kind, objects_at(_places))
    if isinstance(found, torch.optim.Optimizer):
        _move_state_to_parameters(found)
        return lambda model: found
    return found


def _model_and_inputs() -> tuple[nn.Module, list[Any]]:
    _places.clear()  # This frees the last copy.
    inputs = opened().load(INPUTS)  # First, so that any global that both use is the model's.
    model = opened().load(MODEL)
    _places[:] = places_in(model)
    _dtypes_as_sent[:] = [_dtype_of(one) for one in objects_at(_places).values()]
    return model, inputs


def _dtype_of(value: Any) -> torch.dtype | None:
    return value.dtype if isinstance(value, torch.Tensor) else None


def _move_state_to_parameters(optimizer: torch.optim.Optimizer) -> None:
    """Follow a model that has been given another dtype or device since it was sent."""
    for number, parameter in objects_at(_places).items():
        dtype_as_sent = _dtypes_as_sent[number]
        state = optimizer.state.get(parameter, {})
        for name, value in state.items():
            if name != "step" and isinstance(value, torch.Tensor):
                dtype = parameter.dtype if value.dtype == dtype_as_sent else value.dtype
                state[name] = value.to(parameter.device, dtype)
