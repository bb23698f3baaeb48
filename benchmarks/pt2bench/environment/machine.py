"""What this process may use. Only the standard library, because any interpreter may be a worker."""

import contextlib
import functools
import os
import re
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


@functools.cache
def cpus_by_core(allowed: frozenset[int]) -> list[int]:
    """One CPU of each physical core, and only then their hyperthreads."""

    def shares_a_core_with_an_earlier(cpu: int) -> bool:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.exists() and int(re.split("[,-]", siblings.read_text())[0]) != cpu

    return sorted(sorted(allowed), key=shares_a_core_with_an_earlier)


def available_memory() -> int:
    """Bytes that could be allocated now, within the container's limit if there is one."""
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, IndexError):
        meminfo = Path("/proc/meminfo").read_text()
        available = 1024 * int(meminfo.partition("MemAvailable:")[2].split()[0])
    with contextlib.suppress(OSError, ValueError, IndexError):
        used = int((CGROUP / "memory.stat").read_text().partition("anon ")[2].split()[0])
        available = min(available, int((CGROUP / "memory.max").read_text()) - used)
    return available
