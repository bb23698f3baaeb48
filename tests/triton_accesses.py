"""Fails a launch in Triton's interpreter that leaves its tensors, or whose programs would race.

The interpreter runs programs one after another, on raw addresses, and so notices neither.
"""

import contextlib
import weakref
from unittest import mock

import numpy as np
import torch
from triton.runtime.interpreter import InterpreterBuilder, interpreter_builder

from pt2bench_kernels.gpu.launch import Kernel
from pt2bench_kernels.tables import Tables


class AccessError(AssertionError):
    pass


class Accesses:
    """The addresses that each program of one launch has read and written."""

    def __init__(self, arguments):
        tensors = [one for one in arguments if isinstance(one, torch.Tensor) and one.numel()]
        self.starts = np.array([tensor.data_ptr() for tensor in tensors], np.uint64)
        self.ends = np.array([end_of(tensor) for tensor in tensors], np.uint64)
        self.read = {}
        self.written = {}

    def note(self, by_program, pointers, mask):
        addresses = np.unique(pointers.data[np.broadcast_to(mask.data, pointers.data.shape) != 0])
        inside = (addresses[:, None] >= self.starts) & (addresses[:, None] < self.ends)
        if not inside.any(1).all():
            raise AccessError("an access is outside all of the launch's tensors")
        by_program.setdefault(interpreter_builder.grid_idx, set()).update(addresses.tolist())

    def require_no_race(self):
        writers = {}
        for program, addresses in self.written.items():
            if not addresses.isdisjoint(writers):
                raise AccessError(f"program {program} writes where another one does")
            writers |= dict.fromkeys(addresses, program)
        for program, addresses in self.read.items():
            if any(writers[address] != program for address in addresses & writers.keys()):
                raise AccessError(f"program {program} reads what another one writes")


def end_of(tensor):
    sides = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((size - 1) * stride for size, stride in sides)
    return tensor.data_ptr() + (last + 1) * tensor.element_size()


@contextlib.contextmanager
def watched():
    interpret = Kernel._interpret
    load = InterpreterBuilder.create_masked_load
    store = InterpreterBuilder.create_masked_store

    starts_in = Tables.starts_in
    latest_tables = []

    def noting_tables(tables, weights):
        """A kernel is given only the first table, and reaches the others from there."""
        latest_tables[:] = map(weakref.ref, weights)
        return starts_in(tables, weights)

    def watched_launch(kernel, grid, arguments):
        accesses = Accesses([*arguments.values(), *(table() for table in latest_tables)])

        def watched_load(builder, pointers, mask, *others):
            accesses.note(accesses.read, pointers, mask)
            return load(builder, pointers, mask, *others)

        def watched_store(builder, pointers, values, mask, *others):
            accesses.note(accesses.written, pointers, mask)
            return store(builder, pointers, values, mask, *others)

        watchers = {"create_masked_load": watched_load, "create_masked_store": watched_store}
        with mock.patch.multiple(InterpreterBuilder, **watchers):
            interpret(kernel, grid, arguments)
        accesses.require_no_race()

    with (
        mock.patch.object(Kernel, "_interpret", watched_launch),
        mock.patch.object(Tables, "starts_in", noting_tables),
    ):
        yield
