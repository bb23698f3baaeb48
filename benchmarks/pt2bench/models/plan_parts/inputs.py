"""Describes the calls that a plan serves, and makes up such calls."""

from typing import Any

import torch


class _Tensor:
    """An argument. Each of its sizes is a number, or the name of a range."""

    def __init__(self, shape: list[Any], dtype: torch.dtype, low: Any, high: Any) -> None:
        self.shape = shape
        self.dtype = dtype
        self.low = low
        self.high = high

    def made_up(self, sizes: dict[str, int]) -> torch.Tensor:
        shape = torch.Size([sizes.get(size, size) for size in self.shape])
        places = torch.arange(shape.numel())
        span = self.high - self.low
        if self.dtype.is_floating_point:
            values = self.low + span * (1 + places.sin()) / 2
        elif span == 1:
            # It may be a mask, and a row of that must not be empty.
            values = torch.full_like(places, self.high)
            if shape and shape[-1] > 1:
                values[-1:] = self.low
        else:
            values = self.high - places % (span + 1)
        return values.to(self.dtype).view(shape)


class _Inputs:
    """The calls that the plan was made for."""

    def __init__(
        self,
        names: list[str],
        positional: int,
        tensors: dict[str, _Tensor],
        constants: dict[str, Any],
        ranges: dict[str, tuple[int, int]],
        device: str,
    ) -> None:
        self.names = names  # Of the parameters that may be given by position.
        self.positional = positional
        self.tensors = tensors
        self.constants = constants
        self.ranges = ranges
        self.device = device

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
        """Return a call's arguments, or None if its tensors are not the described ones."""
        named = dict(zip(self.names, args, strict=False))
        given = named | kwargs
        if len(given) != len(args) + len(kwargs):
            return None
        tensors = {name for name, value in given.items() if isinstance(value, torch.Tensor)}
        if tensors != self.tensors.keys() or not self.constants.keys() <= given.keys():
            return None
        return given

    def call(self, function: Any, given: dict[str, Any]) -> Any:
        """Pass the arguments as in tuning, because compiled code is guarded on that."""
        keywords = {name: given[name] for name in [*self.tensors, *self.constants]} | given
        args = [keywords.pop(name) for name in self.names[: self.positional]]
        return function(*args, **keywords)

    def made_up(self, sizes: dict[str, int]) -> dict[str, Any]:
        tensors = {name: one.made_up(sizes).to(self.device) for name, one in self.tensors.items()}
        return tensors | self.constants

    def are_met_by(self, given: dict[str, Any]) -> bool:
        """Return whether the arguments are just the described ones, with sizes in range."""
        if len(given) != len(self.tensors) + len(self.constants):
            return False
        for name, value in self.constants.items():
            if type(given[name]) is not type(value) or given[name] != value:
                return False
        sizes: dict[str, int] = {}
        for name, described in self.tensors.items():
            tensor = given[name]
            if tensor.dtype != described.dtype or tensor.device.type != self.device:
                return False
            if tensor.is_nested or tensor.layout != torch.strided:
                return False
            if tensor.dim() != len(described.shape):
                return False
            for size, wanted in zip(tensor.shape, described.shape, strict=True):
                low, high = self.ranges.get(wanted, (wanted, wanted))
                if not low <= size <= high or sizes.setdefault(wanted, size) != size:
                    return False
        return True
