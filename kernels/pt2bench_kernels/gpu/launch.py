"""Launches kernels, or records the launches so that they can be built for an absent GPU."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor

# With no stated limit, ptxas spills a register or two to reach a round number.
NVIDIA_OPTIONS = {"maxnreg": 255}
WIDEST_LOAD = 8  # Elements: 16 bytes of a 16-bit table.


@dataclass(frozen=True)
class Tuning:
    """Block sizes to choose among. None of them may change the order of a sum."""

    key: tuple[str, ...]
    choices: tuple[tuple[tuple[str, int], ...], ...]

    @classmethod
    def of(cls, key: tuple[str, ...], *choices: Mapping[str, int]) -> "Tuning":
        return cls(key, tuple(tuple(choice.items()) for choice in choices))


@dataclass(frozen=True)
class Launch:
    kernel: Any
    arguments: dict[str, Any]


_recording: ContextVar[list[Launch] | None] = ContextVar("recording", default=None)


@contextlib.contextmanager
def recorded() -> Iterator[list[Launch]]:
    """Collect launches, one for each tuning choice, and run none."""
    launches: list[Launch] = []
    token = _recording.set(launches)
    try:
        yield launches
    finally:
        _recording.reset(token)


def launch(
    kernel: Any,
    grid: tuple[int, ...] | Callable[[Mapping[str, int]], tuple[int, ...]],
    tuning: Tuning | None = None,
    /,
    **arguments: Any,
) -> None:
    choices = [dict(choice) for choice in tuning.choices] if tuning else [{}]
    if (launches := _recording.get()) is not None:
        launches += [Launch(kernel, arguments | choice) for choice in choices]
        return
    if not math.prod(grid(choices[0]) if callable(grid) else grid):
        return
    device = next(value.device for value in arguments.values() if isinstance(value, Tensor))
    if device.type != "cuda":  # The interpreter, where tuning means nothing.
        kernel[grid](**arguments, **choices[0])
        return
    with torch.cuda.device(device):
        options = {} if torch.version.hip else NVIDIA_OPTIONS
        (_autotuned(kernel, tuning) if tuning else kernel)[grid](**arguments, **options)


@functools.cache
def _autotuned(kernel: Any, tuning: Tuning) -> Any:
    configs = [
        triton.Config({k: v for k, v in choice if k != "num_warps"}, dict(choice)["num_warps"])
        for choice in tuning.choices
    ]
    return triton.autotune(configs, key=list(tuning.key))(kernel)


def alignment(*sizes: int) -> int:
    """The elements, a power of two, that rows of these sizes can be loaded in at once."""
    return math.gcd(WIDEST_LOAD, *sizes)
