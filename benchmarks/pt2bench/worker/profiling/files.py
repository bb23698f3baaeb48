"""Tells the files whose lines can be a cause from those of the machinery under them."""

import enum
import functools
import linecache
import os
import sysconfig
from pathlib import Path

from pt2bench.environment.torch_private import TORCH_FOLDER

STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
HARNESS = str(Path(__file__).parents[2]) + os.sep
MEASURED_IN_HARNESS = tuple(HARNESS + part for part in ("scenarios", "models/llama.py", "jobs"))
COMPILER = tuple(TORCH_FOLDER + part for part in ("_dynamo", "_functorch", "_inductor"))
TYPED_IN = ("<stdin", "<ipython", "<python-input")


class Kind(enum.Enum):
    MEASURED = enum.auto()
    """The user's code, and libraries of models. Each of its lines is a place."""
    COMPILER = enum.auto()
    MACHINERY = enum.auto()
    """The rest of torch, Python's library and the harness. Its time is its caller's."""


@functools.cache
def kind_of(file: str) -> Kind:
    if file.startswith(COMPILER):
        return Kind.COMPILER
    if file.startswith(MEASURED_IN_HARNESS + TYPED_IN):
        return Kind.MEASURED
    if file.startswith((TORCH_FOLDER, HARNESS, "<")):
        return Kind.MACHINERY
    if file.startswith(STANDARD_LIBRARY) and "-packages/" not in file:
        return Kind.MACHINERY
    return Kind.MEASURED


def name_and_code(file: str, number: int) -> tuple[str, str]:
    """Return a line as `model.py:14`, and its text, by which it is known after it has moved."""
    name = f"{Path(file).name}:{number}"
    return name, linecache.getline(file, number).strip() or name
