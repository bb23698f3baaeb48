"""Where a worker's memory lies, which can change its speed by several percent."""

import ctypes
import operator
import random
from collections.abc import Callable

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4
BLOCKS = 1500
SMALLEST_BITS, LARGEST_BITS = 6, 18
MOST_FRAMES = 32
# Each is small enough to come from the heap.
SPARE_BLOCK_BYTES = 16 << 20
SPARE_BLOCKS = 4


def steady_the_allocator() -> None:
    """Fix glibc's two moving thresholds where a long job's would end up at best.

    Left alone, they make one process fault its temporaries in on every step and spare another,
    which set identical code up to twofold apart.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def reuse_large_blocks() -> None:
    """Keep even the largest freed blocks, and so their pages. It is only for untimed workers."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        libc.mallopt(M_MMAP_MAX, 0)


def grow_the_heap() -> None:
    """Leave it with free pages that have been touched, which a steadied allocator keeps."""
    touched = [b"\1" * SPARE_BLOCK_BYTES for _ in range(SPARE_BLOCKS)]
    touched.clear()


def run_in_a_new_layout(work: Callable[[], object]) -> None:
    """Run `work` with holes of its own in the heap, and at a depth of its own on the stack.

    All forks of one server would otherwise put their tensors at the same addresses. A lucky or
    unlucky place would then be a bias that no number of processes averages out.
    """
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.free.argtypes = (ctypes.c_void_p,)
    draws = random.Random()  # Seeded anew, or each fork would make the same draws.
    sizes = (int(2 ** draws.uniform(SMALLEST_BITS, LARGEST_BITS)) for _ in range(BLOCKS))
    for block in draws.sample([libc.malloc(size) for size in sizes], BLOCKS // 3):
        libc.free(block)
    _call_below(draws.randrange(MOST_FRAMES), work)


def _call_below(frames: int, work: Callable[[], object]) -> object:
    # Through C, because a call from Python to Python takes no room on the machine's stack.
    return operator.call(_call_below, frames - 1, work) if frames else work()
