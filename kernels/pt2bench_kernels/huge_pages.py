"""Asks Linux to back a table with 2 MiB pages. With 4 KiB ones, each random row misses the TLB."""

import ctypes
import mmap
import sys

from torch import Tensor

HUGE_PAGE = 2 << 20


def use_huge_pages(tensor: Tensor) -> None:
    """Advise huge pages for a contiguous CPU tensor. Its contents are discarded."""
    if sys.platform != "linux" or tensor.device.type != "cpu" or tensor.nbytes < 2 * HUGE_PAGE:
        return
    start = (tensor.data_ptr() + HUGE_PAGE - 1) // HUGE_PAGE * HUGE_PAGE
    size = (tensor.data_ptr() + tensor.nbytes - start) // HUGE_PAGE * HUGE_PAGE
    for advice in (mmap.MADV_DONTNEED, mmap.MADV_HUGEPAGE):  # Pages in place would stay small.
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), advice)
