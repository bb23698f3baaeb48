"""A checked step, kept so that later workers can be forked from it without building it again."""

import ctypes
import mmap

import torch

from pt2bench.environment import torch_private

MADV_POPULATE_WRITE = 23


class BuiltStep:
    """What a fork cannot find for itself: its collector does not list what it inherits."""

    def __init__(self) -> None:
        self.modules = torch_private.compiled_modules()
        self.memory = torch_private.live_tensor_memory()
        self.threads = torch.get_num_threads()

    def take_over(self) -> None:
        """A process owes part of its speed to where its pages lie, so a fork must have its own."""
        torch.set_num_threads(self.threads)
        advise = ctypes.CDLL(None).madvise
        advise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
        for address, size in self.memory.items():
            offset = address % mmap.PAGESIZE
            advise(address - offset, size + offset, MADV_POPULATE_WRITE)
