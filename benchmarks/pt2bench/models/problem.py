"""Builds the model and the inputs of a problem in KernelBench's format."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch import nn

from pt2bench import answers
from pt2bench.environment.machine import available_memory
from pt2bench.errors import InputError, Unsupported, located
from pt2bench.models import needs_cuda
from pt2bench.problem_files import CANDIDATE, MODEL, names_in
from pt2bench.registry import import_file
from pt2bench.units import human_bytes

SEED = 42
"""KernelBench's, so that a model has the weights that it has there."""
BATCHES = 2
COPIES = 12
"""About how many copies of the inputs a run holds at once, with their answers."""


def load(file: str) -> tuple[nn.Module, Iterator[Any]]:
    """Return `Model`, and inputs that are drawn only when they are read."""
    problem = _imported(file)
    model = _checked_call(file, MODEL, lambda: built(getattr(problem, MODEL), problem))
    if not isinstance(model, nn.Module):
        raise InputError(f"{file}: {MODEL} must be a torch.nn.Module")
    return model, _inputs(file, problem)


def built(model_class: Callable[..., Any], problem: ModuleType) -> Any:
    """Build a model under one seed, so that a candidate with the same layers has equal weights."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(SEED)
        arguments = problem.get_init_inputs()
        torch.manual_seed(SEED)
        return model_class(*arguments)


def _imported(file: str) -> ModuleType:
    try:
        return import_file(file)
    except InputError as error:
        if CANDIDATE not in names_in(file) or not needs_cuda.explains(error.__cause__):
            raise
        raise Unsupported(
            f"{needs_cuda.ADVICE}, or move {CANDIDATE} to a file of its own, so that {MODEL} can "
            f"run without it ({error})"
        ) from error


def _inputs(file: str, problem: ModuleType) -> Iterator[Any]:
    _require_inputs_to_fit(file, problem)
    for _ in range(BATCHES):
        given = _checked_call(file, "get_inputs", problem.get_inputs)
        if not isinstance(given, list | tuple):
            raise InputError(
                f"{file}: get_inputs() must return a list of arguments, not a "
                f"{type(given).__name__}"
            )
        yield tuple(given)


def _require_inputs_to_fit(file: str, problem: ModuleType) -> None:
    """Size the inputs without making them. Many problems are sized for a large GPU."""
    try:
        with torch.device("meta"):
            sketch = problem.get_inputs()
    except Exception:  # It needs real values, or else the real call will raise this again.
        return
    size = sum(tensor.nbytes for tensor in answers.tensors(sketch) if not tensor.is_sparse)
    free = available_memory()
    if COPIES * BATCHES * size > free:
        raise InputError(
            f"the inputs of {file} take {human_bytes(size)}, so checking it would need about "
            f"{human_bytes(COPIES * BATCHES * size)}, and {human_bytes(free)} is free; reduce the "
            "sizes in the file"
        )


def _checked_call(file: str, name: str, call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        cause = located(error, import_file(file).__file__)
        if needs_cuda.explains(error):
            raise Unsupported(f"{needs_cuda.ADVICE} ({cause})") from error
        raise InputError(f"{name}() in {file} raised {cause}") from error
