"""Launches kernels, or records the launches so that they can be built for an absent GPU."""

import contextlib
import inspect
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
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
_LAUNCH_OPTIONS = OPTIONS if torch.version.hip else OPTIONS | NVIDIA_OPTIONS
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
    forms: Sequence[Arguments]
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
    """A stand-in for `triton.jit`, whose search for the compiled form costs more than the launch.

    A parameter is a `tl.tensor`, which may be None, a `tl.constexpr`, or a number of a stated
    type. Nothing is compiled for a number's value, so a new size needs no new form.
    With a `Tuning`, the grid is a function of its choice.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        parameters = inspect.signature(function).parameters
        self.name = function.__name__
        self._pointers = []
        self._constants = ["num_warps"]
        numbers = []
        for name, parameter in parameters.items():
            if parameter.annotation is tl.tensor:
                self._pointers.append(name)
            elif parameter.annotation is tl.constexpr:
                self._constants.append(name)
            else:
                numbers.append(name)
        self._in_order = operator.itemgetter(*parameters)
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
        launches = _recording.get()
        if launches is not None:
            forms = [{**given, **choice} for choice in _choices(tuning)]
            launches.append(Launch(kernel=self, forms=forms))
            return
        if self._interpreted:
            self._interpret(grid, {**given, **_choices(tuning)[0]})
            return
        gpu = given[self._pointers[0]].get_device()
        if gpu < 0 or gpu == torch.cuda.current_device():
            self._launch(grid, tuning, given, gpu)
            return
        with torch.cuda.device(gpu):
            self._launch(grid, tuning, given, gpu)

    def _interpret(self, grid: Any, arguments: Arguments) -> None:
        try:
            self.jitted[grid](**arguments)
        except InterpreterError as error:  # On a GPU, a failed assertion is a RuntimeError too.
            raise RuntimeError(str(error)) from error

    def _launch(self, grid: Any, tuning: Tuning | None, given: dict[str, Any], gpu: int) -> None:
        # The form is all that the compiled code depends on. It is built inline, for speed.
        tensors = map(given.__getitem__, self._pointers)
        dtypes_and_alignments = [
            None if tensor is None else (tensor.dtype, tensor.data_ptr() % 16 == 0)
            for tensor in tensors
        ]
        constants = map(given.get, self._constants)
        tuned_for = None if tuning is None else given[tuning.key]
        form = (gpu, tuning, tuned_for, *constants, *dtypes_and_alignments)
        known = self._compiled.get(form)
        if known is None:
            first_sides = grid if tuning is None else grid(tuning.choices[0])
            if math.prod(first_sides) > 0:  # An empty launch could not be tuned.
                self._compiled[form] = self._launch_first(grid, tuning, given)
            return

        compiled, choice = known
        given.update(choice)
        sides = grid if tuning is None else grid(choice)
        hook = triton.knobs.runtime.launch_enter_hook
        is_profiled = getattr(hook, "calls", hook)
        if torch.version.hip or is_profiled:  # On AMD, Triton also compiles for a tensor's size.
            self.jitted[sides](**given, **_LAUNCH_OPTIONS)
            return
        compiled.run(
            *sides,
            triton.runtime.driver.active.get_current_stream(gpu),
            compiled.function,
            compiled.packed_metadata,
            None,  # The launch's metadata, which only hooks read.
            None,  # The hook on entry.
            None,  # The hook on exit.
            *self._in_order(given),
        )

    def _launch_first(
        self, grid: Any, tuning: Tuning | None, given: Arguments
    ) -> tuple[Any, Arguments]:
        """Launch through Triton, and return the compiled kernel and the tuning's choice."""
        if tuning is None or os.getenv(TUNE_VARIABLE) == "0":
            choice = _choices(tuning)[0]
            compiled = self.jitted[grid](**given, **choice, **_LAUNCH_OPTIONS)
            return compiled, choice
        choices_by_config = {}
        for choice in tuning.choices:
            block_sizes = dict(choice)
            num_warps = block_sizes.pop("num_warps")
            choices_by_config[triton.Config(block_sizes, num_warps=num_warps)] = choice
        tuner = triton.autotune(list(choices_by_config), key=[])(self.jitted)
        compiled = tuner[grid](**given, **_LAUNCH_OPTIONS)
        return compiled, choices_by_config[tuner.best_config]


def _choices(tuning: Tuning | None) -> tuple[Arguments, ...]:
    return ({},) if tuning is None else tuning.choices


def blocks(size: int, block: int) -> int:
    """Divide, rounding up. `triton.cdiv` takes microseconds, because kernels can call it too."""
    return (size + block - 1) // block


def alignment(*sizes: int) -> int:
    """Return how many elements, a power of two, rows of these sizes can be loaded in at once."""
    return math.gcd(WIDEST_LOAD, *sizes)
