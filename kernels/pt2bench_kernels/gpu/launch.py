"""Launches kernels, or records the launches so that they can be built for an absent GPU."""

import contextlib
import inspect
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.errors import InterpreterError

# `debug` keeps the assertions, and would also test every sum of integers.
OPTIONS = {"debug": True, "sanitize_overflow": False}
# With no stated limit, ptxas spills a register or two to reach a round number.
NVIDIA_OPTIONS = {"maxnreg": 255}
_OWN_OPTIONS = OPTIONS | ({} if torch.version.hip else NVIDIA_OPTIONS)
TUNE_VARIABLE = "PT2BENCH_KERNELS_TUNE"
WIDEST_LOAD = 8  # Elements: 16 bytes of a 16-bit table.

Arguments = Mapping[str, Any]
Grid = tuple[int, int, int]


class Tuning:
    """Block sizes to choose among, for each value of `key`. None may change the order of a sum."""

    def __init__(self, key: str, *choices: Arguments) -> None:
        self.key = key
        self.choices = choices


@dataclass(frozen=True)
class Launch:
    kernel: "Kernel"
    forms: list[Arguments]
    """The arguments under each tuning choice."""


_recording: ContextVar[list[Launch] | None] = ContextVar("recording", default=None)


@contextlib.contextmanager
def recorded() -> Iterator[list[Launch]]:
    """Collect launches, and run none."""
    launches: list[Launch] = []
    token = _recording.set(launches)
    try:
        yield launches
    finally:
        _recording.reset(token)


class Kernel:
    """In place of `triton.jit`, whose search for the compiled form costs more than the launch.

    A parameter is a `tl.tensor`, which may be None, a `tl.constexpr`, or a number of a stated
    type. Nothing is compiled for a number's value, so a new size needs no new form.
    With a `Tuning`, the grid is a function of its choice.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        kinds = {name: p.annotation for name, p in inspect.signature(function).parameters.items()}
        self.name = function.__name__
        pointers = [name for name, kind in kinds.items() if kind is tl.tensor]
        constants = [name for name, kind in kinds.items() if kind is tl.constexpr]
        numbers = [name for name in kinds if name not in (*pointers, *constants)]
        self._pointers, self._constants = pointers, [*constants, "num_warps"]
        self._in_order = operator.itemgetter(*kinds)
        self.jitted = triton.jit(function, do_not_specialize=numbers)
        self._interpreted = not isinstance(self.jitted, triton.JITFunction)
        self._compiled: dict[tuple[Any, ...], tuple[Any, Arguments]] = {}

    def __call__(
        self,
        grid: Grid | Callable[[Arguments], Grid],
        tuning: Tuning | None = None,
        /,
        **given: Any,
    ) -> None:
        if (launches := _recording.get()) is not None:
            choices = tuning.choices if tuning else ({},)
            launches.append(Launch(self, [{**given, **choice} for choice in choices]))
        elif self._interpreted:
            self._interpret(grid, {**given, **(tuning.choices[0] if tuning else {})})
        elif (
            gpu := given[self._pointers[0]].get_device()
        ) < 0 or gpu == torch.cuda.current_device():
            self._launch(grid, tuning, given, gpu)
        else:
            with torch.cuda.device(gpu):
                self._launch(grid, tuning, given, gpu)

    def _interpret(self, grid: Any, arguments: Arguments) -> None:
        try:
            self.jitted[grid](**arguments)
        except InterpreterError as error:  # On a GPU, a failed assertion is a RuntimeError too.
            raise RuntimeError(str(error)) from error

    def _launch(self, grid: Any, tuning: Tuning | None, given: dict[str, Any], gpu: int) -> None:
        tensors = map(given.__getitem__, self._pointers)
        form = (
            gpu,
            tuning and (tuning, given[tuning.key]),
            *map(given.get, self._constants),
            *[x is not None and (x.dtype, not x.data_ptr() & 15) for x in tensors],
        )
        if (known := self._compiled.get(form)) is None:
            if math.prod(grid(tuning.choices[0]) if tuning else grid):  # Or it could not be tuned.
                self._compiled[form] = self._launch_first(grid, tuning, given)
            return
        compiled, choice = known
        given.update(choice)
        sides, hook = grid(choice) if tuning else grid, triton.knobs.runtime.launch_enter_hook
        # On AMD, Triton also compiles for a tensor's size. A hook is a profiler's.
        if torch.version.hip or getattr(hook, "calls", hook):
            self.jitted[sides](**given, **_OWN_OPTIONS)
        else:
            stream = triton.runtime.driver.active.get_current_stream(gpu)
            kernel = (compiled.function, compiled.packed_metadata, None, None, None)
            compiled.run(*sides, stream, *kernel, *self._in_order(given))

    def _launch_first(
        self, grid: Any, tuning: Tuning | None, given: Arguments
    ) -> tuple[Any, Arguments]:
        if tuning is None or os.getenv(TUNE_VARIABLE) == "0":
            choice = tuning.choices[0] if tuning else {}
            return self.jitted[grid](**given, **choice, **_OWN_OPTIONS), choice
        configs = {
            triton.Config({k: v for k, v in one.items() if k != "num_warps"}, one["num_warps"]): one
            for one in tuning.choices
        }
        tuner = triton.autotune(list(configs), key=[])(self.jitted)
        return tuner[grid](**given, **_OWN_OPTIONS), configs[tuner.best_config]


def blocks(size: int, block: int) -> int:
    """`triton.cdiv` takes microseconds, because it can also be called in a kernel."""
    return -(-size // block)


def alignment(*sizes: int) -> int:
    """The elements, a power of two, that rows of these sizes can be loaded in at once."""
    return math.gcd(WIDEST_LOAD, *sizes)
