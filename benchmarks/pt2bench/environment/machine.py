"""The CPUs and memory that this process may use. Workers import it, so it avoids psutil."""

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
    """Return the CPUs in order: one of each physical core, and only then their hyperthreads."""
    return sorted(sorted(allowed), key=_is_hyperthread)


def _is_hyperthread(cpu: int) -> bool:
    """Return whether a CPU with a lower number is on the same core."""
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    if not siblings.exists():
        return False
    first_sibling = re.split("[,-]", siblings.read_text())[0]
    return int(first_sibling) != cpu


def available_memory() -> int:
    """Return the bytes that could be allocated now, within any limit of the container."""
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, IndexError):
        available = 1024 * _number_after("MemAvailable:", Path("/proc/meminfo"))
    # With no limit, `memory.max` holds the word "max".
    with contextlib.suppress(OSError, ValueError, IndexError):
        used = _number_after("anon ", CGROUP / "memory.stat")
        limit = int((CGROUP / "memory.max").read_text())
        available = min(available, limit - used)
    return available


def _number_after(label: str, file: Path) -> int:
    rest = file.read_text().partition(label)[2]
    return int(rest.split()[0])
